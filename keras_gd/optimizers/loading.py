"""Saved state that is loaded before the optimizer is built."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from keras_gd.support import keras_internals as internals


@dataclasses.dataclass
class _Waiting:
    """A plain object, because Keras and TensorFlow wrap and walk an optimizer's containers."""

    loaded: tuple[np.ndarray, ...]
    replaced: tuple[np.ndarray, ...]  # Of the variables that exist before `build`.


class PatientOptimizer(internals.OpenOptimizer):
    """Keras drops the state that is loaded into an optimizer not yet built. This keeps it for `build`."""

    _waiting: _Waiting | None = None

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        for index, value in enumerate(self._waiting.loaded if self._waiting else ()):
            if index >= len(self.variables):
                store[str(index)] = value

    def load_own_variables(self, store: Any) -> None:
        count, existing = len(store.keys()), len(self.variables)
        if self.built or count <= existing or any(np.shape(store[str(index)]) for index in range(existing)):
            super().load_own_variables(store)
            return
        loaded = tuple(np.array(store[str(index)]) for index in range(count))
        self._waiting = _Waiting(loaded, tuple(variable.numpy() for variable in self.variables))
        for variable, value in zip(self.variables, loaded, strict=False):
            variable.assign(value)

    def finish_loading(self) -> None:
        """Once all the variables exist."""
        if self._waiting is None:
            return
        values, replaced, self._waiting = self._waiting.loaded, self._waiting.replaced, None
        start = len(replaced)  # These are in place, and may have been set since.
        if [value.shape for value in values] != [tuple(variable.shape) for variable in self.variables]:
            message = f"The state loaded into {self.name!r} is for other variables, so it is not used."
            warnings.warn(message, stacklevel=2)
            start, values = 0, replaced
        for variable, value in zip(self.variables[start:], values[start:], strict=False):
            variable.assign(value)
