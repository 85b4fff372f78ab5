"""Gradients by forward and central differences."""

import math
from collections.abc import Callable

import numpy as np

from keras_gd.problem.bounds import Box


class Differences:
    """Steps are a power of `eps` times each coordinate's size. They stay in the box, and turn round where
    f is not finite. `rounded` gives the nearest vector that f can be called at."""

    def __init__(
        self,
        f: Callable[[np.ndarray], float],
        central: bool,
        eps: float,
        box: Box | None,
        rounded: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self.f, self.central, self.box, self.rounded = f, central, box, rounded
        self.relative_step = eps ** (1 / 3 if central else 1 / 2)
        self.least_sizes: np.ndarray | None = None

    def gradient(self, x: np.ndarray, value: float) -> np.ndarray:
        if self.least_sizes is None:
            self.least_sizes = self._least_sizes(x, value)
        steps = self.relative_step * np.maximum(abs(x), self.least_sizes)
        return np.array([self._slope(x, value, j, float(step)) for j, step in enumerate(steps)], x.dtype)

    def _least_sizes(self, x: np.ndarray, value: float) -> np.ndarray:
        """A small coordinate may be small by nature, or only near 0. The distance over which f changes by
        its own size tells which."""
        sizes = np.ones(len(x))
        for j in np.flatnonzero((x != 0) & (abs(x) < 1)).tolist():
            move, change = self._sample(x, value, j, 0.01 * float(x[j]))
            if change and math.isfinite(change) and not self._is_straight(x, value, j, change / move):
                sizes[j] = min(1.0, max(abs(x[j]), abs(move * value / change)))
        return sizes

    def _is_straight(self, x: np.ndarray, value: float, j: int, slope: float) -> bool:
        """Whether the slope holds far beyond the coordinate's own size, as where f only passes through 0."""
        if abs(x[j]) > 1e-4:
            return False
        move, change = self._sample(
            x, value, j, math.copysign(max(100 * abs(x[j]), self.relative_step), x[j])
        )
        return abs(move) > 10 * abs(x[j]) and abs(change / move - slope) < 1e-3 * abs(slope)

    def _sample(self, x: np.ndarray, value: float, j: int, step: float) -> tuple[float, float]:
        """The move of coordinate j that rounding and the box allow, and the change in f."""
        moved = x.copy()
        moved[j] += step
        if self.box is not None:
            moved[j] = min(max(moved[j], self.box.lower[j]), self.box.upper[j])
        moved = self.rounded(moved)
        move = float(moved[j]) - float(x[j])
        return move, self.f(moved) - value if move else 0.0

    def _slope(self, x: np.ndarray, value: float, j: int, step: float) -> float:
        def usable(share: float) -> list[tuple[float, float]]:
            move, change = self._sample(x, value, j, share * step)
            return [(move, change)] if abs(move) > abs(share * step) / 4 and math.isfinite(change) else []

        if self.box is not None:
            step = min(step, float(max(self.box.upper[j] - x[j], x[j] - self.box.lower[j])))
            if not step:
                return 0.0
        samples = usable(1)
        if self.central or not samples:
            samples += usable(-1)
        if self.central and len(samples) == 1:
            samples += usable(samples[0][0] / step / 2)
        if len(samples) < 2 or samples[0][0] == samples[1][0]:
            return samples[0][1] / samples[0][0] if samples else math.nan
        (a, change_a), (b, change_b) = samples  # The slope at x of the parabola through all three points.
        return (change_a / a * b - change_b / b * a) / (b - a)
