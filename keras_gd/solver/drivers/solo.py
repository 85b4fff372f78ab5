"""The driver for one start: it starts at once from Python, compiles a long run, and reports to watchers."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from keras_gd.problem import Problem
from keras_gd.solver.drivers.base import Course, Driver, Ending, ended
from keras_gd.solver.drivers.compiled import CannotCompile, Compiled
from keras_gd.solver.drivers.watchers import Callback, Path, Watcher
from keras_gd.solver.loop import Loop, Run
from keras_gd.solver.methods.base import Point

# Compiling costs about as much as this many cheap ticks from Python. Work is counted and not timed, because
# XLA rounds differently from NumPy, and equal calls must give equal results.
TICKS_WORTH_COMPILING = {"update rule": 600, "line search": 2000}
# Beyond this many numbers a method waits on memory and not on Python, and each chunk would copy them all.
LARGEST_HISTORY = 2_000_000


class Solo(Driver):
    def __init__(self, loop: Loop, problem: Problem, watchers: Sequence[Watcher]) -> None:
        super().__init__(loop)
        self.problem, self.watchers = problem, watchers
        self._path = next((watcher for watcher in watchers if isinstance(watcher, Path)), None)
        self._compiled: Compiled | None = None
        self._compiled_from = 0
        self._why_not = ""
        if any(isinstance(watcher, Callback) for watcher in watchers):
            self._why_not = "`callback` runs after each update"
        graph = problem.traced and problem.traced.graph
        self._cost = 1 + graph.nodes / 300 + (graph.numbers + 5 * problem.layout.size) / 1e5 if graph else 0.0

    @property
    def ran(self) -> str:
        if self.problem.traced is None:
            return f"from Python, with f called eagerly: {self.problem.why_eager}"
        if self._compiled is not None:
            return f"compiled by XLA, from iteration {self._compiled_from} on"
        return "from Python, with f traced" + (f": {self._why_not}" if self._why_not else "")

    def advance(self, course: Course) -> Course:
        iteration = int(course.run.record.iteration)
        if self._compiled is None and not self._why_not and self._is_long(course):
            self._compile(course.run)
        if self._compiled is None:
            return super().advance(course)
        most = min((watcher.due(iteration) for watcher in self.watchers), default=np.inf) - iteration
        chunk = self._compiled.advance(course.run, most, -self.loop.space.huge, course.ceiling)
        self.problem.calls += int(chunk.ticks)
        if self._path is not None:
            self._path.extend(chunk.rows[: chunk.ticks])
        return self.moved(course, chunk.run, int(chunk.ticks))

    def moved(self, course: Course, run: Run, evaluations: float) -> Course:
        new = super().moved(course, run, evaluations)
        if run.record.iteration > course.run.record.iteration:
            try:
                wishes = [watcher.see(course.run, run) for watcher in self.watchers]
            except KeyboardInterrupt:
                self.is_interrupted = True
                return ended(self.xp, new, True, Ending.INTERRUPTED)
            if any(wishes):
                return ended(self.xp, new, True, Ending.CALLBACK)
        return new

    def best(self, course: Course) -> Point:
        return course.best if self._compiled is None else self._compiled.best(course.best)

    def _is_long(self, course: Course) -> bool:
        reads_f = self.loop.method.reads_f
        is_planned = not reads_f and not self.loop.rule.needs and course.run.record.iteration > 0
        ticks = self.limit if is_planned else course.evaluations
        worth = TICKS_WORTH_COMPILING["line search" if reads_f else "update rule"]
        return course.evaluations > 1 and ticks * self._cost >= worth

    def _compile(self, run: Run) -> None:
        size, traced = self.problem.layout.size, self.problem.traced
        if traced is not None and any("Conv" in name for name in traced.graph.operations):
            self._why_not = "its convolutions are left to TensorFlow's own kernels"
            return
        rows = 0 if self._path is None else min(4096, 2**20 // size)
        history = self.loop.method.pairs(size) * size
        space = self.loop.space._replace(constraint=None)  # Constraints are part of the optimizer's update.
        try:
            if history > LARGEST_HISTORY or (self._path is not None and rows < 16):
                self._why_not = "at this size a compiled loop gains nothing"
                if traced is not None and traced.graph.suits_xla and not traced.graph.is_random:
                    self.problem.compile_alone()
                    self._why_not += ", so XLA compiles f alone"
                return
            loop = dataclasses.replace(self.loop, evaluate=self.problem.traced_for_xla(), space=space)
            self._compiled = Compiled(loop, run, rows, ticks=max(1, int(200 / self._cost)))
            self._compiled_from = int(run.record.iteration)
        except CannotCompile as reason:
            self._why_not = str(reason)
        except Exception as error:  # Whatever XLA or a trace refuses, Python can still run.
            self._why_not = f"XLA cannot compile it ({type(error).__name__})"
