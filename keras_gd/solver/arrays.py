"""The three ways to run one text: on one start in NumPy, on many starts in NumPy, and inside a trace."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_gd.backends.tensorflow.arrays import TensorFlowArrays
from keras_gd.support.arrays import Array, Arrays

_INFINITY = np.float64("inf")


def mapped(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`function` on the leaves of nested tuples."""
    if not isinstance(tree, tuple):
        return function(tree, *others)
    children = [mapped(function, *branches) for branches in zip(tree, *others, strict=True)]
    return type(tree)(*children) if hasattr(tree, "_fields") else tuple(children)


class Vectors(Arrays):
    """One start in NumPy: scalars have shape (), and vectors (n,)."""

    def __init__(self) -> None:
        super().__init__(np)
        # On a scalar, an operator takes a tenth of the time of NumPy's function.
        self.no: Callable[[Array], Array] = lambda x: np.True_ ^ x
        self.isfinite = lambda x: abs(x) < _INFINITY
        self.minimum: Callable[[Array, Array], Array] = np.minimum
        self.dot: Callable[[Array, Array], Array] = np.ndarray.dot

    def where(self, condition: Array, yes: Array, no: Array) -> Array:
        if isinstance(condition, np.ndarray):
            return np.where(condition, yes, no)
        chosen = yes if condition else no
        return np.float64(chosen) if type(chosen) is float else chosen  # Python's floats raise on overflow.

    def cast(self, x: Array, dtype: str) -> Array:
        return np.asarray(x, dtype)[()]

    def norm(self, x: Array) -> Array:
        return self.sqrt(self.cast(self.dot(x, x), "float64"))

    def largest(self, x: Array) -> Array:
        return np.maximum.reduce(abs(x), None)

    def zeros(self, like: Array, *shape: int) -> Array:
        """A matrix or a vector for each start that the vector `like` has."""
        return np.zeros(like.shape[:-1] + shape)

    def times(self, matrix: Array, vector: Array, rows: Array) -> Array:
        """matrix @ vector. Only the first `rows` entries matter."""
        if rows >= len(matrix):
            return matrix.dot(vector)
        product = np.zeros(len(matrix))
        product[: int(rows)] = matrix[: int(rows)].dot(vector)
        return product

    def combined(self, weights: Array, matrix: Array, rows: Array) -> Array:
        """weights @ matrix. Only the first `rows` weights are not 0."""
        return weights.dot(matrix) if rows >= len(matrix) else weights[: int(rows)].dot(matrix[: int(rows)])

    def with_row(self, matrix: Array, index: Array, row: Array) -> Array:
        """May write in place."""
        matrix[int(index)] = row
        return matrix

    def when[Tree](self, condition: Array, change: Callable[..., Tree], state: Tree, *others: Any) -> Tree:
        """`change(state, *others)` for the starts where the condition holds, and `state` for the rest."""
        return change(state, *others) if condition else state

    def pick[State](self, condition: Array, new: State, old: State) -> State:
        """`where` for whole structures."""
        return self.when(condition, lambda _, new: new, old, new)


class Batch(Vectors):
    """Many starts in NumPy: vectors have shape (starts, n), and scalars (starts, 1), or () if shared."""

    def __init__(self) -> None:
        super().__init__()
        self.sum = lambda x: x.sum(-1, keepdims=True)
        self.dot = lambda a, b: np.einsum("bi,bi->b", a, b)[:, None]

    def largest(self, x: Array) -> Array:
        return abs(x).max(-1, keepdims=True)

    def times(self, matrix: Array, vector: Array, rows: Array) -> Array:
        return np.einsum("bij,bj->bi", matrix, vector)

    def combined(self, weights: Array, matrix: Array, rows: Array) -> Array:
        return (weights[:, None] @ matrix)[:, 0]

    def with_row(self, matrix: Array, index: Array, row: Array) -> Array:
        matrix[np.arange(len(matrix)), np.ravel(index).astype(int)] = row
        return matrix

    def when[Tree](self, condition: Array, change: Callable[..., Tree], state: Tree, *others: Any) -> Tree:
        if np.all(condition):
            return change(state, *others)
        if not np.any(condition):
            return state
        chosen = np.flatnonzero(condition)
        taken = mapped(lambda leaf: leaf[chosen] if np.ndim(leaf) else leaf, (state, *others))

        def merged(old: Array, before: Array, after: Array) -> Array:
            if after is before and np.ndim(old) < 3:  # Only matrices are written in place.
                return old
            new = (
                old if np.ndim(old) == 3 else np.array(old if np.ndim(old) else np.full(condition.shape, old))
            )
            new[chosen] = after
            return new

        return mapped(merged, state, taken[0], change(*taken))

    def row[Tree](self, tree: Tree, index: int) -> Tree:
        """One start's share. A vector of one number comes back as a scalar."""
        return mapped(lambda leaf: np.squeeze(leaf[index])[()] if np.ndim(leaf) else leaf, tree)


class Symbolic(TensorFlowArrays, Vectors):
    """One start inside a trace. Python's floats are float64."""

    def __init__(self) -> None:
        super().__init__()
        self.no, self.minimum = tf.logical_not, tf.minimum
        self.dot = lambda a, b: tf.reduce_sum(a * b)

    def where(self, condition: Array, yes: Array, no: Array) -> Array:
        has_dtype = tf.is_tensor(yes) or tf.is_tensor(no)
        return super().where(condition, yes if has_dtype else tf.constant(yes, tf.float64), no)

    def largest(self, x: Array) -> Array:
        return tf.reduce_max(tf.abs(x))

    def times(self, matrix: Array, vector: Array, rows: Array) -> Array:
        return tf.linalg.matvec(matrix, vector)

    def combined(self, weights: Array, matrix: Array, rows: Array) -> Array:
        return tf.matmul(weights[None], matrix)[0]

    def with_row(self, matrix: Array, index: Array, row: Array) -> Array:
        return tf.tensor_scatter_nd_update(matrix, tf.reshape(tf.cast(index, tf.int32), [1, 1]), row[None])

    def when[Tree](self, condition: Array, change: Callable[..., Tree], state: Tree, *others: Any) -> Tree:
        if not tf.is_tensor(condition):
            return super().when(condition, change, state, *others)
        state = mapped(lambda leaf: tf.convert_to_tensor(leaf, dtype_hint=_hint(leaf)), state)
        return tf.cond(condition, lambda: like(state, change(state, *others)), lambda: state)


def _hint(leaf: Any) -> tf.DType | None:
    return tf.float64 if isinstance(leaf, float) else None


def like[Tree](model: Tree, tree: Any) -> Tree:
    """`tree` as tensors with the dtypes of `model`."""
    return mapped(lambda old, new: tf.convert_to_tensor(new, old.dtype), model, tree)


ONE, MANY, SYMBOLIC = Vectors(), Batch(), Symbolic()
