"""Catches a part of f that autodiff takes for a constant, mostly one that is computed outside TensorFlow."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from keras_gd.calculus import tapes
from keras_gd.calculus.setting import flat_numbers
from keras_gd.problem import Function, graphs
from keras_gd.problem.layout import NUMPY_ADVICE
from keras_gd.problem.smoothness import pattern
from keras_gd.support.arrays import Array

SINGULAR = "as for a norm or a complex `abs` at 0, or a determinant with equal singular values"


def require_none(function: Function, derivative: Callable[[np.ndarray], Array], order: int = 1) -> None:
    """Holds autodiff's first or second `derivative(v)` along v against values of f: mostly one or two."""
    if order == 2 or not _is_sealed(function):
        _require_match(function, derivative, _way(function), function.eps ** (1 / (2 * order)), order)


def require_none_unfelt(function: Function, slopes: Callable[[], np.ndarray]) -> None:
    """A test of their own for the coordinates without any slope, which a large coordinate's would hide."""
    if not _is_sealed(function) and (is_unfelt := ~np.atleast_2d(slopes()).any(0)).any():
        _require_match(function, lambda _: 0.0, is_unfelt * _way(function), function.eps**0.25, 1)


def _is_sealed(function: Function) -> bool:
    """Python inside its graph is the only way for a `tf.function` to leave TensorFlow."""
    return function.is_frozen and not graphs.described(function.concrete()).calls_python


def _way(function: Function) -> np.ndarray:
    return np.where(function.start == 0, 1, function.start) * pattern(len(function.start))


def _require_match(
    function: Function, derivative: Callable[[np.ndarray], Array], way: np.ndarray, step: float, order: int
) -> None:
    x = function.start
    claimed = derivative(way.astype(x.dtype))
    if (estimate := _other_estimate(function, claimed, way, step, order)) is None:
        return
    if not _stays_in_tensorflow(function):
        raise ValueError(
            "Autodiff disagrees with the values of f, so f computes a part of its result outside TensorFlow. "
            f"Put TensorFlow's functions, such as `tf.exp`, for NumPy's and `math`'s. {NUMPY_ADVICE}"
        )
    if order == 2:
        beside = tapes.curvature(function, x + step * way * np.roll(pattern(len(x)), 1), way)
        if abs(beside - estimate) < abs(claimed - estimate) / 10:
            raise not_twice(f"it is right beside x, but not at x, {SINGULAR}")


def not_twice(reason: object) -> ValueError:
    return ValueError(
        f"TensorFlow cannot differentiate f twice: {reason}. "
        'Pass a gradient function or "central" as `method`.'
    )


def _other_estimate(
    function: Function, claimed: Array, way: np.ndarray, step: float, order: int
) -> np.ndarray | None:
    """The derivative by differences, if it surely is not the one that is `claimed`."""
    x, eps, center = function.start, function.eps, flat_numbers(function.output)

    def change(step: float) -> np.ndarray:
        try:
            return flat_numbers(function.at((x + step * way).astype(x.dtype))) - center
        except Exception:  # x is at the edge of f's domain.
            return center * np.nan

    def estimate(step: float) -> np.ndarray:
        return change(step) / step if order == 1 else (change(step) + change(-step)) / step**2

    first = estimate(step)
    gap = abs(first - claimed)
    is_off = gap > eps**0.25 * abs(first) + 10 * eps * abs(center) / step**order
    # A gap that comes from curvature, noise or a kink changes with the step.
    for other in step / 2, -step:
        if is_off.any():
            is_off &= abs(estimate(other) - first) < gap / 10
    return first if is_off.any() else None


def _stays_in_tensorflow(function: Function) -> bool:
    """Then a gap is meant, as with `tf.stop_gradient`."""
    spec = tf.TensorSpec(function.start.shape, function.start.dtype)
    try:
        traced = graphs.trace(lambda x: [tapes.flat_output(function, function.recorded(x)[1])], [spec])
    except Exception:
        return False
    return not traced.graph.calls_python
