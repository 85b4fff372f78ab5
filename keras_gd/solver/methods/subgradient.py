"""The subgradient method, with Polyak's step towards a target that adapts."""

import dataclasses
import functools
from typing import NamedTuple

from keras_gd.solver.arrays import Vectors
from keras_gd.solver.methods.base import Decision, Method, Origin, Point, Space
from keras_gd.support.arrays import Array

PATIENCE = 100  # Steps in which half the gap must be closed.


class Memory(NamedTuple):
    next_x: Array
    direction: Array
    best: Point
    level: Array  # The target is `level - gap`.
    gap: Array
    waited: Array
    first_f: Array


@dataclasses.dataclass(frozen=True)
class Subgradient(Method):
    """For a convex f with kinks. It finds its own step length, and answers with the best point seen.

    Each step goes to where f's linear model meets a target below the best value. The gap to the target
    doubles when half of it is closed, and shrinks when it proves out of reach.

    >>> from keras_gd import minimize
    >>> round(float(minimize(lambda x: abs(x - 1) + abs(x - 2) + abs(x - 7), 0, Subgradient()).x), 6)
    2.0
    """

    answers_with_best = True

    def start(self, xp: Vectors, space: Space, point: Point, origin: Origin) -> Memory:
        size = xp.norm(point.x)
        gap = 0.1 * xp.norm(space.free_gradient(xp, point)) * xp.where(size > 1, size, 1.0)
        return _from_best(xp, space, Memory(point.x, point.g, point, point.f, gap, 0.0, origin.f))

    def propose(
        self, xp: Vectors, space: Space, point: Point, memory: Memory, updates: Array
    ) -> tuple[Array, Memory]:
        return memory.next_x, memory

    def judge(self, xp: Vectors, space: Space, point: Point, trial: Point, memory: Memory) -> Decision:
        g = space.free_gradient(xp, trial)
        is_finite = xp.isfinite(trial.f) & xp.isfinite(xp.dot(g, g))
        best = xp.pick(is_finite & (trial.f < memory.best.f), trial, memory.best)
        is_near = best.f <= memory.level - memory.gap / 2
        # Dropping the part that undoes the last step ends the zigzag (Camerini, Fratta and Maffioli, 1975).
        overlap = xp.dot(g, memory.direction) / xp.dot(memory.direction, memory.direction)
        direction = g - xp.where(overlap < 0, overlap, 0.0) * memory.direction
        memory = memory._replace(
            best=best,
            level=xp.where(is_near, best.f, memory.level),
            gap=xp.where(is_near, 2 * memory.gap, memory.gap),
            waited=xp.where(is_near, 0.0, memory.waited + 1),
        )
        is_open = xp.dot(direction, direction) > space.eps * xp.dot(g, g)
        is_out_of_reach = xp.no(is_finite & is_open) | (memory.waited >= PATIENCE)
        memory = _aimed(xp, space, memory, trial, direction)
        memory = xp.when(is_out_of_reach, functools.partial(_lowered, xp, space), memory)
        least_gap = space.eps * abs(best.f) + space.eps**1.5 * (memory.first_f - best.f)
        stuck = (memory.gap <= least_gap) | (xp.largest(memory.next_x - best.x) == 0) & is_out_of_reach
        has_run_away = (xp.isfinite(trial.f) & (trial.f < -space.huge)) | space.is_pole(xp, point, trial)
        return Decision(is_finite | has_run_away, stuck, memory)


def _aimed(xp: Vectors, space: Space, memory: Memory, point: Point, direction: Array) -> Memory:
    square = xp.dot(direction, direction)
    length = xp.where(square > 0, (point.f - memory.level + memory.gap) / square, 0.0)
    return memory._replace(next_x=space.nearest(xp, point.x - length * direction), direction=direction)


def _lowered(xp: Vectors, space: Space, memory: Memory) -> Memory:
    return _from_best(xp, space, memory._replace(level=memory.best.f, gap=memory.gap / 4, waited=0.0))


def _from_best(xp: Vectors, space: Space, memory: Memory) -> Memory:
    return _aimed(xp, space, memory, memory.best, space.free_gradient(xp, memory.best))
