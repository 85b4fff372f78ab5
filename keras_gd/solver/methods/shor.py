"""Shor's r-algorithm (1971). It needs no fall in f, so neither kinks nor f's rounding jam it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_gd.solver.arrays import Vectors
from keras_gd.solver.methods.base import Decision, Method, Origin, Point, Space
from keras_gd.support.arrays import Array

DILATION, GROWTH = 3, 1.2


class Memory(NamedTuple):
    axes: Array  # One in each row.
    gradient: Array  # Where the line began.
    direction: Array
    length: Array
    least_change: Array
    strides: Array = 0.0


@dataclasses.dataclass(frozen=True)
class Shor(Method):
    """It strides along a line until f rises, and shrinks its axes across the kink that it has passed.

    It serves the look ahead: in NumPy, and without bounds. `tell_axes` hears those of each stride.
    """

    tell_axes: Callable[[Array], None] | None = None

    def start(
        self,
        xp: Vectors,
        space: Space,
        point: Point,
        origin: Origin,
        units: Array = 1,
        least_change: Array = 0,
    ) -> Memory:
        """`units` are the first axes. The run ends once a stride changes f by less than `least_change`."""
        axes = (units * np.ones_like(point.x))[..., None] * np.eye(point.x.shape[-1])
        return _aimed(xp, Memory(axes, point.g, point.g, np.float64(1), least_change), point)

    def propose(
        self, xp: Vectors, space: Space, point: Point, memory: Memory, updates: Array
    ) -> tuple[Array, Memory]:
        if self.tell_axes:
            self.tell_axes(memory.length * memory.axes)
        return space.nearest(xp, point.x + memory.length * memory.direction), memory

    def judge(self, xp: Vectors, space: Space, point: Point, trial: Point, memory: Memory) -> Decision:
        is_finite = trial.is_finite(xp)
        has_passed = is_finite & (xp.dot(trial.g, memory.direction) >= 0)
        factor = xp.where(is_finite, xp.where(memory.strides >= 2, GROWTH, 1.0), 0.25)
        memory = memory._replace(length=factor * memory.length, strides=memory.strides + 1)
        memory = xp.when(has_passed, functools.partial(_dilated, xp), memory, trial)
        change = -memory.length * xp.dot(memory.gradient, memory.direction)
        goes_on = (change > memory.least_change) & (xp.largest(trial.x - point.x) > 0)
        return Decision(is_finite, xp.no(goes_on), memory)


def _dilated(xp: Vectors, memory: Memory, point: Point) -> Memory:
    size = point.x.shape[-1]
    normal = xp.times(memory.axes, point.g - memory.gradient, size)
    normal = np.nan_to_num(normal / xp.norm(normal))
    cut = (1 - 1 / DILATION) * xp.combined(normal, memory.axes, size)
    axes = memory.axes - normal[..., :, None] * cut[..., None, :]
    return _aimed(xp, memory._replace(axes=axes), point)


def _aimed(xp: Vectors, memory: Memory, point: Point) -> Memory:
    """Steepest descent, as measured along the axes."""
    size = point.x.shape[-1]
    slopes = xp.times(memory.axes, point.g, size)
    direction = np.nan_to_num(-xp.combined(slopes / xp.norm(slopes), memory.axes, size))
    return memory._replace(gradient=point.g, direction=direction, strides=0.0)
