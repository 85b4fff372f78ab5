"""The start of every call: checked arguments, and variables that are put back afterwards."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_gd.problem import Function, Problem
from keras_gd.problem.problem import method_of
from keras_gd.problem.smoothness import OUTSIDE_DOMAIN

Method = str | Callable[..., Any]


def value_or_nan(value: Callable[..., Any], *inputs: Any) -> Any:
    try:
        return value(*inputs)
    except OUTSIDE_DOMAIN:
        return np.nan


class _Probed(Problem):
    """An error at the user's own x still reaches them, from the first call."""

    def value(self, x: np.ndarray) -> float:
        return value_or_nan(super().value, x)


@contextlib.contextmanager
def probing(function: Function) -> Iterator[None]:
    """f may be called where it is not finite, which is handled and needs no warning."""
    with np.errstate(all="ignore"), function.restoring():
        yield


@contextlib.contextmanager
def problem_for(
    f: Callable[..., Any], x: Any, method: Method, args: Any, taped: bool = False
) -> Iterator[Problem]:
    method_of("method", method)  # So that an error has this name.
    problem = _Probed(f, x, args, method, taped=taped)
    with probing(problem.function):
        yield problem


def where_defined(values: float | np.ndarray, derivatives: np.ndarray) -> np.ndarray:
    """Autodiff gives numbers even where f has no value, such as 1/x for log x below 0."""
    is_lacking = np.isnan(values)
    return np.where(is_lacking, np.nan, derivatives) if is_lacking.any() else derivatives


def require_finite(problem: Problem) -> None:
    if not np.isfinite(problem.first_value):
        raise ValueError(f"f is {problem.first_value} at `x`, so it has no derivative. Choose another `x`.")


def flat_numbers(output: Any) -> np.ndarray:
    """All that f returned, as one float64 vector."""
    parts = [np.ravel(np.asarray(part)) for part in keras.tree.flatten(output)]
    is_real = all(part.dtype.kind in "iuf" or part.dtype.name == "bfloat16" for part in parts)
    if not (is_real and any(part.size for part in parts)):
        raise TypeError(
            f"f must return real numbers; give a complex result as its two parts. It returned {output!r}"
        )
    return np.concatenate([part.astype("float64") for part in parts])
