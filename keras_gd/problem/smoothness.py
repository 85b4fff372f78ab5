"""Over what distances f is smooth, and how it rounds, from how well a parabola fits its values."""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_gd.support.arrays import Array

SINGLE = 2.0**-23
RESOLVED = 3e-3  # Below this roughness, a shorter step can be worse only through noise.
DECADES = 36  # That are tried below a size.
OUTSIDE_DOMAIN = ArithmeticError, ValueError  # What `math.log` or a Cholesky factor raises at a probe.
_NODES = (1, -1, 0.37, -0.61), (1, 0.61, 0.37, 0.2), (-1, -0.61, -0.37, -0.2)  # Uneven, so noise shows.

Field = Callable[[np.ndarray], Array]  # One number or several, at a flat vector.
Line = Callable[[float], tuple[float, Array]]  # For a step, the move that was made and the value there.


def pattern(size: int) -> np.ndarray:
    """Shares for a probe that moves all coordinates at once: uneven, and the same at each call."""
    return np.random.default_rng(0).uniform(0.5, 1, size)


def line(field: Field, x: np.ndarray, way: np.ndarray, nearest: Field) -> Line:
    return lambda step: (step, field(nearest((x + step * way).astype(x.dtype))))


class _Fit(NamedTuple):
    """The largest change over a step that a parabola's two terms make, and that neither explains."""

    linear: float
    square: float
    rest: float


def _fit(along: Line, center: Array, step: float) -> _Fit:
    """From both sides, or else from one where f is finite."""
    known = np.isfinite(np.ravel(center))
    for nodes in _NODES:
        moves, values = zip(*(along(node * step) for node in nodes), strict=True)
        if not math.isfinite(sum(moves)):
            continue
        t = np.array(moves)[:, None] / step
        changes = (np.reshape(values, (len(t), -1)) - np.ravel(center))[:, known]
        if np.isfinite(changes).all():
            one, other = changes[:2] / t[:2]
            square = (one - other) / (t[0] - t[1])
            linear = one - square * t[0]
            parts = linear, square, changes - t * (linear + square * t)
            return _Fit(*(abs(part).max(initial=0) for part in parts))
    return _Fit(np.float64(math.nan), math.nan, math.nan)


def _magnitude(value: Array) -> float:
    return np.max(np.abs(value), initial=0, where=np.isfinite(value))


def _roughness(along: Line, center: Array, eps: float, size: float) -> tuple[float, bool]:
    """About the square of the usual step over the distance in which f changes its shape; and whether f's
    change in that step stands out from its rounding."""
    linear, square, rest = _fit(along, center, eps ** (1 / 3) * size)
    rounding = 4 * eps * _magnitude(center)
    roughness = 0.0 if rest <= rounding else min(rest / linear, (rest / square) ** 2)
    return roughness, not linear + square <= rounding / RESOLVED**0.5


def is_smooth(along: Line, center: Array, eps: float) -> bool:
    """Whether the usual step of central differences suits f, for a size of 1."""
    return _roughness(along, center, eps, 1.0)[0] <= _tolerance(eps)


def _tolerance(eps: float) -> float:
    return 30 * eps ** (2 / 3)


def smooth_size(along: Line, center: Array, eps: float, size: float, least: float = 0.0) -> float:
    """The largest of the decades from `size` down, and then from `least` down, over which f is smooth.

    At a kink or in noise there is none, and `size` stays.
    """
    decades = [10.0**-k for k in range(DECADES)]
    sizes = [size * part for part in decades if size * part > least] + [least * part for part in decades]
    best, least_roughness = size, RESOLVED
    for own in filter(None, sizes):
        roughness, is_felt = _roughness(along, center, eps, own)
        if not is_felt:
            break
        if roughness < least_roughness:
            best, least_roughness = own, roughness
        suits = roughness <= _tolerance(eps) * (1 if own == size else 0.01)  # A cut may as well be ample.
        spans_zero = 0 < least < eps ** (1 / 3) * best  # Such a step can jump a pole, and fit by chance.
        if suits or (least_roughness < RESOLVED and best != own and not spans_zero):
            break
    return best


def rounding_error(field: Field, x: np.ndarray, center: Array, eps: float, nearest: Field) -> float:
    """`eps`, or that of float32 if f works in it behind a float64 result, as `float(model(x))` does."""
    if eps < SINGLE and np.isfinite(center).all():
        with contextlib.suppress(*OUTSIDE_DOMAIN):
            return SINGLE if _works_in_single(field, x, center, nearest) else eps
    return eps


def _works_in_single(field: Field, x: np.ndarray, center: Array, nearest: Field) -> bool:
    way = np.copysign(np.maximum(abs(x), 1), x) * pattern(len(x))
    room, other_room = (100 * (nearest(x + side * way) - x) for side in (0.01, -0.01))
    way = np.where(room == 0, other_room, room)  # A bound would bend the line.
    along = line(field, x, way, nearest)
    if _is_single(center) and _is_single(there := along(0.01)[1]) and np.any(there != center):
        return True
    # Beside x, which may be a kink or a narrow dip. Unlike a curve, noise is the same over any step.
    beside = nearest(x + 2e-4 * way)
    along, center, noises = line(field, beside, way, nearest), field(beside), []
    for step in 3e-6, 3e-5:
        linear, _, rest = _fit(along, center, step)
        if not SINGLE / 400 < rest / (_magnitude(center) + linear / step) < 10 * SINGLE:
            return False
        noises.append(rest)
    return noises[1] < 20 * noises[0]


def _is_single(value: Array) -> bool:
    return bool(np.all(np.asarray(value, "float32").astype("float64") - value == 0))
