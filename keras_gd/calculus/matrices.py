"""The Hessian and the Jacobian."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from keras_gd.calculus import differences, leaks, rows, second_differences, tapes
from keras_gd.calculus.setting import (
    Method,
    flat_numbers,
    probing,
    problem_for,
    value_or_nan,
    where_defined,
)
from keras_gd.problem import Function, Problem
from keras_gd.problem.problem import METHODS
from keras_gd.problem.smoothness import pattern, rounding_error
from keras_gd.support import arguments

LARGEST_BYTES = 2 * 2**30


def hessian(f: Callable[..., Any], x: Any, method: Method = "autodiff", *, args: Any = ()) -> np.ndarray:
    """The n × n matrix of second derivatives, over all n numbers of x in their flat order.

    The arguments are those of `gradient`. Any `method` but "autodiff" takes central differences, of the
    gradient function if there is one. A matrix above 2 GiB is refused.

    >>> hessian(lambda x: x[0] ** 2 * x[1], [3, 2]).tolist()
    [[4.0, 6.0], [6.0, 0.0]]
    """
    with problem_for(f, x, method, args) as problem:
        alternative = "`sharpness` gives its largest eigenvalue without forming it"
        _check_size("Hessian", problem.layout.size, problem.start, alternative)
        matrix = hessian_at(problem, problem.start)
        if problem.method == "autodiff":
            leaks.require_none(problem.function, lambda v: v @ matrix @ v, order=2)
            if not matrix.diagonal().all():
                leaks.require_none_unfelt(problem.function, lambda: first_slopes(problem))
        return where_defined(problem.first_value, matrix)


def first_slopes(problem: Problem) -> np.ndarray:
    return np.asarray(problem.differentiated(tf.constant(problem.start))[1])


def hessian_at(problem: Problem, x: np.ndarray) -> np.ndarray:
    if problem.method != "autodiff":
        return second_differences.hessian(problem, x)
    with second_derivatives():
        matrix = rows.matrix(problem.function, tapes.hessian_rows, x, (len(x), len(x)))
    if not matrix.any():
        require_no_hidden_curvature(problem, x)
    return matrix


def require_no_hidden_curvature(problem: Problem, x: np.ndarray) -> None:
    """Autodiff finds 0 if the gradient is computed outside TensorFlow, though it changes in step with x."""
    move = problem.eps ** (1 / 3) * differences.usual_sizes(x) * pattern(len(x))
    behind, here, ahead = (differences.gradients(problem)((x + k * move).astype(x.dtype)) for k in (-2, 0, 1))
    if np.linalg.norm((here - behind) - 2 * (ahead - here)) < 0.1 * np.linalg.norm(ahead - here):
        raise leaks.not_twice(f"its gradient is computed outside TensorFlow, or fails at x, {leaks.SINGULAR}")


@contextlib.contextmanager
def second_derivatives() -> Iterator[None]:
    try:
        yield
    except LookupError as error:
        if type(error) is not LookupError:  # An IndexError or a KeyError is f's own.
            raise
        raise leaks.not_twice(error) from error


def jacobian(f: Callable[..., Any], x: Any, method: str = "autodiff", *, args: Any = ()) -> np.ndarray:
    """The outputs × inputs matrix of first derivatives: row i is the gradient of output i.

    f returns real numbers in any shape or structure, and both they and x are taken in their flat order.
    `method` is "autodiff", "forward" or "central". A matrix above 2 GiB is refused.

    >>> jacobian(lambda x: [x[0] * x[1], x[0], 5 * x[1]], [3, 2]).tolist()
    [[2.0, 3.0], [1.0, 0.0], [0.0, 5.0]]
    """
    method = arguments.choice("method", method, METHODS)
    function = Function(f, x, args, on_numpy=method != "autodiff")
    outputs, x = flat_numbers(function.output), function.start
    _check_size("Jacobian", len(outputs), x, "`gradient` of a weighted sum of the outputs gives vᵀJ")
    with probing(function):
        if method != "autodiff":
            return _by_differences(function, outputs, method == "central")
        matrix = _by_autodiff(function, len(outputs))
        leaks.require_none(function, lambda v: matrix @ v)
        leaks.require_none_unfelt(function, lambda: matrix)
        return where_defined(outputs[:, None], matrix)


def _by_autodiff(function: Function, outputs: int) -> np.ndarray:
    x = function.start
    function.require_tensors()
    if outputs > max(2 * len(x), rows.EAGER_ROWS):
        # A pass for each input is far less work, but needs gradients that can be differentiated in turn.
        with contextlib.suppress(LookupError):
            matrix = rows.matrix(function, tapes.jacobian_columns, x, (len(x), outputs)).T
            if _is_jacobian(function, matrix):
                return matrix
    return rows.matrix(function, tapes.jacobian_rows, x, (outputs, len(x)))


def _is_jacobian(function: Function, matrix: np.ndarray) -> bool:
    """A custom gradient that leaves TensorFlow drops out of the columns without an error."""
    weights = np.random.default_rng(0).standard_normal(len(matrix)).astype(matrix.dtype)
    expected = np.asarray(tapes.jacobian_rows(function, tf.constant(function.start))(tf.constant(weights)))
    lengths = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    return not np.any(abs(weights @ matrix - expected) > function.eps**0.5 * lengths)


def _by_differences(function: Function, outputs: np.ndarray, central: bool) -> np.ndarray:
    def field(x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(flat_numbers(value_or_nan(function.at, x)), outputs.shape)

    x = function.start
    eps = rounding_error(field, x, outputs, function.eps, function.nearest)
    sizes = differences.sizes(field, x, outputs, eps, function.nearest)
    center = None if central else outputs
    return differences.columns(field, x, sizes, eps, function.nearest, outputs.shape, center)


def _check_size(name: str, count: int, x: np.ndarray, alternative: str) -> None:
    if count * x.nbytes > LARGEST_BYTES:
        raise ValueError(
            f"The {name} would be {count:,} × {len(x):,} and take {count * x.nbytes / 2**30:,.1f} GiB; "
            f"the limit is {LARGEST_BYTES / 2**30:g} GiB. {alternative}; or pass only some variables."
        )
