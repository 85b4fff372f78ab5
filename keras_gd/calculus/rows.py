"""A whole matrix from its products with unit vectors, by the means that its number of rows repays."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_gd.calculus import tapes
from keras_gd.problem import Function, graphs
from keras_gd.problem.problem import quiet_tensorflow

# Up to so many rows, eager products cost less than tracing one, and traced ones less than vectorizing.
EAGER_ROWS, TRACED_ROWS = 16, 200
BLOCK = 128  # Rows at a time: enough for matrix products to pay, and few enough to stay in the cache.
LARGEST_TENSOR = 2**23  # Numbers in an intermediate result, beyond which the block shrinks.

_compiled: graphs.Recent[tuple[Any, Any]] = graphs.Recent(4)


def matrix(function: Function, record: tapes.Recorder, x: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    point, result = tf.constant(x), np.empty(shape, x.dtype)
    recording = functools.cache(lambda: record(function, point))
    if len(result) > EAGER_ROWS:
        # Not every operation can be traced or vectorized. A fault of f's own comes up again below.
        with contextlib.suppress(Exception), quiet_tensorflow():
            tf.get_logger().setLevel("CRITICAL")  # The vectorizer logs its errors. The context undoes this.
            traced = _reused(function, record, point, len(result))
            if traced is None:
                product = recording()
                traced = _traced(lambda _: product, point, len(result))
            return _filled(result, functools.partial(traced, point), tuple(traced.inputs[1].shape[:-1]))
    return _filled(result, recording(), ())


def _filled(result: np.ndarray, product: tapes.Product, block: tuple[int, ...]) -> np.ndarray:
    count, height = len(result), block[0] if block else 1
    for first in range(0, count, height):
        units = np.eye(height, count, first, result.dtype).reshape(*block, count)
        rows = np.asarray(product(tf.constant(units))).reshape(height, -1)
        result[first : first + height] = rows[: count - first]
    return result


def _reused(function: Function, record: tapes.Recorder, x: tf.Tensor, count: int) -> Any:
    """For a `tf.function`, a trace that takes any x. It serves while f's graph and captures last."""
    if not isinstance(function.f, tf.types.experimental.PolymorphicFunction):
        return None
    forward = graphs.trace(
        lambda x: [tapes.flat_output(function, function.recorded(x)[1])], [tf.TensorSpec.from_tensor(x)]
    )
    # The trace calls f for each block, which must then be the same function each time.
    if forward.graph.is_random or any("PyFunc" in name for name in forward.graph.operations):
        return None
    held = function.f, *forward.captures  # Kept with the trace, so that their ids stay theirs.
    key = _callee_and_constants(forward.graph.function), function.layout.leaves, record, *map(id, held)
    return _compiled.get(key, lambda: (_traced(functools.partial(record, function), x, count), held))[0]


def _callee_and_constants(function: Any) -> tuple[Any, ...]:
    """What tells apart graphs that only call f: which of f's own traces they call, and with which `args`."""
    constants = (operation for operation in function.graph.get_operations() if operation.type == "Const")
    digests = (hashlib.sha256(c.get_attr("value").SerializeToString()).digest() for c in constants)
    return *(callee.name for callee in function.children), *digests


def _traced(product_at: Callable[[tf.Tensor], tapes.Product], x: tf.Tensor, count: int) -> Any:
    """A graph of x and either one vector or a block of them."""

    def trace(*block: int) -> Any:
        def products(x: tf.Tensor, vectors: tf.Tensor) -> tf.Tensor:
            return tf.vectorized_map(product_at(x), vectors, warn=False) if block else product_at(x)(vectors)

        specs = tf.TensorSpec.from_tensor(x), tf.TensorSpec([*block, count], x.dtype)
        return tf.function(products, autograph=False).get_concrete_function(*specs)

    if count <= TRACED_ROWS:
        return trace()
    traced = trace(BLOCK)
    block = BLOCK * LARGEST_TENSOR // _largest_tensor(traced.inference_fn)[0]
    return traced if block >= BLOCK else trace(block) if block > 1 else trace()


def _largest_tensor(function: Any, outputs: Iterable[int] | None = None) -> tuple[int, list[int]]:
    """The largest tensor that these outputs need, and which inputs they need. The gradient of a
    `tf.function` has outputs for all that it captured, which are never computed."""
    graph, callees = function.graph, {callee.name: callee for callee in function.children}
    chosen = graph.outputs if outputs is None else [graph.outputs[index] for index in outputs]
    needed, largest = {tensor.name for tensor in chosen}, 1
    for operation in reversed(graph.get_operations()):
        used = [index for index, output in enumerate(operation.outputs) if output.name in needed]
        if not used:
            continue
        inputs: Iterable[int] = range(len(operation.inputs))
        if operation.type.endswith("PartitionedCall"):
            size, inputs = _largest_tensor(callees[operation.get_attr("f").name.encode()], used)
        else:  # A branch or a loop counts whole.
            names = [attribute.func.name.encode() for attribute in operation.node_def.attr.values()]
            size = max((_largest_tensor(callees[name])[0] for name in names if name in callees), default=1)
        largest = max(largest, size, *(operation.outputs[index].shape.num_elements() or 1 for index in used))
        needed.update(operation.inputs[index].name for index in inputs)
    return largest, [index for index, tensor in enumerate(graph.inputs) if tensor.name in needed]
