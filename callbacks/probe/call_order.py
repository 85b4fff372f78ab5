"""The order in which data passes a model's variables. A subclass may declare its layers in any other."""

import functools
from typing import Any

import keras

from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Variable


class CallOrder:
    """Learns it from the first call of the model that has the `taps` in place."""

    def __init__(self, model: keras.Model) -> None:
        self._called: list[keras.Layer] = []
        self._places: dict[int, int] = {}
        # `torch.compile` would compile the step again once the taps are gone.
        is_closed = keras.backend.backend() == "torch" and model.jit_compile
        self.taps: list[tuple[Any, str, Any]] = [
            (layer, internals.ENTRY_METHOD, functools.partial(self._called.append, layer))
            for layer in ([] if is_closed else internals.layers_of(model))
        ]

    def place(self, variable: Variable) -> int:
        """By its last use. A layer's own variables come before those of the layers within it."""
        if self.taps:
            last_calls = list(dict.fromkeys(reversed(self._called)))[::-1]
            self._places = {id(v): n for n, layer in enumerate(last_calls) for v in layer.trainable_variables}
            self.taps, self._called = [], []
        return self._places.get(id(variable), -1)
