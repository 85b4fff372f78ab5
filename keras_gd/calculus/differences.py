"""Whole matrices by differences, with steps chosen for one point more carefully than a run can afford."""

import functools
from collections.abc import Callable

import numpy as np

from keras_gd.problem import Problem
from keras_gd.problem.differences import Field, slope
from keras_gd.support.arrays import Array

FEW = 32  # Up to this many coordinates, each is moved on its own, by a step that suits it.
MOST_SIZES = 12  # That are tried for a small coordinate.


def values(problem: Problem) -> Field:
    return lambda x: np.asarray(problem.value(x))


def gradients(problem: Problem) -> Field:
    """NaN outside the bounds, where a step along a direction may end."""

    def field(x: np.ndarray) -> np.ndarray:
        is_inside = problem.box is None or np.all((problem.box.lower <= x) & (x <= problem.box.upper))
        return problem.evaluate(x)[1].astype("float64") if is_inside else np.asarray(np.nan)

    return field


def step_for(estimate: Callable[[float], Array], coordinate: float, share: float) -> float:
    """A share of the coordinate's size. `estimate(step)` is the derivative to be taken.

    A small coordinate may be small by nature, or only near 0, where a step of its own size would drown in
    rounding. So its size is the one, from 1 down to its own, at which a shorter step confirms the estimate.
    """
    size, least_gap = abs(coordinate), 4 * share
    best = share * max(size, 1)
    if not 0 < size < 0.1:
        return best
    for step in share * np.geomspace(1, size, min(2 - int(np.log10(size)), MOST_SIZES)):
        long, short = estimate(step), estimate(step / np.e)
        gap = np.max(abs(long - short)) / np.max(abs(long))
        if gap < least_gap:
            best, least_gap = step, gap
        if gap < 30 * share**2:  # As good as this order of differences gets.
            break
    return best


def steps_for(estimate: Callable[[int, float], np.ndarray], x: np.ndarray, share: float) -> np.ndarray:
    return np.array(
        [step_for(functools.partial(estimate, j), x_j, share) for j, x_j in enumerate(x.tolist())]
    )


def slope_steps(field: Field, x: np.ndarray, eps: float, nearest: Field) -> np.ndarray:
    """The steps for central differences of a field."""
    return steps_for(lambda j, step: slope(field, x, j, step, nearest), x, eps ** (1 / 3))


def step_along(x: np.ndarray, direction: np.ndarray, share: float) -> float:
    """The step that moves no coordinate by more than a share of its size, or of 1 if that is more."""
    return share / float(np.max(abs(direction) / np.maximum(abs(x), 1)))


def along(field: Field, x: np.ndarray, direction: np.ndarray, step: float) -> np.ndarray:
    """The derivative in one direction, from two calls."""
    return slope(lambda t: field((x + t * direction).astype(x.dtype)), np.zeros(1), 0, step, np.asarray)


def columns(
    field: Field,
    x: np.ndarray,
    steps: np.ndarray,
    nearest: Field,
    shape: tuple[int, ...],
    center: np.ndarray | None = None,
) -> np.ndarray:
    """The Jacobian of a field whose values have this shape: forward if the value at x is given."""
    matrix = np.empty((*shape, len(x)), x.dtype)
    for j, step in enumerate(steps):
        matrix[..., j] = slope(field, x, j, step, nearest, center, central=center is None)
    return matrix


def hessian(problem: Problem, x: np.ndarray) -> np.ndarray:
    """Central differences of the user's gradient, or of differences of f."""
    f, nearest = values(problem), problem.function.nearest

    def curvature(j: int, step: float) -> np.ndarray:
        return slope(lambda near: slope(f, near, j, step, nearest), x, j, step, nearest)

    if problem.method == "function":
        field = gradients(problem)
        steps = slope_steps(field, x, problem.eps, nearest)
    else:  # A gradient's usual short steps would leave too much rounding.
        steps = steps_for(curvature, x, problem.eps ** (1 / 4))
        field = functools.partial(columns, f, steps=steps, nearest=nearest, shape=())
    matrix = columns(field, x, steps, nearest, x.shape)
    matrix += matrix.T
    matrix /= 2
    return matrix
