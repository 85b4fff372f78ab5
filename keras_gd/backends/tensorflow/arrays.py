"""TensorFlow's array functions under the names that pure rules use."""

import functools

import tensorflow as tf

from keras_gd.support.arrays import Array, Arrays


class TensorFlowArrays(Arrays):
    def __init__(self) -> None:
        self.abs = tf.abs
        self.expm1 = tf.math.expm1
        self.isfinite = tf.math.is_finite
        self.concatenate = functools.partial(tf.concat, axis=0)
        self.mean = tf.reduce_mean
        self.stack = tf.stack
        self.sqrt = tf.sqrt
        self.sum = tf.reduce_sum
        self.zeros_like = tf.zeros_like

    def unstack(self, x: Array) -> list[Array]:
        return tf.unstack(x)

    def where(self, condition: Array, yes: Array, no: Array) -> Array:
        dtype = next((x.dtype for x in (yes, no) if tf.is_tensor(x)), None)
        return tf.where(condition, tf.convert_to_tensor(yes, dtype), tf.convert_to_tensor(no, dtype))

    def maximum(self, a: Array, b: Array) -> Array:
        return tf.maximum(a, b)

    def cast(self, x: Array, dtype: str) -> Array:
        return x if x.dtype.name == dtype else tf.cast(x, dtype)

    def dtype(self, x: Array) -> str:
        return x.dtype.name

    def scale(self, factor: Array, x: Array) -> Array:
        return self.cast(factor, x.dtype.name) * x

    def inner(self, a: Array, b: Array) -> Array:
        return tf.math.real(tf.math.conj(a) * b) if a.dtype.is_complex else a * b

    def clip(self, x: Array, limit: float) -> Array:
        if x.dtype.is_complex:
            return tf.complex(self.clip(tf.math.real(x), limit), self.clip(tf.math.imag(x), limit))
        # XLA's min and max may turn NaN into the limit, which would hide a blow-up.
        return self.where(x > limit, limit, self.where(x < -limit, -limit, x))
