"""JAX: changes to variables become pure functions of their values."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras

from keras_gd.backends.base import LARGE, Backend, Cell
from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Array, Arrays, working_dtype


def _pure(action: Callable[..., None], cells: Sequence[Cell]) -> Callable[..., list[Array]]:
    def new_values(values: list[Array], *arguments: Any) -> list[Array]:
        with keras.StatelessScope(list(zip(cells, values, strict=True))) as scope:
            action(*arguments)
        return [scope.get_current_value(cell) for cell in cells]

    return new_values


def _scaled_norm(x: Array) -> Array:
    largest = jnp.maximum(jnp.max(x, initial=0), -jnp.min(x, initial=0))  # XLA would store `abs(x)`.
    unit = jnp.where((largest > 0) & jnp.isfinite(largest), largest, 1)
    return unit * jnp.sqrt(jnp.sum(jnp.square(x / unit)))


def _norm(x: Array) -> Array:
    x = jnp.abs(x) if jnp.iscomplexobj(x) else x
    if x.size < LARGE or jax.default_backend() != "cpu":  # On other devices, a branch waits for the host.
        return _scaled_norm(x)
    square = jnp.sum(x * x)  # One pass, which serves unless squares have left the dtype's range.
    return jax.lax.cond((square > 1e-20) & jnp.isfinite(square), lambda _: jnp.sqrt(square), _scaled_norm, x)


@jax.jit
def _norms(arrays: list[Array], origins: list[Array] | None) -> Array:
    arrays = [x.astype(working_dtype(x.dtype.name)) for x in arrays]
    if origins is not None:
        arrays = [x - origin for x, origin in zip(arrays, origins, strict=True)]
    return jnp.stack([_norm(x) for x in arrays])


class JaxArrays(Arrays):
    def scale(self, factor: Array, x: Array) -> Array:
        return factor.astype(x.dtype) * x


class JaxBackend(Backend):
    xp = JaxArrays(jnp)
    widest = jax.dtypes.canonicalize_dtype("float64").name

    def tensor(self, value: Any, dtype: str) -> Array:
        value = value.value if isinstance(value, keras.Variable) else value
        return jnp.asarray(value, jax.dtypes.canonicalize_dtype(dtype))

    def is_tracing(self) -> bool:
        return isinstance(jnp.zeros(()), jax.core.Tracer)

    def is_ready(self, value: Any, shape: tuple[int, ...], dtype: str) -> bool:
        return (
            isinstance(value, jax.Array) and (value.shape, value.dtype) == (shape, dtype) and "float" in dtype
        )

    def gradient(self, value: Any, shape: tuple[int, ...], dtype: str) -> Array:
        # For a complex variable, `jax.grad` gives the conjugate of the direction of ascent.
        return jnp.conj(self.tensor(value, dtype)) if "complex" in dtype else self.tensor(value, dtype)

    def norms(self, arrays: Sequence[Array], origins: Sequence[Array] | None = None) -> Array:
        return _norms(list(arrays), None if origins is None else list(origins)).astype(self.widest)

    def when(self, condition: Array, action: Callable[[], None], cells: Sequence[Cell]) -> None:
        values = [cell.value for cell in cells]
        self._assign(cells, jax.lax.cond(condition, _pure(action, cells), lambda same: same, values))

    def compiled(self, update: Callable[..., None], cells: Sequence[Cell]) -> Callable[..., None]:
        new_values = jax.jit(_pure(update, cells))
        return lambda *arguments: self._assign(cells, new_values(internals.values(cells), *arguments))

    def _assign(self, cells: Sequence[Cell], values: Sequence[Array]) -> None:
        for cell, value in zip(cells, values, strict=True):
            cell.assign(value)
