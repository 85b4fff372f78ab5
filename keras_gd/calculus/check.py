"""A gradient function, tested against the values of f."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_gd.calculus import differences
from keras_gd.calculus.setting import problem_for, require_finite
from keras_gd.problem import Layout, Problem
from keras_gd.problem.differences import slope as slope_of
from keras_gd.problem.smoothness import DECADES
from keras_gd.support import arguments

LONGEST = 0.3  # As a share of a coordinate's size. At 0, f may fail or hang.
RATIO = 4.0  # Between the steps that are tried for a doubtful coordinate.
LADDER = 0.7  # Those steps go down to about this power of the rounding error.
RESOLUTION = 0.01  # Differences prove nothing if they are less certain than this share of the slopes.


@dataclasses.dataclass(frozen=True, repr=False)
class GradientCheck:
    """The report of `check_gradient`. It is true if the gradient is right.

    Attributes:
        ok: Whether every coordinate agrees with differences of f.
        worst: The flat index of the coordinate that is furthest off, beside its tolerance.
        coordinate: Its name, such as `x[2]` or `dense/kernel[0, 3]`.
        given, expected: Its derivative from the gradient function, and from differences.
        tolerance: How far those two may be apart.
        message: The finding in words.

    >>> report = check_gradient(lambda x: x @ x, lambda x: [2 * x[0], x[1]], [1, 3])
    >>> report.ok, report.coordinate, report.given, round(report.expected, 6)
    (False, 'x[1]', 3.0, 6.0)
    """

    ok: bool
    worst: int
    coordinate: str
    given: float
    expected: float
    tolerance: float
    message: str

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self.message


def check_gradient(
    f: Callable[..., Any], gradient: Callable[..., Any], x: Any, *, args: Any = ()
) -> GradientCheck:
    """Compares a gradient function with differences of f, each coordinate on its own scale.

    Both functions are handed NumPy values. Check at a point of no special kind: at 0 or at a minimum, many
    wrong gradients are right.

    >>> check_gradient(lambda x: np.sum(x**3), lambda x: 3 * x**2, [1, 2]).ok
    True
    """
    if not callable(gradient):
        raise TypeError(arguments.complaint("gradient", "a function with the arguments of f", gradient))
    with problem_for(f, x, gradient, args) as problem:
        require_finite(problem)
        share = problem.eps ** (1 / 3)
        given = problem.evaluate(problem.start)[1].astype("float64")
        expected, uncertainty, steepness = _measured(problem, given)
        scale = _yardsticks(problem.start, expected)
        tolerance = share * abs(expected) + uncertainty + 10 * problem.eps * scale
        excess = np.where(given == expected, 0, abs(given - expected) / tolerance)
        doubt = uncertainty - max(RESOLUTION, 10 * share) * np.fmax(
            scale, _yardsticks(problem.start, steepness)
        )
    excess[np.isnan(excess)] = np.inf
    is_wrong, is_unclear = excess.max() > 1, not doubt.max() <= 0
    j = int(np.argmax(doubt if is_unclear and not is_wrong else excess))
    if not np.isfinite(expected[j]) or (is_unclear and not is_wrong):
        finding = (
            "The gradient cannot be checked here: f is too noisy, flat or rough. Try float64 or another x"
        )
    else:
        finding = "The gradient is wrong" if is_wrong else "The gradient agrees with differences of f"
    name = _coordinate(problem.layout, j)
    message = (
        f"{finding}. Worst coordinate: {name}, where it gives {given[j]:.8g} and differences give "
        f"{expected[j]:.8g} ± {tolerance[j]:.2g}."
    )
    numbers = float(given[j]), float(expected[j]), float(tolerance[j])
    return GradientCheck(not (is_wrong or is_unclear), j, name, *numbers, message)


def _yardsticks(x: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """For each coordinate, the slope at which it would matter as much as any other. Units may differ."""
    most = np.max(abs(slopes * np.where(x == 0, 1, x)), initial=0, where=np.isfinite(slopes))
    return np.fmax(abs(slopes), most / differences.usual_sizes(x))


def _measured(problem: Problem, given: np.ndarray) -> np.ndarray:
    """Three rows: the derivatives, their uncertainties, and how steep f is a little further off. Each way to
    measure is dearer than the last, and serves the coordinates that are not confirmed yet."""
    x, eps, center, nearest = problem.start, problem.eps, problem.first_value, problem.function.nearest
    measures, places = np.zeros((3, len(x))), np.arange(len(x))
    for central, power in (False, 1 / 2), (True, 1 / 3):
        sizes = (
            differences.sizes(problem.value, x, center, eps, nearest)
            if central
            else differences.usual_sizes(x)
        )
        steps = eps**power * sizes[places].astype("float64")
        measures[0, places] = slopes = np.array(
            [
                slope_of(problem.value, x, j, step, nearest, center, central)
                for j, step in zip(places.tolist(), steps.tolist(), strict=True)
            ]
        )
        places = places[
            ~(abs(slopes - given[places]) + eps * abs(center) / steps < eps ** (1 / 3) * abs(slopes))
        ]
        if not places.size:
            break
    for j in places.tolist():
        measures[:, j] = _searched(problem, j, float(sizes[j]))
    return measures


def _searched(problem: Problem, j: int, size: float) -> tuple[float, float, float]:
    """Before the gradient is blamed, finds the step at which differences agree best with their neighbours."""
    x, eps, noise = problem.start, problem.eps, problem.eps * abs(problem.first_value)

    def slope(step: float, center: float | None = None) -> float:
        return slope_of(problem.value, x, j, step, problem.function.nearest, center, central=center is None)

    span = eps**-LADDER * np.clip(size / (abs(x[j]) or size), 1, 10.0**DECADES)
    steps = LONGEST * size * RATIO ** -np.arange(max(4, np.log(span) // np.log(RATIO)))
    slopes = np.array([slope(step) for step in steps])
    gaps = abs(np.diff(slopes))
    # Steps across a kink agree too. But there the one-sided slope's bias does not shrink with the step.
    biases = np.array([slope(step, problem.first_value) for step in steps]) - slopes
    kinks = abs(biases[1:] - biases[:-1] / RATIO)
    errors = gaps[1:] + gaps[:-1] / RATIO**2 + kinks[1:] + noise / steps[1:-1] + eps * abs(biases[1:-1])
    errors[np.isnan(errors)] = np.inf
    best = int(np.argmin(errors))
    steepness = abs(slopes[1] + biases[1])
    return slopes[best + 1], 3 * errors[best], steepness if np.isfinite(steepness) else 0.0


def _coordinate(layout: Layout, j: int) -> str:
    leaf, place = next(pair for pair in zip(layout.leaves, layout.slices, strict=True) if j < pair[1].stop)
    part, offset = divmod(j - place.start, int(np.prod(leaf.shape)))
    index = str([int(i) for i in np.unravel_index(offset, leaf.shape)]) if leaf.shape else ""
    return leaf.name + index + ((".real", ".imag")[part] if leaf.is_complex else "")
