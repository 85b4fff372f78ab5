"""Where x may go: a lower and an upper bound for each number."""

from typing import NamedTuple

import numpy as np

from keras_gd.support.arrays import Array, Arrays


class Box(NamedTuple):
    lower: Array
    upper: Array

    def clipped(self, xp: Arrays, x: Array) -> Array:
        """NaN stays NaN, which XLA's minimum and maximum do not promise."""
        return xp.where(x < self.lower, self.lower, xp.where(x > self.upper, self.upper, x))

    def folded(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """x, mirrored at the bounds until it is inside, and for each number whether that has turned it."""
        width, edge = self.upper - self.lower, np.clip(x, *self)
        beyond = np.where(width > 0, abs(x - edge) % (2 * width), 0)
        inwards = np.where(beyond > width, 2 * width - beyond, beyond)
        return edge - np.sign(x - edge) * inwards, (x != edge) & (beyond <= width)

    def off_the_bounds(self, x: np.ndarray) -> np.ndarray:
        """x, with each number that is on a bound moved a little inside."""
        step = 0.01 * np.minimum(np.maximum(abs(x), 1), self.upper - self.lower)
        return np.where(x <= self.lower, x + step, np.where(x >= self.upper, x - step, x))

    def holds(self, x: np.ndarray) -> bool:
        return bool(np.all((self.lower <= x) & (x <= self.upper)))
