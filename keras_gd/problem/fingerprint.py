"""Digests of a TensorFlow graph, which leave out its data."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

LONGEST_SETTING = 16  # Up to so many integers may be a shape or a list of axes.


def is_data(constant: Any) -> bool:
    """Not so for the likes of 2 and 0.5: a compiler makes a product of `x**2` only if it sees the 2."""
    value = np.asarray(constant)
    if value.dtype.kind in "iu":
        return value.size > LONGEST_SETTING
    return value.dtype.kind in "fc" and (
        value.size > 1 or not np.all((abs(value) <= 4) & (2 * value.real % 1 == 0))
    )


def exact(graph: Any) -> str:
    """Equal only if inner functions and custom gradients are the very same, and so the gradient is too."""
    return _digest(_definition(graph).node, lambda name: name, keeps_gradients=True)


def general(graph: Any) -> str:
    """Equal for graphs that compute the same, whatever serial numbers their inner functions have."""
    definition = _definition(graph)
    functions = {function.signature.name: function for function in definition.library.function}
    digests: dict[str, str] = {}

    def callee(name: str) -> str:
        if name in functions and name not in digests:
            function = functions[name]
            inputs, outputs = function.signature.input_arg, function.signature.output_arg
            header = [arg.name for arg in inputs], [function.ret[arg.name] for arg in outputs]
            digests[name] = _digest(function.node_def, callee, header=repr(header))
        return digests.get(name, name)

    return _digest(definition.node, callee)


def _definition(graph: Any) -> Any:
    """Each captured input is named by its place, and holds no data."""
    definition = graph.as_graph_def(add_shapes=True)
    names = {tensor.op.name: f"input {place}" for place, tensor in enumerate(graph.internal_captures)}
    for node in definition.node:
        if node.name in names and node.op == "Const" and is_data(tf.make_ndarray(node.attr["value"].tensor)):
            del node.attr["value"]
        node.name, node.input[:] = names.get(node.name, node.name), [names.get(x, x) for x in node.input]
    return definition


def _digest(nodes: Any, callee: Callable[[str], str], header: str = "", keeps_gradients: bool = False) -> str:
    total = hashlib.sha256(header.encode())
    for node in nodes:
        node.attr.pop("_user_specified_name", None)
        if not keeps_gradients or node.op.endswith("PartitionedCall"):  # A call's gradient is its callee's.
            node.attr.pop("_gradient_op_type", None)
        for attribute in node.attr.values():
            for function in (attribute.func, *attribute.list.func):
                if function.name:
                    function.name = callee(function.name)
        total.update(node.SerializeToString(deterministic=True))
    return total.hexdigest()
