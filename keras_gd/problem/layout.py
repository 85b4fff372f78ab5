"""How a number, an array, variables or a structure of them lie in one flat real vector."""

import dataclasses
import functools
import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_gd.support import arguments
from keras_gd.support.arrays import Array, Variable, real_dtype, working_dtype
from keras_gd.support.names import distinct, variable_name

NUMPY_ADVICE = 'For an f in NumPy, pass gradient="central" (in `calculus`, method="central").'
_REQUIREMENT = "a number, a list of numbers, an array, a tensor, variables, or a structure of them"
_OF_WIDTH = {"float32": ("float32", "complex64"), "float64": ("float64", "complex128")}


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array. A complex one takes twice the room: its real parts, then its imaginary parts."""

    name: str
    shape: tuple[int, ...]
    dtype: str

    @functools.cached_property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    @property
    def size(self) -> int:
        return math.prod(self.shape) * (2 if self.is_complex else 1)


class Layout:
    """Converts between a structure's leaves and the flat vector, in NumPy and in TensorFlow."""

    def __init__(self, structure: Any, leaves: Sequence[Leaf]) -> None:
        self.structure, self.leaves = structure, tuple(leaves)
        ends = list(itertools.accumulate(leaf.size for leaf in leaves))
        self.slices = [slice(end - leaf.size, end) for leaf, end in zip(leaves, ends, strict=True)]
        self.size, self.is_one_array = ends[-1], structure == 0
        self.dtypes = {real_dtype(leaf.dtype) for leaf in leaves}
        self.dtype = "float64" if "float64" in self.dtypes else "float32"  # Of the flat vector.
        self._is_flat = [(leaf.shape, leaf.dtype) for leaf in leaves] == [((self.size,), self.dtype)]

    @property
    def has_order(self) -> bool:
        """Whether a user can tell the order of the numbers. Few would guess that a dict's keys are sorted."""
        return not _holds_dict(self.structure)

    def with_width(self, dtype: str) -> Layout:
        """The same arrays in single or double precision."""
        leaves = [dataclasses.replace(leaf, dtype=_OF_WIDTH[dtype][leaf.is_complex]) for leaf in self.leaves]
        return Layout(self.structure, leaves)

    def suits(self, arrays: Sequence[np.ndarray]) -> bool:
        """Whether they have the leaves' shapes, but for axes of length 1."""
        wanted = [tuple(length for length in leaf.shape if length != 1) for leaf in self.leaves]
        return [np.squeeze(array).shape for array in arrays] == wanted

    def pack(self, leaves: Sequence[Any]) -> Any:
        return leaves[0] if self.is_one_array else keras.tree.pack_sequence_as(self.structure, list(leaves))

    def join(self, arrays: Sequence[Array]) -> np.ndarray:
        parts = []
        for leaf, array in zip(self.leaves, map(np.ravel, arrays), strict=True):
            parts += [array.real, array.imag] if leaf.is_complex else [array]
        return np.concatenate(parts, dtype=self.dtype, casting="unsafe")

    def split(self, flat: np.ndarray) -> list[np.ndarray]:
        """New arrays. Axes of `flat` before the last lead each of them."""
        if self._is_flat:
            return [flat.astype(self.dtype)]
        arrays = []
        for leaf, place in zip(self.leaves, self.slices, strict=True):
            part = flat[..., place]
            if leaf.is_complex:
                part = part[..., : leaf.size // 2] + 1j * part[..., leaf.size // 2 :]
            arrays.append(part.astype(leaf.dtype).reshape(flat.shape[:-1] + leaf.shape)[()])
        return arrays

    def structured(self, flat: np.ndarray) -> Any:
        """NumPy values in the structure that the user gave."""
        return self.pack(self.split(flat))

    def join_tensors(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        parts = []
        for leaf, tensor in zip(self.leaves, tensors, strict=True):
            tensor = _shaped(tf.convert_to_tensor(tensor), (math.prod(leaf.shape),))
            parts += [tf.math.real(tensor), tf.math.imag(tensor)] if leaf.is_complex else [tensor]
        parts = [tf.cast(part, self.dtype) for part in parts]
        return tf.concat(parts, 0) if len(parts) > 1 else parts[0]

    def join_gradients(self, gradients: Sequence[Any], must_depend: bool = True) -> tf.Tensor:
        """What a tape gave for each leaf, where None is 0."""
        if must_depend and all(gradient is None for gradient in gradients):
            raise ValueError(
                "f has no gradient: its result does not depend on x, or does so only outside TensorFlow or "
                f"through steps such as rounding. Compute it from x. {NUMPY_ADVICE}"
            )
        pairs = zip(self.leaves, gradients, strict=True)
        return self.join_tensors([tf.zeros(leaf.shape, leaf.dtype) if g is None else g for leaf, g in pairs])

    def split_tensor(self, flat: tf.Tensor) -> list[tf.Tensor]:
        parts = tf.split(flat, [leaf.size for leaf in self.leaves]) if len(self.leaves) > 1 else [flat]
        tensors = []
        for leaf, part in zip(self.leaves, parts, strict=True):
            part = tf.cast(part, real_dtype(leaf.dtype))
            tensors.append(_shaped(tf.complex(*tf.split(part, 2)) if leaf.is_complex else part, leaf.shape))
        return tensors


def _holds_dict(node: Any) -> bool:
    if isinstance(node, dict):
        return len(node) > 1 or _holds_dict(list(node.values()))
    return isinstance(node, list | tuple) and any(map(_holds_dict, node))


def _shaped(tensor: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    return tensor if tensor.shape == shape else tf.reshape(tensor, shape)


def read(x: Any, name: str) -> tuple[Layout, list[np.ndarray], list[Variable]]:
    """The layout of a user's x, its values, and its variables if it is made of them."""
    structure = with_arrays(x, name)
    paths, leaves = zip(*keras.tree.flatten_with_path(structure) or [((), [])], strict=True)
    variables = [leaf for leaf in leaves if isinstance(leaf, keras.Variable | tf.Variable)]
    if variables:
        _check_variables(variables, len(leaves), name)
        names, values = distinct(map(variable_name, variables)), [np.asarray(v.numpy()) for v in variables]
    else:
        names = ["/".join(map(str, path)) or "x" for path in paths]
        values = [_as_floats(leaf, name) for leaf in leaves]
    if not any(value.size for value in values):
        raise ValueError(
            arguments.complaint(name, "at least one number (a model that is frozen or not built has none)", x)
        )
    for own_name, value in zip(names, values, strict=True):
        if not np.isfinite(value).all():
            raise ValueError(f"`{name}` must be finite. Replace the NaN or infinity in {own_name!r}: {value}")
    described = [Leaf(n, value.shape, value.dtype.name) for n, value in zip(names, values, strict=True)]
    return Layout(keras.tree.map_structure(lambda _: 0, structure), described), values, variables


def with_arrays(x: Any, name: str) -> Any:
    """The structure in plain containers, with an array for each regular list of numbers."""
    inner = functools.partial(with_arrays, name=name)
    if isinstance(x, Mapping):
        return {key: inner(value) for key, value in x.items()}
    if not isinstance(x, list | tuple | range):
        return x
    if hasattr(x, "_fields"):
        return type(x)(*map(inner, x))
    if _is_regular(x):
        return np.array(x)
    return (tuple if isinstance(x, tuple) else list)(map(inner, x))


def _is_regular(x: Sequence[Any]) -> bool:
    def are_numbers(items: Any) -> bool:
        if all(issubclass(kind, numbers.Number) for kind in set(map(type, items))):
            return True
        return all(type(item) in (list, tuple) and are_numbers(item) for item in items)

    try:
        return are_numbers(x) and np.shape(x) != ()
    except ValueError:  # Lists of several lengths are a structure.
        return False


def _as_floats(leaf: Any, name: str) -> np.ndarray:
    if tf.is_symbolic_tensor(leaf):
        raise ValueError(f"`{name}` has no value inside a `tf.function`. Make this call outside it.")
    if _is_foreign(leaf):
        raise _foreign_error(name, leaf)
    array = np.asarray(leaf.numpy() if tf.is_tensor(leaf) else leaf)
    if array.dtype.kind in "iu":
        return array.astype("float64")
    if array.dtype.name not in ("bfloat16", "float16", "float32", "float64", "complex64", "complex128"):
        hint = ", such as `model.trainable_variables`" * isinstance(leaf, keras.Layer)
        raise TypeError(arguments.complaint(name, _REQUIREMENT + hint, leaf))
    return array


def _is_foreign(leaf: Any) -> bool:
    return getattr(leaf, "requires_grad", False) is True


def _foreign_error(name: str, variable: Any) -> TypeError:
    return TypeError(
        f"`{name}` must hold TensorFlow's variables: `minimize` and `calculus` run on TensorFlow only. Set "
        "KERAS_BACKEND=tensorflow, or pass arrays and a `gradient` function. "
        f"Received a {type(variable).__name__}, with Keras on {keras.backend.backend()!r}."
    )


def _check_variables(variables: list[Variable], leaves: int, name: str) -> None:
    if len(variables) < leaves:
        raise TypeError(f"`{name}` must hold only variables or only values. Received a mix of both.")
    if len(set(map(id, variables))) < leaves:
        raise ValueError(f"`{name}` must list each variable once. Received a list with repeats.")
    for variable in variables:
        if isinstance(variable, keras.Variable) and keras.backend.backend() != "tensorflow":
            raise _foreign_error(name, variable)
        dtype = keras.backend.standardize_dtype(variable.dtype)
        if real_dtype(working_dtype(dtype)) not in _OF_WIDTH:
            raise ValueError(
                f"Variable {variable_name(variable)!r} must be a float or complex. Received: {dtype}"
            )
