"""Runs the loop from Python, for one start or many, until each has an ending."""

import enum
import math
from typing import Any, NamedTuple

import numpy as np

from keras_gd.solver import rules
from keras_gd.solver.loop import Loop, Run
from keras_gd.solver.methods.base import Origin, Point
from keras_gd.support.arrays import Array

RISE, HIGHS = 1e6, 10  # f has blown up after this many record highs, this many times its first change.


class Ending(enum.IntEnum):
    NONE = 0
    RULE = enum.auto()
    STUCK = enum.auto()
    BUDGET = enum.auto()
    INTERRUPTED = enum.auto()
    CALLBACK = enum.auto()
    ROSE = enum.auto()
    FELL = enum.auto()
    BAD_VALUE = enum.auto()
    BAD_GRADIENT = enum.auto()


class Course(NamedTuple):
    """A run, with what is watched from outside the loop."""

    run: Run
    origin: Origin
    best: Point
    ceiling: Array = math.inf
    highs: Array = 0.0
    evaluations: Array = 1.0
    ending: Array = int(Ending.NONE)


class Driver:
    def __init__(self, loop: Loop) -> None:
        self.loop, self.xp = loop, loop.xp
        self.limit = rules.limit(loop.rule)
        self.is_interrupted = False

    def begin(self, point: Point, origin: Origin, memory: Any = None) -> Course:
        return self.reviewed(Course(self.loop.start(point, origin, memory), origin, point))

    def finish(self, course: Course) -> Course:
        """Only the starts that have not ended are computed on."""
        try:
            while np.any(course.ending == Ending.NONE) and not self.is_interrupted:
                course = self.xp.when(course.ending == Ending.NONE, self._until_one_ends, course)
        except KeyboardInterrupt:
            self.is_interrupted = True
        return ended(self.xp, course, self.is_interrupted, Ending.INTERRUPTED)

    def _until_one_ends(self, course: Course) -> Course:
        try:
            while not np.count_nonzero(course.ending):
                course = self.advance(course)
        except KeyboardInterrupt:
            self.is_interrupted = True
        return course

    def advance(self, course: Course) -> Course:
        return self.moved(course, self.loop.tick(course.run), 1)

    def moved(self, course: Course, run: Run, evaluations: float) -> Course:
        return self.reviewed(course._replace(run=run, evaluations=course.evaluations + evaluations))

    def best(self, course: Course) -> Point:
        return course.best

    def reviewed(self, course: Course) -> Course:
        """With the best point brought up to date, and an ending if there is one."""
        xp, run, huge = self.xp, course.run, self.loop.space.huge
        x, f, g = run.point
        is_sound = xp.isfinite(f) & xp.isfinite(xp.largest(x))
        best = xp.pick(is_sound & (f < course.best.f), run.point, course.best)
        course = course._replace(best=best) if self.loop.method.reads_f else self._with_highs(course, best)
        is_calm = is_sound & xp.isfinite(xp.dot(g, g)) & (f > -huge) & (course.highs < HIGHS)
        holds = self.loop.holds(run)
        return xp.when(xp.no(is_calm) | holds | run.stuck, self._with_ending, course, holds)

    def _with_highs(self, course: Course, best: Point) -> Course:
        xp, f, first = self.xp, course.run.point.f, course.origin.f
        span = xp.maximum(abs(first), abs(f - first))
        is_set = (course.ceiling < math.inf) | (course.run.record.iteration == 0) | (span == 0)
        ceiling = xp.where(is_set, course.ceiling, first + RISE * span)
        is_high = f > ceiling
        return course._replace(best=best, ceiling=xp.where(is_high, f, ceiling), highs=course.highs + is_high)

    def _with_ending(self, course: Course, holds: Array) -> Course:
        xp, run, huge = self.xp, course.run, self.loop.space.huge
        x, f, g = run.point
        has_moved = run.record.iteration > 0
        earlier = run.record._replace(iteration=xp.minimum(run.record.iteration, self.limit - 1))
        for condition, ending in [
            (has_moved & (f <= -huge), Ending.FELL),
            (xp.no(xp.isfinite(xp.largest(x))), Ending.BAD_GRADIENT),
            (xp.no(xp.isfinite(f)), Ending.BAD_VALUE),
            (xp.no(xp.isfinite(xp.largest(g))), Ending.BAD_GRADIENT),
            (course.highs >= HIGHS, Ending.ROSE),
            (run.stuck & (xp.norm(x) + xp.norm(g) >= huge), Ending.FELL),
            (holds & self.loop.rule.check(xp, earlier, run.streaks)[0], Ending.RULE),
            (holds, Ending.BUDGET),
            (run.stuck, Ending.STUCK),
        ]:
            course = ended(xp, course, condition, ending)
        return course


def ended(xp: Array, course: Course, condition: Array, ending: Ending) -> Course:
    """The first ending that a start gets stands."""
    return course._replace(
        ending=xp.where((course.ending == Ending.NONE) & condition, int(ending), course.ending)
    )
