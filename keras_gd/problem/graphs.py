"""Traced functions that are recognized by their graph, so that reused work is never stale.

TensorFlow never frees what it has optimized or compiled. So data is passed into a graph and is no part of it,
and one graph serves all calls that differ only in their data.
"""

import contextlib
import dataclasses
import logging
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_gd.problem import fingerprint
from keras_gd.support.arrays import Array

_NOT_FOR_XLA = {"Assert", "CheckNumerics"}  # It would skip them silently.


class Recent[Value]:
    """The values of the keys that were used last."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._values: OrderedDict[Hashable, Value] = OrderedDict()

    def find(self, key: Hashable) -> Value | None:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._lock:
            value = self._values[key] = self._values.pop(key) if key in self._values else make()
            if len(self._values) > self._size:
                self._values.popitem(last=False)
            return value


@dataclasses.dataclass(eq=False)
class Graph:
    """A computation without the tensors and variables that it captured. Equal graphs are one object."""

    function: Any
    operations: frozenset[str]
    nodes: int
    numbers: int  # In all its intermediate results: a measure of the time and the memory of a call.

    @property
    def suits_xla(self) -> bool:
        return not self.operations & _NOT_FOR_XLA

    @property
    def calls_python(self) -> bool:
        return any("PyFunc" in name for name in self.operations)

    @property
    def assigns(self) -> bool:
        return "AssignVariableOp" in self.operations

    @property
    def is_random(self) -> bool:
        return any("Random" in name or name in ("Multinomial", "TruncatedNormal") for name in self.operations)


@dataclasses.dataclass(frozen=True, eq=False)
class Traced:
    """A graph with what it captured. It takes NumPy values, or tensors inside another trace."""

    graph: Graph
    captures: tuple[tf.Tensor, ...]

    def __call__(self, *inputs: Array) -> list[Array]:
        if not tf.executing_eagerly():
            return self.graph.function.call_flat(*inputs, *self.captures)
        outputs = self.graph.function.call_flat(*map(tf.constant, inputs), *self.captures)
        return [np.asarray(output)[()] for output in outputs]


class Recording(NamedTuple):
    """A computation halfway: users' code has run, and what remains follows from its graph and `key`."""

    key: Hashable
    finish: Callable[[], Sequence[tf.Tensor]]


class _Known(Exception):
    """Ends a trace whose remainder was made before."""

    def __init__(self, traced: Traced) -> None:
        self.traced = traced


_graphs: Recent[Graph] = Recent(16)
_remainders: Recent[Graph] = Recent(16)
_descriptions: weakref.WeakKeyDictionary[Any, Graph] = weakref.WeakKeyDictionary()


def trace(
    function: Callable[..., Sequence[tf.Tensor] | Recording],
    specs: Sequence[tf.TensorSpec],
    for_xla: bool = False,
) -> Traced:
    """Traces afresh, so what `function` closes over is read now. It must give a flat list of tensors."""
    halfway: Hashable = None

    def traceable(*inputs: tf.Tensor) -> Sequence[tf.Tensor]:
        nonlocal halfway
        outputs, graph = function(*inputs), tf.compat.v1.get_default_graph()
        _lift_data(graph)
        if not isinstance(outputs, Recording):
            return outputs
        key, captures = (fingerprint.exact(graph), outputs.key, for_xla), tuple(graph.external_captures)
        if (known := _remainders.find(key)) and not graph.deferred_external_captures:
            raise _Known(Traced(known, captures))
        finished = outputs.finish()
        halfway = key if len(graph.external_captures) == len(captures) else None
        return finished

    try:
        with _quietly():
            concrete = tf.function(
                traceable, autograph=False, jit_compile=for_xla or None
            ).get_concrete_function(*specs)
    except _Known as known:
        return known.traced
    captures = tuple(concrete.captured_inputs)
    graph = _graphs.get((fingerprint.general(concrete.graph), for_xla), lambda: _kept(concrete))
    return Traced(graph if halfway is None else _remainders.get(halfway, lambda: graph), captures)


def variables_so_far() -> list[tf.Variable]:
    """Those that the running trace has used."""
    return list(tf.compat.v1.get_default_graph()._watched_variables)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """AutoGraph and the vectorizer log what they cannot do, which is no fault: f then runs another way."""
    logger = tf.get_logger()
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _lift_data(graph: Any) -> None:
    """Makes an input of each constant that holds data, as TensorFlow does for a captured tensor."""
    inputs = {tensor.name for tensor in graph.internal_captures}
    for operation in graph.get_operations():
        if operation.type == "Const" and (constant := operation.outputs[0]).name not in inputs:
            value = tf.get_static_value(constant)
            if fingerprint.is_data(value):
                with tf.init_scope():
                    graph.add_capture(tf.constant(value), constant)


def described(concrete: Any) -> Graph:
    if concrete not in _descriptions:
        function, operations = concrete.inference_fn, concrete.graph.get_operations()
        nodes = list(_nodes(function))
        numbers = sum(x.shape.num_elements() or 0 for operation in operations for x in operation.outputs)
        _descriptions[concrete] = Graph(function, frozenset(node.op for node in nodes), len(nodes), numbers)
    return _descriptions[concrete]


def _kept(concrete: Any) -> Graph:
    graph, kept = concrete.graph, described(concrete)
    # A graph that is kept must not keep the user's data. Reading `captures` drops a cached list of them.
    for captured in graph.internal_captures:
        if captured.op.type == "Const":
            captured.op._clear_attr("value")
    graph.function_captures.clear()
    _ = graph.captures
    return kept


def _nodes(function: Any) -> Iterator[Any]:
    yield from function.cached_definition.node_def
    for callee in function.children:
        yield from callee.cached_definition.node_def
