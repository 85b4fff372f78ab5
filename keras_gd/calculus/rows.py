"""A whole matrix from its products with unit vectors, by the means that its number of rows repays."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_gd.calculus import tapes
from keras_gd.problem import Function, graphs
from keras_gd.support.arrays import Array

# Up to so many rows, eager products cost less than tracing one, and traced ones less than vectorizing.
EAGER_ROWS, TRACED_ROWS = 16, 200
HABIT = 3  # From this call on, a `tf.function` is taken to come again, which repays vectorizing any size.
BLOCK = 128  # Rows at a time: enough for matrix products to pay, and few enough to stay in the cache.
LARGEST_TENSOR = 2**23  # Numbers in an intermediate result, beyond which the block shrinks.


class _Products(NamedTuple):
    """A graph of x and of either one vector or a block of them."""

    traced: graphs.Traced
    block: tuple[int, ...]


def matrix(function: Function, record: tapes.Recorder, x: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    result, kept = np.empty(shape, x.dtype), function.kept
    recording = functools.cache(lambda: record(function, tf.constant(x)))
    calls = kept[record, "calls"] = kept.get((record, "calls"), 0) + 1
    if len(result) > EAGER_ROWS or calls >= HABIT:
        key = record, len(result) > TRACED_ROWS or calls >= HABIT
        # Not every operation can be traced or vectorized. A fault of f's own comes up again below.
        with contextlib.suppress(Exception):
            if function.is_frozen and key not in kept:
                kept[key] = None
                kept[key] = _reusable(function, *key, x, len(result))
            products = kept.get(key)
            if products is None and len(result) > EAGER_ROWS:
                product = recording()
                products = _traced(lambda _: product, None, x, len(result), len(result) > TRACED_ROWS)
            if products is not None:
                return _filled(result, lambda units: products.traced(x, units)[0], products.block)
    return _filled(result, lambda unit: recording()(tf.constant(unit)), ())


def _filled(result: np.ndarray, product: Callable[[np.ndarray], Array], block: tuple[int, ...]) -> np.ndarray:
    count, height = len(result), block[0] if block else 1
    for first in range(0, count, height):
        rows = np.asarray(product(np.eye(height, count, first, result.dtype).reshape(*block, count)))
        result[first : first + height] = rows.reshape(height, -1)[: count - first]
    return result


def _reusable(
    function: Function, record: tapes.Recorder, vectorizes: bool, x: np.ndarray, count: int
) -> _Products | None:
    """A trace for any x. It calls f for each block, so f must be the same function each time."""
    key = record, function.layout.leaves
    products = _traced(functools.partial(record, function), key, x, count, vectorizes)
    return None if products.traced.graph.is_random or products.traced.graph.calls_python else products


def _traced(
    product_at: Callable[[tf.Tensor], tapes.Product],
    key: Hashable,
    x: np.ndarray,
    count: int,
    vectorizes: bool,
) -> _Products:
    def trace(*block: int) -> _Products:
        def products(x: tf.Tensor, vectors: tf.Tensor) -> Any:
            product = product_at(x)

            def finish() -> list[tf.Tensor]:
                return [tf.vectorized_map(product, vectors, warn=False) if block else product(vectors)]

            return finish() if key is None else graphs.Recording(key, finish)

        specs = [tf.TensorSpec(shape, x.dtype) for shape in (x.shape, (*block, count))]
        return _Products(graphs.trace(products, specs), block)

    if not vectorizes:
        return trace()
    height = min(BLOCK, count)
    whole = trace(height)
    block = height * LARGEST_TENSOR // _largest_tensor(whole.traced.graph.function)[0]
    return whole if block >= height else trace(block) if block > 1 else trace()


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
