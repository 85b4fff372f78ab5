"""What pure rules need beyond Python's operators, so that one text runs on any array library."""

from typing import Any

import numpy as np

type Array = Any  # An array or a scalar of NumPy, TensorFlow, JAX or PyTorch.
type Variable = Any  # A `keras.Variable` or a `tf.Variable`.


class Arrays:
    """Array functions of a library with NumPy's interface. Subclasses adapt the other libraries."""

    def __init__(self, library: Any) -> None:
        self.library = library
        self.abs = library.abs
        self.expm1 = library.expm1
        self.isfinite = library.isfinite
        self.concatenate = library.concatenate
        self.mean = library.mean
        self.stack = library.stack
        self.sqrt = library.sqrt
        self.sum = library.sum
        self.zeros_like = library.zeros_like

    def unstack(self, x: Array) -> list[Array]:
        return list(x)

    def where(self, condition: Array, yes: Array, no: Array) -> Array:
        return self.library.where(condition, yes, no)

    def maximum(self, a: Array, b: Array) -> Array:
        return self.library.maximum(a, b)

    def cast(self, x: Array, dtype: str) -> Array:
        return self.library.asarray(x, dtype=dtype)

    def rounded(self, x: Array, dtype: str) -> Array:
        """A cast to half precision that must round. XLA may skip a cast there and straight back."""
        return self.where(x == 0, 0.0, self.cast(x, dtype))

    def dtype(self, x: Array) -> str:
        return self.library.result_type(x).type.__name__  # `name` takes ten times as long.

    def is_dear_to_share(self, x: Array) -> bool:
        """Whether a result like x costs less to compute twice than to keep in fresh memory for two uses."""
        return False

    def scale(self, factor: Array, x: Array) -> Array:
        """A real factor times an array that may be complex."""
        return factor * x

    def inner(self, a: Array, b: Array) -> Array:
        """Re(conj(a)·b) for each element, so `inner(g, g)` is |g|²."""
        return (a.conj() * b).real

    def clip(self, x: Array, limit: float) -> Array:
        """Clips to ±limit; the two parts of a complex number separately."""
        if self.dtype(x).startswith("complex"):
            return self.clip(x.real, limit) + 1j * self.clip(x.imag, limit)
        return self.library.clip(x, -limit, limit)


NUMPY = Arrays(np)


def working_dtype(dtype: str) -> str:
    """The dtype of the state and arithmetic for a variable of `dtype`."""
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def real_dtype(dtype: str) -> str:
    return {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)
