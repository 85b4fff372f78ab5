"""The one loop that serves every method, as pure functions that run in NumPy and compiled alike."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_gd.solver.arrays import Vectors
from keras_gd.solver.methods.base import Method, Origin, Point, Space
from keras_gd.stop.rules import Record, Rule
from keras_gd.support.arrays import Array


class Run(NamedTuple):
    point: Point
    memory: Any
    record: Record  # Of the last update. Only what the rule needs is measured.
    streaks: Any  # The rule's state that goes into the check of `record`.
    stuck: Array


@dataclasses.dataclass(frozen=True)
class Loop:
    xp: Vectors
    evaluate: Callable[[Array], Sequence[Array]]
    method: Method
    rule: Rule
    space: Space

    def point(self, x: Array) -> Point:
        xp = self.xp
        if self.space.dtype == "float64":
            return Point(x, *self.evaluate(x))
        f, g = self.evaluate(xp.cast(x, self.space.dtype))
        return Point(x, f, xp.cast(g, xp.dtype(x)))

    def start(self, point: Point, origin: Origin, memory: Any = None) -> Run:
        memory = self.method.start(self.xp, self.space, point, origin) if memory is None else memory
        record = self._with_gradient(Record(np.float64(0), point.f), point)
        return Run(point, memory, record, self.rule.start(), np.False_)

    def tick(self, run: Run) -> Run:
        """One evaluation of f, which is an update if the method accepts it."""
        xp, space = self.xp, self.space
        x, memory = self.method.propose(xp, space, run.point, run.memory, run.record.iteration)
        trial = self.point(x)
        accepted, stuck, memory = self.method.judge(xp, space, run.point, trial, memory)
        point, _, record, streaks, _ = xp.when(accepted, self.move, Run(run.point, (), *run[2:]), trial)
        return Run(point, memory, record, streaks, run.stuck if stuck is False else stuck)

    def move(self, run: Run, to: Point) -> Run:
        xp, old, needs = self.xp, run.point, self.rule.needs
        _, streaks = self.rule.check(xp, run.record, run.streaks)
        record = self._with_gradient(Record(run.record.iteration + 1, *run.record[1:]), to)
        if "f" in needs:
            record = record._replace(f=to.f, previous_f=old.f)
        if "w" in needs:
            record = record._replace(move_norm=xp.norm(to.x - old.x), weight_norm=xp.norm(old.x))
        return Run(to, run.memory, record, streaks, run.stuck)

    def holds(self, run: Run) -> Array:
        return self.rule.check(self.xp, run.record, run.streaks)[0]

    def _with_gradient(self, record: Record, point: Point) -> Record:
        if "gradient" not in self.rule.needs:
            return record
        return record._replace(gradient_norm=self.xp.norm(self.space.free_gradient(self.xp, point)))
