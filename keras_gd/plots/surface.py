"""A function of two numbers, sampled for a picture."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_gd.calculus.setting import value_or_nan
from keras_gd.problem import Function, graphs
from keras_gd.problem.function import is_tensor

GRID = 101
MOST_NUMBERS = 2**24  # In all that f computes for a row of the grid.


class Surface:
    """f at points of the plane, and NaN where it has no value. `x` gives the structure that f takes."""

    def __init__(self, f: Callable[..., Any], x: Any, args: Any) -> None:
        self._given = f, x, args
        try:  # NumPy values serve an f in either library, and are far faster than tensors.
            self.function = Function(f, x, args, on_numpy=True)
        except Exception:
            self.function = self._on_tensors
        output = self.function.output
        if isinstance(output, list | tuple | dict) or np.size(output) != 1:
            raise ValueError(f"f must return one number. It returned {output!r}: reduce that with a sum.")

    @functools.cached_property
    def _on_tensors(self) -> Function:
        f, x, args = self._given
        try:
            return Function(f, x, args)
        except TypeError as error:
            if callable(f) and not inspect.signature(f).parameters:
                raise TypeError("This f takes no x. Pass the variables that it reads as `x=`.") from error
            raise

    @property
    def names(self) -> list[str]:
        leaves = self.function.layout.leaves
        if len(leaves) == 2:
            return [f"x[{leaf.name}]" if leaf.name.isdigit() else leaf.name for leaf in leaves]
        ends = (".real", ".imag") if leaves[0].is_complex else ("[0]", "[1]")
        return [leaves[0].name + end for end in ends]

    def __call__(self, point: np.ndarray) -> float:
        value = float(np.asarray(value_or_nan(self.function.at, point)).item())
        return value if np.isfinite(value) else np.nan

    def sampled(self, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        across, up = (np.linspace(low, high, GRID) for low, high in limits)
        points = np.stack(np.meshgrid(across, up), -1).reshape(-1, 2)
        return across, up, self._values(points).reshape(GRID, GRID)

    def _values(self, points: np.ndarray) -> np.ndarray:
        """By the first quick way that agrees with single calls."""
        some = slice(None, None, len(points) // 7)
        expected = list(map(self, points[some]))
        in_tensorflow, takes_x = is_tensor(self.function.output), not self.function.variables
        ways = {
            self._vectorized: in_tensorflow and takes_x,
            self._in_a_loop: in_tensorflow,
            self._by_rows: takes_x,
        }
        for way in filter(ways.get, ways):
            with contextlib.suppress(Exception):  # A fault of f's own comes up again in the single calls.
                values = way(points)
                values = np.where(np.isfinite(values), values, np.nan)
                if np.allclose(values[some], expected, self.function.eps**0.5, 0, equal_nan=True):
                    return values
        return np.array(list(map(self, points)))

    def _by_rows(self, points: np.ndarray) -> np.ndarray:
        """Many an f, such as `x[0] ** 2 + x[1]`, also works with a row of values in place of each number."""
        function, grid = self.function, points.reshape(GRID, GRID, 2)

        def at(row: np.ndarray) -> np.ndarray:
            leaves = [np.moveaxis(leaf, 0, -1) for leaf in function.layout.split(row)]
            return np.asarray(function.f(function.layout.pack(leaves), *function.args), float).reshape(GRID)

        values, by_columns = (np.array(list(map(at, rows))) for rows in (grid, grid.swapaxes(0, 1)))
        if not np.allclose(values, by_columns.T, 10 * function.eps, 0, equal_nan=True):
            raise ValueError("f mixes the points of a row, as a sum does.")
        return values.ravel()

    def _vectorized(self, points: np.ndarray) -> np.ndarray:
        function = self._on_tensors

        def at(row: tf.Tensor) -> list[tf.Tensor]:
            return [tf.vectorized_map(lambda x: function.recorded(x)[1], row, fallback_to_while_loop=False)]

        traced = graphs.trace(at, [tf.TensorSpec([GRID, 2], function.layout.dtype)])
        if traced.graph.numbers > MOST_NUMBERS:
            raise MemoryError("f is too large to take a row of points at once.")
        rows = points.astype(function.layout.dtype).reshape(GRID, GRID, 2)
        return np.array([traced(row)[0] for row in rows], float).reshape(len(points))

    def _in_a_loop(self, points: np.ndarray) -> np.ndarray:
        """A graph's loop is far faster than TensorFlow's operations one by one."""

        def each(function: Function, points: tf.Tensor) -> list[tf.Tensor]:
            def record(index: tf.Tensor, values: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
                value = tf.reshape(function.recorded(points[index])[1], ())
                return index + 1, values.write(index, tf.cast(value, tf.float64))

            # Not `tf.map_fn`: after an error in f, it leaves a setting behind that breaks `tf.distribute`.
            start = 0, tf.TensorArray(tf.float64, GRID * GRID)
            return [
                tf.while_loop(lambda i, _: i < GRID * GRID, record, start, parallel_iterations=1)[1].stack()
            ]

        function = self._on_tensors
        inputs = points.astype(function.layout.dtype)
        traced = graphs.trace(functools.partial(each, function), [tf.TensorSpec(inputs.shape, inputs.dtype)])
        return traced(inputs)[0]

    def rises(self, point: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The change in f across the point along each axis: the gradient, in units of the steps."""
        return np.array([self(point + move) - self(point - move) for move in np.diag(steps)])
