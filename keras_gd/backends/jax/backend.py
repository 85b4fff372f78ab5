"""The JAX backend."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import keras

from keras_gd.backends.base import LARGE, Backend, Cell
from keras_gd.backends.jax import norms
from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Array, Arrays

MOST_NUMBERS = 2**23  # In one eager program, which allocates all its results at once.


def _suits_one_program(cells: Sequence[Cell]) -> bool:
    """A shape's own program takes about as long to compile as eight variables add to a joint one."""
    shapes = [cell.shape for cell in cells]
    return len(shapes) <= 100 + 8 * len(set(shapes)) and sum(map(math.prod, shapes)) <= MOST_NUMBERS


def _pure(action: Callable[..., None], cells: Sequence[Cell]) -> Callable[..., list[Array]]:
    def new_values(values: list[Array], *arguments: Any) -> list[Array]:
        with keras.StatelessScope(list(zip(cells, values, strict=True))) as scope:
            action(*arguments)
        return [scope.get_current_value(cell) for cell in cells]

    return new_values


@dataclasses.dataclass
class _Box:
    """Stands for a variable inside a shared function."""

    value: Array

    def assign(self, value: Array) -> None:
        self.value = value


@functools.partial(jax.jit, static_argnums=0)
def _shared(code: Any, values: list[Array]) -> tuple[Any, list[Array]]:
    """One trace and one program for all variables of a shape."""
    function, fixed, structure, are_cells = code
    leaves = [_Box(value) if is_cell else value for value, is_cell in zip(values, are_cells, strict=True)]
    result = function(fixed, *structure.unflatten(leaves))
    return result, [box.value for box in itertools.compress(leaves, are_cells)]


class JaxArrays(Arrays):
    def is_dear_to_share(self, x: Array) -> bool:
        return x.size >= LARGE

    def scale(self, factor: Array, x: Array) -> Array:
        return factor.astype(x.dtype) * x


with jax.core.eval_context():
    _NO_TRACE = jax.extend.core.get_opaque_trace_state()


class JaxBackend(Backend):
    xp = JaxArrays(jnp)
    widest = jax.dtypes.canonicalize_dtype("float64").name

    def tensor(self, value: Any, dtype: str) -> Array:
        value = value.value if isinstance(value, keras.Variable) else value
        wanted = jax.dtypes.canonicalize_dtype(dtype)
        is_ready = isinstance(value, jax.Array) and value.dtype == wanted and not value.weak_type
        return value if is_ready else jnp.asarray(value, wanted)

    def is_tracing(self) -> bool:
        return self.current_trace() != _NO_TRACE

    def current_trace(self) -> Any:
        return jax.extend.core.get_opaque_trace_state()

    def is_ready(self, value: Any, shape: tuple[int, ...], dtype: str) -> bool:
        return (
            isinstance(value, jax.Array) and (value.shape, value.dtype) == (shape, dtype) and "float" in dtype
        )

    def gradient(self, value: Any, shape: tuple[int, ...], dtype: str) -> Array:
        # For a complex variable, `jax.grad` gives the conjugate of the direction of ascent.
        return jnp.conj(self.tensor(value, dtype)) if "complex" in dtype else self.tensor(value, dtype)

    def norms(self, arrays: Sequence[Array], origins: Sequence[Array] | None = None) -> Array:
        return norms.of_each(list(arrays), None if origins is None else list(origins)).astype(self.widest)

    def when(self, condition: Array, action: Callable[[], None], cells: Sequence[Cell]) -> None:
        if not isinstance(condition, jax.core.Tracer):
            super().when(condition, action, cells)
            return
        values = [cell.value for cell in cells]
        self._assign(cells, jax.lax.cond(condition, _pure(action, cells), lambda same: same, values))

    def call(self, function: Callable[..., Any], fixed: Hashable, *arguments: Any, large: bool) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        are_cells = tuple(isinstance(leaf, keras.Variable) for leaf in leaves)
        values = [leaf.value if is_cell else leaf for leaf, is_cell in zip(leaves, are_cells, strict=True)]
        result, values = _shared((function, fixed, structure, are_cells), values)
        self._assign(list(itertools.compress(leaves, are_cells)), values)
        return result

    def compiled(self, update: Callable[..., None], cells: Sequence[Cell]) -> Callable[..., None]:
        if not _suits_one_program(cells):
            return update
        new_values = jax.jit(_pure(update, cells))
        return lambda *arguments: self._assign(cells, new_values(internals.values(cells), *arguments))

    def _assign(self, cells: Sequence[Cell], values: Sequence[Array]) -> None:
        for cell, value in zip(cells, values, strict=True):
            cell.assign(value)
