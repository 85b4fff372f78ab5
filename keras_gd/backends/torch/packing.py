"""Runs an elementwise change in blocks of a good size. Each operation on a small tensor costs a call, and
each on a large one a pass over fresh memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors

from keras_gd.backends.base import LARGE
from keras_gd.support.arrays import Array

Tensors = Sequence[Array]  # Of one shape. For a change: a variable's cells, then its gradient.


def run(change: Callable[..., Any], variables: Sequence[Tensors]) -> list[Any]:
    sums = []
    for block in _blocks(variables):
        *columns, gradients = zip(*block, strict=True)
        new, own_sums = change(tuple(map(_flatten_dense_tensors, columns)), _flatten_dense_tensors(gradients))
        for column, values in zip(columns, new, strict=True):
            torch._foreach_copy_(column, _unflatten_dense_tensors(values, column))
        sums.append(own_sums)
    return sums


def cut(tensors: Tensors) -> Iterator[Tensors]:
    """Views that fit a CPU's cache. Other devices take a tensor whole."""
    first = tensors[0]
    rows = max(1, len(first) * LARGE // first.numel()) if first.is_cpu else len(first)
    return zip(*(x.split(rows) for x in tensors), strict=True)


def _blocks(variables: Sequence[Tensors]) -> Iterator[list[Tensors]]:
    small: list[Tensors] = []
    size = 0
    for tensors in variables:
        if tensors[0].numel() > LARGE:
            yield from ([piece] for piece in cut(tensors))
            continue
        if small and (size > LARGE or tensors[0].device != small[0][0].device):
            yield small
            small, size = [], 0
        small.append(tensors)
        size += tensors[0].numel()
    if small:
        yield small
