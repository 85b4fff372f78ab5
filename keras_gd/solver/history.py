"""L-BFGS's estimate of the inverse Hessian from the last steps.

The two loops of the usual recursion are two triangular systems in R, where Rᵢⱼ = sᵢ·yⱼ for i no newer than
j (Byrd, Nocedal and Schnabel, 1994). Keeping the inverse of R up to date turns them into matrix products.
"""

from typing import NamedTuple

import numpy as np

from keras_gd.arrays import Array
from keras_gd.solver.arrays import Vectors


class History(NamedTuple):
    """Rings with one row for each pair: a step s, and the change y in the gradient."""

    steps: Array
    changes: Array
    curvatures: Array  # s·y
    inverse: Array  # Of R, transposed. A row that it gives no weight is forgotten.
    count: Array  # type: ignore[assignment]


def empty(xp: Vectors, x: Array, pairs: int) -> History:
    steps, changes = (xp.zeros(x, pairs, x.shape[-1]) for _ in range(2))
    return History(steps, changes, xp.zeros(x, pairs), xp.zeros(x, pairs, pairs), 0.0)


def cleared(xp: Vectors, history: History) -> History:
    return history._replace(inverse=xp.zeros_like(history.inverse), count=0.0)


def with_pair(xp: Vectors, history: History, step: Array, change: Array, curvature: Array) -> History:
    pairs = history.curvatures.shape[-1]
    slot, rows = history.count % pairs, history.count + 1
    is_slot = xp.cast(slot == np.arange(float(pairs)), "float64")
    inverse = history.inverse * (1 - is_slot)[..., None, :]  # Drops the oldest pair.
    overlaps = xp.times(history.steps, change, rows)
    column = (is_slot - xp.combined(overlaps, inverse, rows)) / curvature
    return History(
        xp.with_row(history.steps, slot, step),
        xp.with_row(history.changes, slot, change),
        history.curvatures * (1 - is_slot) + curvature * is_slot,
        xp.with_row(inverse, slot, column),
        rows,
    )


def applied(xp: Vectors, history: History, diagonal: Array, g: Array) -> Array:
    """The estimate times g. Without any pair, the estimate is `diagonal`."""
    steps, changes, curvatures, inverse, rows = history
    alpha = xp.combined(xp.times(steps, g, rows), inverse, rows)
    rest = diagonal * (g - xp.combined(alpha, changes, rows))
    weights = xp.times(inverse, curvatures * alpha - xp.times(changes, rest, rows), rows)
    return rest + xp.combined(weights, steps, rows)
