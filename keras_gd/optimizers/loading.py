"""Saved state that is loaded before the optimizer is built."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Variable


@dataclasses.dataclass
class _Waiting:
    """A plain object, because Keras and TensorFlow wrap and walk an optimizer's containers."""

    loaded: tuple[np.ndarray, ...]
    replaced: list[np.ndarray]  # Of the variables that exist before `build`.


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
        self._waiting = _Waiting(loaded, [variable.numpy() for variable in self.variables])
        for variable, value in zip(self.variables, loaded, strict=False):
            variable.assign(value)

    def outlast_loading(self, variable: Variable) -> None:
        """Its value of now stays, even if the loaded state turns out to be for other variables."""
        if self._waiting:
            self._waiting.replaced[list(map(id, self.variables)).index(id(variable))] = variable.numpy()

    def finish_loading(self) -> None:
        """Once all the variables exist."""
        if self._waiting is None:
            return
        loaded, replaced, self._waiting = self._waiting.loaded, self._waiting.replaced, None
        if [value.shape for value in loaded] == [tuple(variable.shape) for variable in self.variables]:
            start = len(replaced)  # These are in place, and may have been set since.
            for variable, value in zip(self.variables[start:], loaded[start:], strict=True):
                variable.assign(value)
            return
        message = f"The state loaded into {self.name!r} is for other variables, so it is not used."
        warnings.warn(message, stacklevel=2)
        for variable, value, before in zip(self.variables, loaded, replaced, strict=False):
            if variable.numpy() == value:
                variable.assign(before)
