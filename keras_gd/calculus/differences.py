"""Differences of functions that return several numbers: a model's outputs, or a gradient."""

from collections.abc import Callable

import numpy as np

from keras_gd.problem import Problem
from keras_gd.problem.differences import Differences

Field = Callable[[np.ndarray], np.ndarray]
FEW = 32  # Up to this many coordinates, each is moved on its own, by a step that suits it.


def values(problem: Problem) -> Field:
    return _inside(problem, lambda x: np.asarray(problem.value(x)))


def gradients(problem: Problem) -> Field:
    return _inside(problem, lambda x: problem.evaluate(x)[1].astype("float64"))


def _inside(problem: Problem, field: Field) -> Field:
    """f is never called outside its bounds."""
    box = problem.box
    if box is None:
        return field
    return lambda x: field(x) if np.all((box.lower <= x) & (x <= box.upper)) else np.asarray(np.nan)


def sizes(field: Field, x: np.ndarray, eps: float, rounded: Field) -> np.ndarray:
    """The size of each coordinate, as the gradient's differences judge it. Steps are shares of it."""

    def norm(x: np.ndarray) -> float:
        return float(np.linalg.norm(field(x)))

    return np.maximum(abs(x), Differences(norm, True, eps, None, rounded)._least_sizes(x, norm(x)))


def slope(
    field: Field, x: np.ndarray, j: int, step: float, rounded: Field, center: np.ndarray | None = None
) -> np.ndarray:
    """The derivative by coordinate j: forward if the value at x is given, and otherwise central.

    Where the field is not finite on one side, the other side serves alone.
    """

    def sample(step: float) -> tuple[float, np.ndarray]:
        moved = x.copy()
        moved[j] += step
        moved = rounded(moved)
        return float(moved[j]) - float(x[j]), field(moved)

    ahead, high = sample(step)
    if center is not None and np.isfinite(high).all():
        return (high - center) / ahead
    behind, low = sample(-step)
    result = (high - low) / (ahead - behind)
    if np.isfinite(result).all():
        return result
    center = field(x) if center is None else center
    one_sided = np.where(np.isfinite(high), (high - center) / ahead, (low - center) / behind)
    return np.where(np.isfinite(result), result, one_sided)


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
    rounded: Field,
    shape: tuple[int, ...],
    center: np.ndarray | None = None,
) -> np.ndarray:
    """The Jacobian of a field whose values have this shape."""
    matrix = np.empty((*shape, len(x)), x.dtype)
    for j, step in enumerate(steps):
        matrix[..., j] = slope(field, x, j, step, rounded, center)
    return matrix


def hessian(problem: Problem, x: np.ndarray) -> np.ndarray:
    """Central differences of the user's gradient, or of differences of f."""
    field, eps, rounded = gradients(problem), problem.eps, problem.rounded
    steps = sizes(field, x, eps, rounded) * eps ** (1 / 3 if problem.method == "function" else 1 / 4)

    def coarse_gradient(x: np.ndarray) -> np.ndarray:  # The usual short steps leave too much rounding.
        return columns(values(problem), x, steps, rounded, ())

    matrix = columns(field if problem.method == "function" else coarse_gradient, x, steps, rounded, x.shape)
    matrix += matrix.T
    matrix /= 2
    return matrix
