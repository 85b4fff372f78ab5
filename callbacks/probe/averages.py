"""Keras's `SwapEMAWeights` exchanges the weights with their averages: to validate, and between epochs."""

import contextlib
from collections.abc import Iterator, Sequence

import keras

from keras_gd.backends.snapshot import Snapshot
from keras_gd.support import keras_internals as internals
from keras_gd.support.interrupts import uninterrupted


class Averages:
    """Shows a listener the weights that it means, whatever the order of the callbacks."""

    def __init__(self, model: keras.Model, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        self._model = model
        self._swappers = [one for one in callbacks if isinstance(one, keras.callbacks.SwapEMAWeights)]

    def as_trained(self) -> contextlib.AbstractContextManager[None]:
        are_swapped = any(map(internals.has_swapped, self._swappers))
        return self._exchanged() if are_swapped else contextlib.nullcontext()

    def as_validated(self) -> contextlib.AbstractContextManager[None]:
        """For use within `as_trained`."""
        return self._exchanged() if self._swappers else contextlib.nullcontext()

    def as_found(self) -> contextlib.AbstractContextManager[None]:
        """Within `as_trained`, it undoes that."""
        return self.as_trained()

    @contextlib.contextmanager
    def _exchanged(self) -> Iterator[None]:
        self._exchange()
        try:
            yield
        finally:
            self._exchange()

    def _exchange(self) -> None:
        """Keras's own way rounds, on TensorFlow."""
        with uninterrupted():
            for pair in internals.averaged(self._model.optimizer):
                for variable, value in zip(pair, reversed(Snapshot(pair).values), strict=True):
                    variable.assign(keras.ops.cast(value, variable.dtype))
