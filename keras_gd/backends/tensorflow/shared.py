"""One traced function for all variables of a kind, so that tracing time does not grow with the rule."""

import functools
import uuid
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import tensorflow as tf


class Handle(NamedTuple):
    """Stands for a `tf.Variable` inside a shared function."""

    handle: tf.Tensor
    dtype: tf.DType


def new_handle(shape: tf.TensorShape, dtype: tf.DType) -> Handle:
    """Without a value yet. Not a `tf.Variable`, which only a function's first trace may create."""
    name = f"keras_gd_{uuid.uuid4()}"
    return Handle(tf.raw_ops.VarHandleOp(dtype=dtype, shape=shape, shared_name=name), dtype)


class _Leaf(NamedTuple):
    is_variable: bool
    dtype: tf.DType
    rank: int = 0  # Of a tensor.


def call(function: Callable[..., Any], fixed: Hashable, arguments: tuple[Any, ...], xla: bool) -> Any:
    """`function(fixed, *arguments)`, traced once for these dtypes and ranks. Arguments are nested tuples."""
    tensors: list[tf.Tensor] = []

    def describe(node: Any) -> Any:
        if isinstance(node, tf.Variable | Handle):
            tensors.append(node.handle)
            return _Leaf(True, node.dtype)
        if isinstance(node, tf.Tensor):
            tensors.append(node)
            return _Leaf(False, node.dtype, node.shape.rank)
        return None if node is None else (type(node), tuple(map(describe, node)))

    return _traced(function, fixed, describe(arguments), xla)(*tensors)


@functools.lru_cache(maxsize=256)
def _traced(function: Callable[..., Any], fixed: Hashable, layout: Any, xla: bool) -> Callable[..., Any]:
    def rebuild(node: Any, make: Callable[[_Leaf], Any]) -> Any:
        if node is None or isinstance(node, _Leaf):
            return node and make(node)
        kind, children = node
        children = [rebuild(child, make) for child in children]
        return kind(*children) if hasattr(kind, "_fields") else kind(children)

    def spec(leaf: _Leaf) -> tf.TensorSpec:
        return (
            tf.TensorSpec([], tf.resource)
            if leaf.is_variable
            else tf.TensorSpec([None] * leaf.rank, leaf.dtype)
        )

    def flat_function(*tensors: tf.Tensor) -> Any:
        rest = iter(tensors)
        return function(
            fixed,
            *rebuild(layout, lambda leaf: Handle(next(rest), leaf.dtype) if leaf.is_variable else next(rest)),
        )

    specs = [item for item in tf.nest.flatten(rebuild(layout, spec)) if item is not None]
    with tf.init_scope(), tf.device(None):
        return tf.function(flat_function, autograph=False, jit_compile=xla or None).get_concrete_function(
            *specs
        )
