"""The one owner of the learning rate in a `fit`: rate = schedule(updates made) × the cuts so far."""

from collections.abc import Callable

import keras

from keras_gd.backends import backend
from keras_gd.support import arguments
from keras_gd.support import keras_internals as internals


class Rate:
    """Gives each update a pair (a, b), for the rate a·(the optimizer's own) + b."""

    def __init__(self, optimizer: keras.Optimizer) -> None:
        self._variable = internals.rate_variable(optimizer)
        self._schedule: Callable[[int], float] | None = None
        self._replaces = False
        self.may_cut = False
        self._cuts = 1.0

    def follow(self, schedule: Callable[[int], float], replaces: bool) -> None:
        """`schedule(n)` replaces or scales the optimizer's rate, n updates after those heard."""
        if self._schedule is not None:
            raise ValueError("A `fit` takes one `Schedule`. Received two.")
        self._schedule, self._replaces = schedule, replaces

    @property
    def _is_cut_in_place(self) -> bool:
        """A cut of the optimizer's own variable is saved with the model."""
        return self._variable is not None and not self._replaces

    @property
    def is_steered(self) -> bool:
        return self._schedule is not None or (self.may_cut and not self._is_cut_in_place)

    @property
    def is_driven(self) -> bool:
        """Whether a callback may change the rate."""
        return self._schedule is not None or self.may_cut

    def cut(self, factor: float) -> None:
        if self._is_cut_in_place:
            cell = backend.cell(self._variable)
            backend.write(cell, backend.read(cell) * factor)
        else:
            self._cuts *= factor

    def steering(self, ahead: int) -> tuple[float, float]:
        value = self._cuts * (1.0 if self._schedule is None else self._schedule(ahead))
        return (0.0, value) if self._replaces else (value, 0.0)


def checked_factor(factor: float) -> float:
    return arguments.number("factor", factor, "a number between 0 and 1", lambda x: 0 < x < 1)
