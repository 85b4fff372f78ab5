"""What f writes to variables other than x, such as the statistics of `BatchNormalization`."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

ROUNDS = 8  # Each gains about three digits in float32.


class SideEffects:
    """Remembers the values that these variables have now."""

    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        self._before = [(variable, variable.read_value()) for variable in variables]

    def undo(self) -> None:
        for variable, value in self._before:
            variable.assign(value, read_value=False)

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.undo()

    def settle(self, call: Callable[[], Any]) -> None:
        """Takes `BatchNormalization`'s moving averages to where endless calls would take them. They have
        mixed in trial points, and lag behind a quick method."""
        moving = []
        for variable, value in self._before:
            if is_statistic(variable) and not np.array_equal(variable.numpy(), value):
                moving.append(variable)
                variable.assign(tf.where(tf.math.is_finite(variable), variable, value))
        for _ in range(ROUNDS if moving else 0):
            with SideEffects(moving).undone():
                values = [[variable.numpy() for variable in moving]]
                for _ in range(2):
                    call()
                    values.append([variable.numpy() for variable in moving])
            limits = [_limit(*np.array(own, "float64")) for own in zip(*values, strict=True)]
            if all(limit is None for limit in limits):
                return
            for variable, limit in zip(moving, limits, strict=True):
                if limit is not None:
                    variable.assign(tf.cast(limit, variable.dtype))


def is_statistic(variable: tf.Variable) -> bool:
    return "moving_" in variable.name


def _limit(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray | None:
    """Aitken's, if the second move is a fixed share of the first."""
    one, other = second - first, third - second
    share = np.vdot(one, other) / np.vdot(one, one)
    is_geometric = np.linalg.norm(other - share * one) < 0.1 * (1 - share) * np.linalg.norm(one)
    return first + one / (1 - share) if is_geometric and 0 <= share < 0.9999 else None
