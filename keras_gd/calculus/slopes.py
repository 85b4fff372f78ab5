"""The gradient, and the slope in one direction."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_gd.calculus import differences, leaks
from keras_gd.calculus.setting import Method, problem_for, where_defined
from keras_gd.problem import Layout, Problem
from keras_gd.problem import layout as layouts
from keras_gd.support import arguments


def gradient(f: Callable[..., Any], x: Any, method: Method = "autodiff", *, args: Any = ()) -> Any:
    """∇f at x, as NumPy values in the structure of x.

    Args:
        f: Returns one number. It is called as `f(x, *args)`, or as `f(*args)` if `x` is made of variables.
        x: A number, a list of numbers, an array, a tensor, variables, or a structure of them.
        method: "autodiff"; "forward" or "central" differences; or a gradient function with f's arguments.
            With all but "autodiff", x is handed over as NumPy values.
        args: A tuple of further arguments for f and a gradient function.

    >>> gradient(lambda x: x[0] ** 2 * x[1], [3, 2]).tolist()
    [12.0, 9.0]
    >>> round(float(gradient(np.sin, 0, "central")), 8)
    1.0
    """
    with problem_for(f, x, method, args, taped=True) as problem:
        return problem.layout.structured(_flat_gradient(problem))


def directional_derivative(
    f: Callable[..., Any], x: Any, u: Any, method: Method = "autodiff", *, args: Any = ()
) -> float:
    """∇fᵀu: the slope of f in the direction u, which is scaled to length 1.

    `u` has the structure of x, or is one flat vector. The other arguments are those of `gradient`.

    >>> round(directional_derivative(lambda x: x[0] + 2 * x[1], [0, 0], [3, 4]), 12)
    2.2
    """
    with problem_for(f, x, method, args, taped=True) as problem:
        unit = _unit(u, problem.layout)
        if problem.method in ("forward", "central") and not differences.needs_own_steps(problem):
            order = 3 if problem.method == "central" else 2
            step = differences.step_along(
                differences.rough_sizes(problem, problem.start), unit, problem.eps ** (1 / order)
            )
            return float(differences.along(differences.values(problem), problem.start, unit, step))
        return float(_flat_gradient(problem) @ unit)


def _flat_gradient(problem: Problem) -> np.ndarray:
    if problem.method != "autodiff":
        return problem.evaluate(problem.start)[1]
    g = np.asarray(problem.function.first_gradient())  # One call does not repay a trace.
    leaks.require_none(problem.function, lambda v: g @ v)
    leaks.require_none_unfelt(problem.function, lambda: g)
    return where_defined(problem.first_value, g)


def _unit(u: Any, layout: Layout) -> np.ndarray:
    own, arrays, _ = layouts.read(u, "u")
    shapes = [leaf.shape for leaf in layout.leaves]
    is_complex = [any(leaf.is_complex for leaf in side.leaves) for side in (own, layout)]
    if layout.suits(arrays) and _keys(own) in ([], _keys(layout)) and is_complex != [True, False]:
        flat = layout.with_width("float64").join(arrays)
    elif own.size == layout.size and _is_flat(own) and not is_complex[0]:
        flat = own.with_width("float64").join(arrays)
    else:
        requirement = (
            f"in the structure of x, with shapes {shapes}, or a flat vector of {layout.size} numbers"
        )
        raise ValueError(arguments.complaint("u", requirement, u))
    if not flat.any():
        raise ValueError(arguments.complaint("u", "a direction, with some number other than 0", u))
    flat /= abs(flat).max()  # The squares could overflow or vanish.
    return flat / np.linalg.norm(flat)


def _is_flat(own: Layout) -> bool:
    dimensions = [len(leaf.shape) for leaf in own.leaves]
    return not _keys(own) and (dimensions == [1] or not any(dimensions))


def _keys(layout: Layout) -> list[str]:
    paths = keras.tree.flatten_with_path(layout.structure)
    return [key for path, _ in paths for key in path if isinstance(key, str)]
