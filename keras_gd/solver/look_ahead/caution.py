"""Far from x, an f in Python may fail or never return, as when it solves a differential equation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_gd.problem import Problem
from keras_gd.solver.methods.base import Origin, Point

NEAR = 1e-3  # Within this share of each coordinate's size, an error is f's own.


class Cautious:
    """Stands in for a problem. It strides to a far point, which is NaN if f rises or fails on the way."""

    def __init__(self, problem: Problem, point: Point, origin: Origin, size: np.ndarray) -> None:
        self._problem, self._x, self._size = problem, point.x, size
        self._ceiling = point.f + abs(point.f) + abs(origin.f - point.f)
        self._foothold = point.x  # The last point below the ceiling.

    def evaluate(self, x: np.ndarray) -> tuple[np.float64, np.ndarray]:
        f, g = self._reached(self._problem.evaluate, x) or (np.float64("nan"), np.full_like(x, math.nan))
        self._foothold = x if f <= self._ceiling else self._foothold
        return f, g

    def value(self, x: np.ndarray) -> float:
        value = self._reached(self._problem.value, x)
        return math.nan if value is None else value

    def _reached(self, function: Callable[[np.ndarray], Any], x: np.ndarray) -> Any:
        way = x - self._foothold
        share = 1 / (abs(way) / np.maximum(abs(self._foothold), self._size)).max()
        try:
            while 0 < share < 1:
                if not self._problem.value((self._foothold + share * way).astype(x.dtype)) <= self._ceiling:
                    return None
                share *= 4
            return function(x) if share > 0 else None
        except Exception:
            if np.all(abs(x - self._x) <= NEAR * self._size):
                raise
            return None
