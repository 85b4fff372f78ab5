"""The sharpness, and the learning rates that it allows."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_gd.calculus import differences, lanczos, leaks, matrices, rows, tapes
from keras_gd.calculus.setting import Method, problem_for, require_finite
from keras_gd.optimizers import GD, Momentum
from keras_gd.problem import Problem
from keras_gd.problem.problem import method_of

MOST_STEPS, STEPS_FOR_ADVICE = 1500, 30


def sharpness(f: Callable[..., Any], x: Any, method: Method = "autodiff", *, args: Any = ()) -> float:
    """The Hessian's largest eigenvalue λ, in memory linear in the size of x.

    Near x, `GD` is stable below the rate 2/λ, and `Momentum` below 2(1+β)/((1−β)λ). λ is the most positive
    eigenvalue, so it is negative at a maximum. The arguments are those of `gradient`.

    >>> sharpness(lambda x: x[0] ** 2 + 10 * x[1] ** 2, [1, 1])
    20.0
    """
    method = "central" if method_of("method", method) == "forward" else method
    with problem_for(f, x, method, args) as problem:
        require_finite(problem)
        is_whole = problem.method != "autodiff" and differences.needs_own_steps(problem)
        value, has_settled = sharpness_at(problem, problem.start, MOST_STEPS, is_whole)
        if problem.method == "autodiff":
            leaks.require_none(
                problem.function, functools.partial(tapes.curvature, problem.function, problem.start), order=2
            )
            leaks.require_none_unfelt(problem.function, lambda: matrices.first_slopes(problem))
    if math.isnan(value):
        raise ValueError(
            "The Hessian is not finite at `x`. Look for a root, a power, a norm, a logarithm or a division "
            "at 0, or choose another `x`."
        )
    if not has_settled:
        warnings.warn(
            f"The sharpness was still rising after {MOST_STEPS} products: {value:.6g} is a lower bound.",
            RuntimeWarning,
            stacklevel=2,
        )
    return value


def sharpness_at(
    problem: Problem, x: np.ndarray, most_steps: int, is_whole: bool = False
) -> tuple[float, bool]:
    """λ or NaN, and whether it settled. For a small x, or with `is_whole`, it forms the Hessian."""
    if is_whole or len(x) <= (rows.EAGER_ROWS if problem.method == "autodiff" else differences.FEW):
        matrix = matrices.hessian_at(problem, x).astype("float64")
        return float(np.linalg.eigvalsh(matrix)[-1]) if np.isfinite(matrix).all() else math.nan, True
    if problem.method == "autodiff":
        with matrices.second_derivatives():
            product = tapes.hessian_rows(problem.function, tf.constant(x))
            value, has_settled = lanczos.largest_eigenvalue(
                lambda v: np.asarray(product(tf.constant(v.astype(x.dtype))), "float64"),
                len(x),
                problem.eps,
                most_steps,
            )
        if value == 0:
            matrices.require_no_hidden_curvature(problem, x)
        return value, has_settled
    gradient_error = problem.eps ** {"function": 1, "central": 2 / 3, "forward": 1 / 2}[problem.method]
    share, field = gradient_error ** (1 / 3), differences.gradients(problem)
    sizes = differences.rough_sizes(problem, x)
    return lanczos.largest_eigenvalue(
        lambda v: differences.along(field, x, v, differences.step_along(sizes, v, share)),
        len(x),
        share**2,
        most_steps,
    )


def stability_limit(optimizer: Any) -> float | None:
    """The largest stable ε·λ on a quadratic, for the optimizers that have one."""
    if isinstance(optimizer, Momentum):
        beta = optimizer.beta
        return 2 * (1 + beta) / (1 - beta) / (1 + 2 * beta if optimizer.nesterov else 1)
    return 2.0 if isinstance(optimizer, GD) else None


def rate_advice(problem: Problem, x: np.ndarray, optimizer: Any) -> str:
    """A sentence for the message of a run that diverged, or nothing if the sharpness at x tells nothing."""
    limit = stability_limit(optimizer)
    if limit is None:
        return ""
    problem.calls += problem.method == "autodiff"  # The tapes call f once, past the problem's own count.
    try:
        value, _ = sharpness_at(problem, x, STEPS_FOR_ADVICE)
    except Exception:  # Advice must not cost the user the result.
        return ""
    if not value > 0:
        return ""
    advice = (
        f" The sharpness there is {value:.3g}, so near x {type(optimizer).__name__} is stable for a "
        f"`learning_rate` below {limit / value:.3g}"
    )
    if float(optimizer.learning_rate) < limit / value:
        return f"{advice}; but the steps reach places where f is sharper or not finite."
    return f"{advice}."
