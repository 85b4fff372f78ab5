"""Errors that only mean that f has no value at a point."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from keras_gd.support.arrays import Array

type Evaluate = Callable[[Array], Sequence[Array]]

_OF_A_MATRIX = {
    np.linalg.LinAlgError: "(?i)singular|not positive definite|not converge",
    tf.errors.InvalidArgumentError: "is not invertible|was not successful",
}


def is_singular(error: Exception) -> bool:
    """A factorization has failed, which under XLA gives NaN."""
    return any(isinstance(error, kind) and re.search(text, str(error)) for kind, text in _OF_A_MATRIX.items())


def is_from_a_graph(error: Exception) -> bool:
    return isinstance(error, tf.errors.OpError)


def as_nan(evaluate: Evaluate, is_forgiven: Callable[[Exception], bool]) -> Evaluate:
    """Among many points, only those that fail become NaN."""

    def forgiving(x: Array) -> Sequence[Array]:
        try:
            return evaluate(x)
        except Exception as error:
            if x.ndim == 1 or len(x) == 1:
                if not is_forgiven(error):
                    if x.ndim > 1:
                        error.add_note(f"At x = {x[0]}.")
                    raise
                f = np.float64("nan") if x.ndim == 1 else np.full((1, 1), np.nan)
                return f, np.full_like(x, np.nan)
        halves = map(forgiving, np.array_split(x, 2))
        return [np.concatenate(parts) for parts in zip(*halves, strict=True)]

    return forgiving
