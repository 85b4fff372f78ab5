"""Products of a vector with a Jacobian or a Hessian. f is recorded once, and played back for each vector."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_gd.problem import Function

Product = Callable[[tf.Tensor], tf.Tensor]
Recorder = Callable[[Function, tf.Tensor], Product]


def jacobian_rows(function: Function, x: tf.Tensor) -> Product:
    """v ↦ vᵀJ."""
    with _tape() as tape:
        sources, output = function.recorded(x, tape)
        flat = flat_output(function, output)
    return lambda v: function.layout.join_gradients(tape.gradient(flat, sources, v))


def jacobian_columns(function: Function, x: tf.Tensor) -> Product:
    """v ↦ Jv. The product uᵀJ is linear in u, so differentiating it by u transposes it."""
    with _tape() as inner:
        sources, output = function.recorded(x, inner)
        flat = flat_output(function, output)
    u = tf.ones_like(flat)
    with _tape() as outer:
        outer.watch(u)
        row = function.layout.join_gradients(inner.gradient(flat, sources, u))
    return lambda v: tf.convert_to_tensor(outer.gradient(row, u, v, unconnected_gradients="zero"))


def hessian_rows(function: Function, x: tf.Tensor) -> Product:
    """v ↦ vᵀH."""
    with _tape() as outer:
        with _tape(persistent=False) as inner:
            sources, output = function.recorded(x, outer, inner)
            output = tf.convert_to_tensor(output)
        flat = function.gradient(inner, output, sources)
    return lambda v: function.layout.join_gradients(outer.gradient(flat, sources, v), must_depend=False)


def curvature(function: Function, x: np.ndarray, v: np.ndarray) -> float:
    """vᵀHv."""
    dtype = function.layout.dtype
    return v @ np.asarray(hessian_rows(function, tf.constant(x.astype(dtype)))(tf.constant(v.astype(dtype))))


def flat_output(function: Function, output: Any) -> tf.Tensor:
    """All the numbers that f returned, in the flat vector's dtype."""
    dtype = function.layout.dtype
    parts = [
        tf.cast(tf.convert_to_tensor(part, dtype_hint=dtype), dtype) for part in keras.tree.flatten(output)
    ]
    parts = [part if part.shape.rank == 1 else tf.reshape(part, [-1]) for part in parts]
    return tf.concat(parts, 0) if len(parts) > 1 else parts[0]


def _tape(persistent: bool = True) -> tf.GradientTape:
    return tf.GradientTape(persistent, watch_accessed_variables=False)
