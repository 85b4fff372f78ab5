"""L-BFGS's estimate of the inverse Hessian from the last steps.

The two loops of the usual recursion are two triangular systems in R, where Rᵢⱼ = sᵢ·yⱼ for i no newer than
j (Byrd, Nocedal and Schnabel, 1994). Keeping the inverse of R up to date turns them into matrix products.
"""

from typing import NamedTuple

import numpy as np

from keras_gd.solver.arrays import Vectors
from keras_gd.support.arrays import Array


class History(NamedTuple):
    """Rings with one row for each pair: a step s, and the change y in the gradient."""

    steps: Array
    changes: Array
    curvatures: Array  # s·y
    inverse: Array  # Of R, transposed. A row that it gives no weight is forgotten.
    added: Array


def empty(xp: Vectors, x: Array, pairs: int) -> History:
    steps, changes = (xp.zeros(x, pairs, x.shape[-1]) for _ in range(2))
    return History(steps, changes, xp.zeros(x, pairs), xp.zeros(x, pairs, pairs), 0.0)


def cleared(xp: Vectors, history: History) -> History:
    return history._replace(inverse=xp.zeros_like(history.inverse), added=0.0)


def with_pair(xp: Vectors, history: History, step: Array, change: Array, curvature: Array) -> History:
    """In place of the oldest pair. One with a curvature of 0 gets no weight."""
    pairs = history.curvatures.shape[-1]
    slot, rows = history.added % pairs, history.added + 1
    is_slot = xp.cast(slot == np.arange(float(pairs)), "float64")
    steps = xp.with_row(history.steps, slot, step)  # Written before it is read, so XLA makes no copy.
    inverse = history.inverse * (1 - is_slot)[..., None, :]
    weight = xp.where(curvature > 0, 1 / curvature, 0.0)
    column = weight * (is_slot - xp.combined(xp.times(steps, change, rows), inverse, rows))
    curvatures = history.curvatures * (1 - is_slot) + curvature * is_slot
    changes = xp.with_row(history.changes, slot, change)
    return History(steps, changes, curvatures, xp.with_row(inverse, slot, column), rows)


def applied(xp: Vectors, history: History, diagonal: Array, g: Array) -> Array:
    """The estimate times g. Without any pair, the estimate is `diagonal`."""
    steps, changes, curvatures, inverse, rows = history
    alpha = xp.combined(xp.times(steps, g, rows), inverse, rows)
    rest = diagonal * (g - xp.combined(alpha, changes, rows))
    weights = xp.times(inverse, curvatures * alpha - xp.times(changes, rest, rows), rows)
    return rest + xp.combined(weights, steps, rows)
