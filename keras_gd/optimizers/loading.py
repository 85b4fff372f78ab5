"""Saved state that is loaded before the optimizer is built."""

import dataclasses
import warnings
from typing import Any

import keras
import numpy as np

from keras_gd.backends import backend
from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Variable


@dataclasses.dataclass
class _Waiting:
    """A plain object, because Keras and TensorFlow wrap and walk an optimizer's containers."""

    loaded: tuple[np.ndarray, ...]
    replaced: list[np.ndarray]  # Of the variables that exist before `build`.


def _stem(name: str) -> str:
    """The same for a class, such as `RMSprop`, and for its objects, such as "rmsprop_1"."""
    return "".join(filter(str.isalpha, name.lower()))


class PatientOptimizer(internals.OpenOptimizer):
    """Keras drops the state that is loaded into an optimizer not yet built. This keeps it for `build`."""

    _waiting: _Waiting | None = None

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        for index, value in enumerate(self._waiting.loaded if self._waiting else ()):
            if index >= len(self.variables):
                store[str(index)] = value

    def load_own_variables(self, store: Any) -> None:
        self._drop_waiting()
        count, existing = len(store.keys()), len(self.variables)
        if count > 2 and self._is_another_kind(name := internals.saved_name(store)):
            # Its slots may have our shapes, but a mean square is no velocity.
            warnings.warn(
                f"The saved state is that of {name!r}, so {self.name!r} does not use it.", stacklevel=2
            )
            return
        if self.built or count <= existing or any(np.shape(store[str(index)]) for index in range(existing)):
            super().load_own_variables(store)
            return
        loaded = tuple(np.array(store[str(index)]) for index in range(count))
        self._waiting = _Waiting(loaded, [variable.numpy() for variable in self.variables])
        rate = internals.rate_variable(self)
        for variable, value in zip(self.variables, loaded, strict=False):
            if variable is rate and value > 2 * rate.numpy():  # A cut during the saved run would lower it.
                warnings.warn(
                    f"{self.name!r} goes on at the saved rate of {value:g}, not at {rate.numpy():g}. To "
                    "fine-tune, call `load_weights` before `compile`, or set `learning_rate` after it.",
                    stacklevel=2,
                )
            variable.assign(value)

    def _is_another_kind(self, name: str) -> bool:
        kinds = dir(keras.optimizers) + [key.partition(">")[2] for key in keras.saving.get_custom_objects()]
        own = [self.name, *(kind.__name__ for kind in type(self).__mro__)]
        return _stem(name) in set(map(_stem, kinds)) - set(map(_stem, own)) - {""}

    def outlast_loading(self, variable: Variable) -> None:
        """Its value of now stays, even if the loaded state turns out to be for other variables."""
        if self._waiting:
            with backend.eagerly():
                self._waiting.replaced[list(map(id, self.variables)).index(id(variable))] = variable.numpy()

    def finish_loading(self) -> None:
        """Once all the variables exist."""
        if self._waiting is None:
            return
        loaded, start = self._waiting.loaded, len(self._waiting.replaced)
        if [value.shape for value in loaded] != [tuple(variable.shape) for variable in self.variables]:
            message = f"The state loaded into {self.name!r} is for other variables, so it is not used."
            warnings.warn(message, stacklevel=2)
            self._drop_waiting()
            return
        self._waiting = None
        # The first are in place, and may have been set since.
        for variable, value in zip(self.variables[start:], loaded[start:], strict=True):
            variable.assign(value)
        self._warn_if_schedule_is_over()

    def _drop_waiting(self) -> None:
        if self._waiting:
            waiting, self._waiting = self._waiting, None
            for variable, value, before in zip(
                self.variables, waiting.loaded, waiting.replaced, strict=False
            ):
                if variable.numpy() == value:
                    variable.assign(before)

    def _warn_if_schedule_is_over(self) -> None:
        is_schedule = isinstance(internals.given_rate(self), keras.optimizers.schedules.LearningRateSchedule)
        if is_schedule and int(self.iterations.numpy()) and float(self.learning_rate) == 0:
            warnings.warn(
                f"The state loaded into {self.name!r} is at update {self.iterations.numpy()}, where its "
                "schedule gives a rate of 0. To start it afresh, call `load_weights` before `compile`.",
                stacklevel=3,
            )
