"""Derivatives by forward and central differences."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from keras_gd.problem.function import Function
from keras_gd.problem.smoothness import Field, is_smooth, line, pattern, smooth_size
from keras_gd.support.arrays import Array

OFFSET = 1e3  # Steps grow once f is this many times larger than its changes.
PROBE = 0.01


def sample(field: Field, x: np.ndarray, j: int, step: float, nearest: Field) -> tuple[float, Array]:
    """The move of coordinate j that `nearest` allows, and the value there. NaN if it is far too short."""
    moved = x.copy()
    moved[j] += step
    moved = nearest(moved)
    move = float(moved[j]) - float(x[j])
    return (move, field(moved)) if abs(move) > abs(step) / 4 else (math.nan, math.nan)


def slope(
    field: Field,
    x: np.ndarray,
    j: int,
    step: float,
    nearest: Field,
    center: Array = None,
    central: bool = True,
) -> Array:
    """The derivative by coordinate j. `center` is the value at x, if it is known.

    Where one side is out of bounds or not finite, the other serves alone, to the same order.
    """
    ahead = sample(field, x, j, step, nearest)
    if not central and _is_finite(result := (ahead[1] - center) / ahead[0]):
        return result
    behind = sample(field, x, j, -step, nearest)
    if central and center is None:
        result = (ahead[1] - behind[1]) / (ahead[0] - behind[0])
    elif central:
        result = _of_parabola(center, ahead, behind)
    for side in ahead, behind:
        if _is_finite(result):
            break
        center = field(x) if center is None else center
        secant = (side[1] - center) / side[0]
        if central and np.isfinite(secant).any():
            half = sample(field, x, j, side[0] / 2, nearest)
            result = np.where(np.isfinite(result), result, _of_parabola(center, side, half))
        result = np.where(np.isfinite(result), result, secant)
    return result


def _is_finite(slopes: Array) -> bool:
    return math.isfinite(slopes) if isinstance(slopes, float) else bool(np.isfinite(slopes).all())


def _of_parabola(center: Array, one: tuple[float, Array], other: tuple[float, Array]) -> Array:
    """The slope at x of the parabola through x and two samples."""
    (a, at_a), (b, at_b) = one, other
    return ((at_a - center) / a * b - (at_b - center) / b * a) / (b - a or math.nan)


def is_small(x: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return (x != 0) & (abs(x) < 1e-3 * sizes)


def smooth_sizes(
    field: Field, x: np.ndarray, center: Array, eps: float, nearest: Field, sizes: np.ndarray
) -> np.ndarray:
    """Each coordinate's size, cut where f has a feature that is narrower. Mostly one line rules that out.
    A small number stays off that line, since its step could change f so much as to hide the others."""
    is_doubtful, smooth = is_small(x, sizes), np.array(sizes, "float64")
    is_doubtful |= not is_smooth(line(field, x, ~is_doubtful * sizes * pattern(len(x)), nearest), center, eps)
    for j in np.flatnonzero(is_doubtful).tolist():
        along = functools.partial(sample, field, x, j, nearest=nearest)
        smooth[j] = smooth_size(along, center, eps, float(sizes[j]), abs(float(x[j])))
    return _not_too_small(smooth, x, eps)


def _not_too_small(sizes: np.ndarray, x: np.ndarray, eps: float) -> np.ndarray:
    """A forward step must still change x."""
    return np.maximum(sizes, 4 * eps**0.5 * abs(x))


class Differences:
    """The gradients along a run. Steps are a power of f's rounding error times each coordinate's size."""

    def __init__(
        self, f: Callable[[np.ndarray], float], central: bool, function: Function, eps: float
    ) -> None:
        self.f, self.central, self.eps = f, central, eps
        self.box, self.nearest = function.box, function.nearest
        self.least_sizes: np.ndarray | None = None
        self.cuts = np.ones(function.layout.size)  # The share of each size over which f is smooth.
        self.first_value, self.variation = 0.0, math.inf
        self._last, self._given_step = function.inside, 0.0

    @property
    def power(self) -> float:
        return 1 / 3 if self.central and not self._given_step else 1 / 2

    @property
    def relative_step(self) -> float:
        return self._given_step or self.eps**self.power

    def gradient(self, x: np.ndarray, value: float) -> np.ndarray:
        if self.least_sizes is None:
            return self._first_gradient(x, value)
        if self._given_step:
            return self._slopes(x, value, np.maximum(abs(x), self._given_sizes))
        sizes = _not_too_small(self.cuts * np.maximum(abs(x), self.least_sizes), x, self.eps)
        if not self.central and 0 < np.max(abs(x - self._last) / sizes) < self.relative_step:
            self.central = True  # So short a move is below what forward differences can steer.
        self._last = x
        return self._slopes(x, value, sizes)

    @contextlib.contextmanager
    def with_step(self, relative_step: float, least_sizes: np.ndarray) -> Iterator[None]:
        """In place of its own. Beside a kink, the cuts leave steps that are lost in rounding."""
        self._given_step, self._given_sizes = relative_step, least_sizes
        try:
            yield
        finally:
            self._given_step = 0.0

    def sharpen(self, x: np.ndarray, value: float) -> bool:
        """Makes the gradients from here on as good near x as they can be, and says if that changes them."""
        was_central, before = self.central, self.cuts
        self.central = True
        self._cut_sizes(x, value)
        return not (was_central and np.allclose(self.cuts / before, 1))

    def _cut_sizes(self, x: np.ndarray, value: float) -> np.ndarray:
        assert self.least_sizes is not None
        sizes = np.maximum(abs(x), self.least_sizes)
        tame = self._tame_sizes(x, value, sizes)
        self.cuts = smooth_sizes(self.f, x, value, self.eps, self.nearest, tame) / sizes
        return self.cuts * sizes

    def _tame_sizes(self, x: np.ndarray, value: float, sizes: np.ndarray) -> np.ndarray:
        """For a number like Planck's constant, a step takes f so high that rounding there hides the slope."""
        steps, tame = self.relative_step * sizes, sizes.copy()
        is_tiny, ceiling = abs(x) < steps, abs(value) / self.eps**1.5
        way = is_tiny * steps * pattern(len(x))
        if not (way.any() and 0 < ceiling < abs(self.f(self.nearest((x + way).astype(x.dtype))))):
            return sizes
        for j in np.flatnonzero(is_tiny).tolist():
            cut, last = 1.0, math.inf  # A wall is as high after each cut, and so keeps its size.
            while (height := abs(sample(self.f, x, j, cut * steps[j], self.nearest)[1])) < last / 10:
                tame[j], cut, last = cut * sizes[j], cut / 100, height
                if height < ceiling * self.eps:
                    break
        return tame

    def _first_gradient(self, x: np.ndarray, value: float) -> np.ndarray:
        """It also settles the scales of x and f for the run."""
        self.least_sizes, self.first_value = self._least_sizes(x, value), value
        sizes = self._cut_sizes(x, value)
        slopes = self._slopes(x, value, sizes)
        # The usual steps may have been lost in the rounding of a large constant in f.
        if abs(value) * max(1 / OFFSET, 10 * self.eps / self.relative_step) > np.max(abs(slopes * sizes)):
            self.variation = self._variation(x, value, sizes)
        return self._slopes(x, value, sizes) if abs(value) > OFFSET * self.variation else slopes

    def _slopes(self, x: np.ndarray, value: float, sizes: np.ndarray) -> np.ndarray:
        offset = abs(value) / max(self.variation, abs(value - self.first_value))
        share = min((self.eps * offset) ** self.power, 0.1) if offset > OFFSET else 0.0
        steps = max(share, self.relative_step) * sizes
        if self.box is not None:
            steps = np.minimum(steps, np.maximum(self.box.upper - x, x - self.box.lower))
        slopes = [
            step and slope(self.f, x, j, step, self.nearest, value, self.central)
            for j, step in enumerate(steps.tolist())
        ]
        return np.array(slopes, x.dtype)

    def _variation(self, x: np.ndarray, value: float, sizes: np.ndarray) -> float:
        """How much f would change over the coordinates' sizes, by a parabola; infinite if unknown."""
        way = np.copysign(sizes, x) * pattern(len(x))
        near, far = (self.f(self.nearest((x + k * PROBE * way).astype(x.dtype))) - value for k in (1, 2))
        variation = abs(near) / PROBE + abs(far - 2 * near) / PROBE**2
        return variation if variation > 0 else math.inf

    def _least_sizes(self, x: np.ndarray, value: float) -> np.ndarray:
        """A small coordinate may be small by nature, or only near 0. The distance over which f changes by
        its own size tells which."""
        sizes = np.ones(len(x))
        for j in np.flatnonzero((x != 0) & (abs(x) < 1)).tolist():
            secant = slope(self.f, x, j, 0.01 * float(x[j]), self.nearest, value, central=False)
            if secant and math.isfinite(secant) and not self._is_straight(x, value, j, secant):
                sizes[j] = min(1.0, max(abs(x[j]), abs(value / secant)))
        return sizes

    def _is_straight(self, x: np.ndarray, value: float, j: int, secant: float) -> bool:
        """Whether the slope holds far beyond the coordinate's own size, as where f only passes through 0."""
        if abs(x[j]) > 1e-4:
            return False
        step = math.copysign(max(100 * abs(x[j]), self.relative_step), x[j])
        move, there = sample(self.f, x, j, step, self.nearest)
        return abs((there - value) / move - secant) < 1e-3 * abs(secant)
