"""Traced functions that are recognized by their graph, so that reused work is never stale."""

import dataclasses
import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import tensorflow as tf

from keras_gd.arrays import Array

Value = TypeVar("Value")

_NOT_FOR_XLA = {"Assert", "CheckNumerics"}  # It would skip them silently.


class Recent(Generic[Value]):
    """The values of the keys that were used last."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._values: OrderedDict[Hashable, Value] = OrderedDict()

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


_graphs: Recent[Graph] = Recent(16)


def trace(
    function: Callable[..., Sequence[tf.Tensor]], specs: Sequence[tf.TensorSpec], for_xla: bool = False
) -> Traced:
    """Traces afresh, so what `function` closes over is read now. It must return a flat list of tensors."""
    traceable = tf.function(lambda *inputs: function(*inputs), autograph=False, jit_compile=for_xla or None)
    concrete = traceable.get_concrete_function(*specs)
    definition = concrete.graph.as_graph_def(add_shapes=True)

    def described() -> Graph:
        nodes = list(_nodes(definition))
        shapes = (
            output.shape for operation in concrete.graph.get_operations() for output in operation.outputs
        )
        numbers = sum(shape.num_elements() or 0 for shape in shapes)
        return Graph(kept, frozenset(node.op for node in nodes), len(nodes), numbers)

    captures, kept = tuple(concrete.captured_inputs), concrete.inference_fn
    # A graph that is kept must not keep the user's data. Reading `captures` drops a cached list of them.
    concrete.graph.function_captures.clear()
    _ = concrete.graph.captures
    return Traced(_graphs.get((_fingerprint(definition), for_xla), described), captures)


def _nodes(definition: Any) -> Iterator[Any]:
    yield from definition.node
    for function in definition.library.function:
        yield from function.node_def


def _fingerprint(definition: Any) -> str:
    """A digest that leaves out the serial numbers that TensorFlow gives to inner functions and inputs."""
    functions = {function.signature.name: function for function in definition.library.function}

    def digest(nodes: Any, header: bytes = b"") -> str:
        total = hashlib.sha256(header)
        inputs = {node.name: f"input {n}" for n, node in enumerate(nodes) if node.op == "Placeholder"}
        for node in nodes:
            node.name, node.input[:] = (
                inputs.get(node.name, node.name),
                [inputs.get(x, x) for x in node.input],
            )
            for label in "_gradient_op_type", "_user_specified_name":
                node.attr.pop(label, None)
            for attribute in node.attr.values():
                for callee in (attribute.func, *attribute.list.func):
                    if callee.name in functions:
                        callee.name = inner(callee.name)
            total.update(node.SerializeToString(deterministic=True))
        return total.hexdigest()

    digests: dict[str, str] = {}

    def inner(name: str) -> str:
        if name not in digests:
            function = functions[name]
            inputs, outputs = function.signature.input_arg, function.signature.output_arg
            header = [arg.name for arg in inputs], [function.ret[arg.name] for arg in outputs]
            digests[name] = digest(function.node_def, repr(header).encode())
        return digests[name]

    return digest(definition.node)
