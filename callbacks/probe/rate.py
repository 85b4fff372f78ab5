"""The one owner of the learning rate in a `fit`: rate = schedule(updates made) × the cuts so far."""

import functools
from collections.abc import Callable, Sequence

import keras

from keras_gd.backends import backend
from keras_gd.support import arguments
from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Variable


class Rate:
    """Gives each update a pair (a, b), for the rate a·(the optimizer's own) + b."""

    def __init__(self, model: keras.Model, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        self._model = model  # A callback may give it another optimizer.
        self._variables_of = functools.lru_cache(1)(_rate_variables)
        kinds = keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler
        self.rivals = [callback for callback in callbacks if isinstance(callback, kinds)]
        self._is_overwritten = any(map(_ignores_the_rate, self.rivals))
        self._schedule: Callable[[int], float] | None = None
        self._replaces = False
        self.may_cut = False
        self._cuts = 1.0

    def follow(self, schedule: Callable[[int], float], replaces: bool) -> None:
        """`schedule(n)` replaces or scales the optimizer's rate, n updates after those heard."""
        if self._schedule is not None:
            raise ValueError("A `fit` takes one `Schedule`. Received two.")
        if replaces and internals.is_several(self._model.optimizer):
            raise ValueError(
                "A `Schedule` that gives the rate itself would give all of a `MultiOptimizer` the same. "
                'Pass a name such as "cosine", which scales each rate, or give each its own schedule.'
            )
        self._schedule, self._replaces = schedule, replaces

    @property
    def _variables(self) -> list[Variable]:
        return self._variables_of(self._model.optimizer)

    @property
    def _is_cut_in_place(self) -> bool:
        """A cut of the optimizer's own variable is saved with the model."""
        return bool(self._variables) and not (self._replaces or self._is_overwritten)

    @property
    def is_steered(self) -> bool:
        return self._schedule is not None or (self.may_cut and not self._is_cut_in_place)

    @property
    def is_driven(self) -> bool:
        """Whether a callback may change the rate."""
        return self._schedule is not None or self.may_cut

    @property
    def may_vary(self) -> bool:
        """Whether anything may change the rate: also Keras's callbacks, or the optimizer's own schedule."""
        return self.is_driven or bool(self.rivals) or not self._variables

    def cut(self, factor: float) -> None:
        if self._is_cut_in_place:
            for cell in map(backend.cell, self._variables):
                backend.write(cell, backend.read(cell) * factor)
        else:
            self._cuts *= factor

    def steering(self, ahead: int) -> tuple[float, float]:
        value = self._cuts * (1.0 if self._schedule is None else self._schedule(ahead))
        return (0.0, value) if self._replaces else (value, 0.0)


def _rate_variables(optimizer: keras.Optimizer) -> list[Variable]:
    """The rates, if all are variables."""
    rates = list(map(internals.rate_variable, internals.movers(optimizer)))
    return [] if any(rate is None for rate in rates) else rates


def _ignores_the_rate(callback: keras.callbacks.Callback) -> bool:
    """Whether it sets the rate from the epoch alone."""
    return isinstance(callback, keras.callbacks.LearningRateScheduler) and not arguments.takes(
        callback.schedule, 2
    )


def checked_factor(factor: float) -> float:
    return arguments.number("factor", factor, "a number between 0 and 1", lambda x: 0 < x < 1)
