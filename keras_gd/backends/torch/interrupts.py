"""Holds Ctrl-C back during an update, also under `torch.compile`."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from keras_gd.support.interrupts import uninterrupted


@contextlib.contextmanager
def held() -> Iterator[None]:
    """If the block does not fit one graph, `torch.compile` runs this generator and its caller eagerly."""
    if torch.compiler.is_compiling():
        torch._dynamo.comptime.comptime(_wrap_graph)
        yield
    else:
        with uninterrupted():
            yield


def _wrap_graph(context: Any) -> None:
    """A compiled graph is Python that calls kernel after kernel, and cannot itself set a signal handler."""
    graph = context._i_will_not_complain_if_bc_breaks_InstructionTranslator().output
    compiler = graph.compiler_fn
    graph.compiler_fn = lambda *arguments, **options: uninterrupted()(compiler(*arguments, **options))
