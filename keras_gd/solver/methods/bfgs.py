"""BFGS with its whole matrix. Unlike L-BFGS, it also finds its way along kinks (Lewis and Overton, 2013)."""

import functools
import math
from typing import NamedTuple

import numpy as np

from keras_gd.solver.arrays import Vectors
from keras_gd.solver.methods import line_search
from keras_gd.solver.methods.base import Decision, Method, Origin, Point, Space
from keras_gd.solver.methods.descent import FIRST_STEP, reach
from keras_gd.support.arrays import Array

MOST_NUMBERS = 300  # In x. Beyond it, the matrix and the steps to learn it take too long.


class Memory(NamedTuple):
    search: line_search.Search
    inverse: Array  # Of the Hessian.


class BFGS(Method):
    """It serves the look ahead, and so runs only in NumPy."""

    def start(self, xp: Vectors, space: Space, point: Point, origin: Origin, units: Array = None) -> Memory:
        units = reach(xp, point.x, origin) if units is None else units
        diagonal = FIRST_STEP * units * units / xp.norm(units * space.free_gradient(xp, point))
        return aimed(xp, space, point, diagonal[..., None] * np.eye(point.x.shape[-1]))

    def propose(
        self, xp: Vectors, space: Space, point: Point, memory: Memory, updates: Array
    ) -> tuple[Array, Memory]:
        return memory.search.trial(xp, space, point), memory

    def judge(self, xp: Vectors, space: Space, point: Point, trial: Point, memory: Memory) -> Decision:
        accepted, failed, search = line_search.judge(
            xp, space, point, trial, trial.x - point.x, memory.search
        )
        search = search._replace(short_f=math.inf)  # A step must be free to pass a kink, or it jams in it.
        learn = functools.partial(_learn, xp, space)
        return Decision(
            accepted, failed, xp.when(accepted, learn, Memory(search, memory.inverse), point, trial)
        )


def _learn(xp: Vectors, space: Space, memory: Memory, point: Point, trial: Point) -> Memory:
    step, change = trial.x - point.x, space.change_of_gradient(xp, point, trial)
    curvature, image = xp.dot(step, change), xp.times(memory.inverse, change, step.shape[-1])
    weight = xp.where(curvature > 0, 1 / curvature, 0.0)
    partner = weight * ((1 + weight * xp.dot(change, image)) / 2 * step - image)
    half = step[..., :, None] * partner[..., None, :]
    return aimed(xp, space, trial, memory.inverse + half + half.swapaxes(-1, -2))


def aimed(xp: Vectors, space: Space, point: Point, inverse: Array) -> Memory:
    direction = -xp.times(inverse, space.free_gradient(xp, point), point.x.shape[-1])
    return Memory(line_search.along(xp, space, point, direction), inverse)
