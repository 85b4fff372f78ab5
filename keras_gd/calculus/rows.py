"""A whole matrix from its products with unit vectors, by the means that its number of rows repays."""

import contextlib
import dataclasses
import functools
import math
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
BLOCK = 512  # The most rows at a time. More would gain little, and take fresh memory.
LARGEST_TENSOR = 2**23  # Numbers in an intermediate result, beyond which the block shrinks.


class _Products(NamedTuple):
    """A graph that gives `height` rows, from x and the number of the first."""

    traced: graphs.Traced
    height: int


@dataclasses.dataclass
class _Past:
    """What is kept between calls on one `tf.function`."""

    calls: int = 0
    # By whether they are vectorized. None if there can be no such trace.
    products: dict[bool, _Products | None] = dataclasses.field(default_factory=dict)


def matrix(function: Function, record: tapes.Recorder, x: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    result, count = np.empty(shape, x.dtype), shape[0]
    past = function.kept.setdefault((record, count), _Past())
    past.calls += 1
    recording = functools.cache(lambda: record(function, tf.constant(x)))
    vectorizes = count > TRACED_ROWS or past.calls >= HABIT
    # Not every operation can be traced or vectorized. A fault of f's own comes up again below.
    with contextlib.suppress(Exception):
        if function.is_frozen and (vectorizes or count > EAGER_ROWS) and vectorizes not in past.products:
            past.products[vectorizes] = None
            past.products[vectorizes] = _reusable(function, record, vectorizes, x, count)
        products = past.products.get(vectorizes)
        if products is None and count > EAGER_ROWS:
            product = recording()
            products = _traced(lambda _: product, None, x, count, count > TRACED_ROWS)
        if products is not None:
            return _filled(result, lambda first: products.traced(x, np.int32(first))[0], products.height)

    def row(product: tapes.Product, index: int) -> Array:
        return product(tf.constant(np.eye(1, count, index, x.dtype)[0]))

    try:
        return _filled(result, lambda index: row(recording(), index), 1)
    except tf.errors.UnknownError:  # What a `tf.py_function` recorded can be played back only once.
        return _filled(result, lambda index: row(record(function, tf.constant(x)), index), 1)


def _filled(result: np.ndarray, rows_from: Callable[[int], Array], height: int) -> np.ndarray:
    for first in range(0, len(result), height):
        rows = np.asarray(rows_from(first)).reshape(height, -1)
        result[first : first + height] = rows[: len(result) - first]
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
    def trace(height: int) -> _Products:
        def products(x: tf.Tensor, first: tf.Tensor) -> Any:
            product = product_at(x)

            def finish() -> list[tf.Tensor]:
                units = tf.one_hot(first + tf.range(height), count, dtype=x.dtype)
                return [tf.vectorized_map(product, units, warn=False) if height > 1 else product(units[0])]

            return finish() if key is None else graphs.Recording((key, count, height), finish)

        specs = [tf.TensorSpec(x.shape, x.dtype), tf.TensorSpec([], tf.int32)]
        return _Products(graphs.trace(products, specs), height)

    if not vectorizes:
        return trace(1)
    whole = trace(math.ceil(count / math.ceil(count / BLOCK)))
    height = whole.height * LARGEST_TENSOR // _largest_tensor(whole.traced.graph.function)[0]
    return whole if height >= whole.height else trace(max(height, 1))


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
