"""The order in which data passes a model's variables. A subclass may declare its layers in any other."""

import functools
from collections.abc import Callable
from typing import Any

import keras

from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Array, Variable


class CallOrder:
    """Learns it from the first call of the model that has the `taps` in place."""

    def __init__(self, model: keras.Model) -> None:
        self._events: list[int] = []  # The ids of the layers called and the variables read.
        self._places: dict[int, int] = {}
        self._layers = internals.layers_of(model)
        self.taps: list[tuple[Any, str, Any]] = [
            (layer, internals.ENTRY_METHOD, functools.partial(self._events.append, id(layer)))
            for layer in self._layers
        ]
        for layer in self._layers:
            for variable in internals.variables_beside_sublayers(layer):
                tap = functools.partial(self._read, id(variable), getattr(variable, internals.READ_METHOD))
                self.taps.append((variable, internals.READ_METHOD, tap))

    def _read(self, key: int, read: Callable[[Array], Array], value: Array) -> Array:
        self._events.append(key)
        return read(value)

    def learn(self) -> None:
        """After each step. It leaves the taps as they were, or `torch.compile` would compile again."""
        events = self._events
        if events and not self._places:
            last = {key: place for place, key in enumerate(events)}
            called = [layer for layer in self._layers if id(layer) in last]
            for layer in sorted(called, key=lambda one: last[id(one)]):
                entry = last[id(layer)]
                for variable in layer.trainable_variables:
                    is_read = last.get(id(variable), -1) > entry
                    self._places[id(variable)] = events.index(id(variable), entry) if is_read else entry
        events.clear()

    def place(self, variable: Variable) -> int:
        """Where its layer was last called; beside sublayers, where that call first read it."""
        return self._places.get(id(variable), -1)
