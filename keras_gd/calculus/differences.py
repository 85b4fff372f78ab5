"""Whole matrices by differences, with steps chosen for one point more carefully than a run can afford."""

import numpy as np

from keras_gd.problem import Problem
from keras_gd.problem.differences import is_small, slope, smooth_sizes
from keras_gd.problem.smoothness import Field, Line, is_smooth, line, pattern, smooth_size
from keras_gd.support.arrays import Array

# Up to so many coordinates, each is moved on its own by a step that suits it: always, or if f is rough.
FEW, SEVERAL = 32, 300


def values(problem: Problem) -> Field:
    return lambda x: np.asarray(problem.value(x))


def gradients(problem: Problem) -> Field:
    """NaN outside the bounds, where a step along a direction may end."""

    def field(x: np.ndarray) -> np.ndarray:
        is_inside = problem.box is None or problem.box.holds(x)
        return problem.evaluate(x)[1].astype("float64") if is_inside else np.asarray(np.nan)

    return field


def usual_sizes(x: np.ndarray) -> np.ndarray:
    """A small coordinate may be only near 0, where a step of its own size would drown in rounding."""
    return np.maximum(abs(x), 1.0)


def sizes(field: Field, x: np.ndarray, center: Array, eps: float, nearest: Field) -> np.ndarray:
    """The distances that the coordinates' steps are shares of."""
    return smooth_sizes(field, x, center, eps, nearest, usual_sizes(x))


def _joint_line(problem: Problem, x: np.ndarray) -> Line:
    return line(problem.value, x, usual_sizes(x) * pattern(len(x)), problem.function.nearest)


def needs_own_steps(problem: Problem) -> bool:
    """Whether to move each coordinate on its own. One step for all fails where one has its own scale."""
    x = problem.start
    if not FEW < len(x) <= SEVERAL:
        return len(x) <= FEW
    return not is_smooth(_joint_line(problem, x), problem.first_value, problem.eps)


def rough_sizes(problem: Problem, x: np.ndarray) -> np.ndarray:
    """`sizes` from a few calls of f however long x is: all are cut alike."""
    return usual_sizes(x) * smooth_size(_joint_line(problem, x), problem.value(x), problem.eps, 1.0)


def step_along(sizes: np.ndarray, direction: np.ndarray, share: float) -> float:
    """The step that moves no coordinate by more than a share of its size."""
    return share / float(np.max(abs(direction) / sizes))


def along(field: Field, x: np.ndarray, direction: np.ndarray, step: float) -> np.ndarray:
    """The derivative in one direction, from two calls."""
    return slope(lambda t: field((x + t * direction).astype(x.dtype)), np.zeros(1), 0, step, np.asarray)


def columns(
    field: Field,
    x: np.ndarray,
    sizes: np.ndarray,
    eps: float,
    nearest: Field,
    shape: tuple[int, ...],
    center: np.ndarray | None = None,
) -> np.ndarray:
    """The Jacobian of a field whose values have this shape: forward if the value at x is given."""
    matrix, is_central = np.empty((*shape, len(x)), x.dtype), center is None
    for j, step in enumerate(eps ** (1 / 3 if is_central else 1 / 2) * sizes):
        matrix[..., j] = slope(field, x, j, step, nearest, center, is_central)
    # Such a number may be small by nature for some outputs only. Two steps of its own size then agree.
    for j in np.flatnonzero(is_small(x, sizes)).tolist():
        own, check = (slope(field, x, j, share * eps ** (1 / 3) * abs(x[j]), nearest) for share in (1, 0.03))
        is_better = (abs(own - check) < abs(own - matrix[..., j]) / 10) & (own != 0)
        matrix[..., j] = np.where(is_better, own, matrix[..., j])
    return matrix
