"""The Euclidean norms of many arrays, with few kernels and no square that overflows."""

import jax
import jax.numpy as jnp
import numpy as np

from keras_gd.backends.base import LARGE
from keras_gd.support.arrays import Array, working_dtype

TINY = 2**13  # Below this many elements, a reduction's launch costs more than a copy.
WIDTH = 64  # Of the table in which tiny arrays are joined.

type Pair = tuple[Array, Array | None]  # An array, and the origin to measure it from.


@jax.jit
def of_each(arrays: list[Array], origins: list[Array] | None) -> Array:
    pairs = list(zip(arrays, origins or [None] * len(arrays), strict=True))
    tiny = [i for i, x in enumerate(arrays) if _can_join(x)]
    middling = [i for i, x in enumerate(arrays) if x.size < LARGE and not _can_join(x)]
    large = [i for i, x in enumerate(arrays) if x.size >= LARGE]
    # On another device, a branch waits for the host.
    separately = _quickly if jax.default_backend() == "cpu" else _scaled
    # An array of zeros must not cost a large one its second pass.
    groups = [(_joined, tiny), (separately, middling), *((separately, [i]) for i in large)]
    norms = [measure([pairs[i] for i in group]) for measure, group in groups if group]
    return jnp.concatenate(norms)[np.argsort(tiny + middling + large)]


def _can_join(x: Array) -> bool:
    """JAX refuses to join arrays that are sharded explicitly."""
    return x.size < TINY and not jax.typeof(x).sharding.mesh.explicit_axes


def _real(x: Array, origin: Array | None) -> Array:
    x = x.astype(working_dtype(x.dtype.name))
    x = x if origin is None else x - origin
    return jnp.abs(x) if jnp.iscomplexobj(x) else x


def _unit(largest: Array) -> Array:
    return jnp.where((largest > 0) & jnp.isfinite(largest), largest, 1)


def _scaled_norm(x: Array) -> Array:
    # XLA would store `abs(x)`, which for a large x costs more than a second reduction.
    unit = _unit(jnp.max(abs(x), initial=0) if x.size < LARGE else jnp.maximum(jnp.max(x), -jnp.min(x)))
    return unit * jnp.sqrt(jnp.sum(jnp.square(x / unit)))


def _scaled(pairs: list[Pair]) -> Array:
    return jnp.stack([_scaled_norm(_real(*pair)) for pair in pairs])


def _quickly(pairs: list[Pair]) -> Array:
    """One pass, which serves unless squares have left the dtype's range."""
    squares = jnp.stack([jnp.sum(jnp.square(_real(*pair))) for pair in pairs])
    serves = jnp.all((squares > 1e-20) & jnp.isfinite(squares))
    return jax.lax.cond(serves, lambda _: jnp.sqrt(squares), _scaled, pairs)


def _joined(pairs: list[Pair]) -> Array:
    """Each array fills whole rows of one table."""
    flats = [_real(*pair).ravel() for pair in pairs]
    padded = [part for x in flats for part in (x, np.zeros(-x.size % WIDTH, x.dtype))]
    table = jnp.concatenate(padded).reshape(-1, WIDTH)
    owners = np.repeat(np.arange(len(pairs)), [-(-x.size // WIDTH) for x in flats])
    units = _unit(jax.ops.segment_max(abs(table).max(1), owners, len(pairs)))
    squares = jnp.square(table / units[owners, None]).sum(1)
    return units * jnp.sqrt(jax.ops.segment_sum(squares, owners, len(pairs)))
