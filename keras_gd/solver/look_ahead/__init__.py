"""The test of a stop: is there a point that is both clearly lower and clearly elsewhere?

`searches`, `kinks` and `valleys` look for one, the last two by `strides` or, for a large x, along `creases`;
`kinks` then also by `rolling`. `faults` looks for reasons why finding none would prove nothing. All use a
`Scout`.
"""

import dataclasses
import functools

from keras_gd.problem import Problem, failures
from keras_gd.problem.smoothness import SINGLE
from keras_gd.solver.look_ahead import faults, kinks, searches, valleys
from keras_gd.solver.look_ahead.caution import Cautious
from keras_gd.solver.look_ahead.scout import Finding, Look, Scout
from keras_gd.solver.loop import Loop
from keras_gd.solver.methods.base import Origin, Point
from keras_gd.solver.methods.descent import LBFGS, reach


def look_ahead(problem: Problem, loop: Loop, point: Point, origin: Origin) -> Look:
    """Each test takes and returns a `Look`, and runs only for the starts where nothing was found yet."""
    xp, differences, traced, size = loop.xp, problem.differences, problem.traced, problem.layout.size
    is_sharper = differences is not None and differences.sharpen(point.x.astype(loop.space.dtype), point.f)
    point = loop.point(point.x) if is_sharper else point
    tests = {
        faults.noise: traced is None or traced.graph.is_random,
        faults.wrong_gradient: differences is None and _may_leave_the_tape(problem),
        # L-BFGS ends by itself with just that, on the gradients that it had.
        searches.from_here: is_sharper or bool(loop.rule.needs) or not isinstance(loop.method, LBFGS),
        kinks.across: True,
        searches.from_nearby: True,
        valleys.along_the_floor: problem.eps >= SINGLE and size > 1,
        searches.off_a_plateau: True,
        searches.down_a_ramp: True,
        searches.over_a_step: True,
        faults.coarse_x: problem.function.is_narrowed,
        faults.brink: True,
        faults.edge: True,
        faults.wall: True,
        faults.jump: True,
        faults.pole_at_zero: True,
        faults.run_off: True,
        faults.above_start: True,
    }
    point, value = Point(*(xp.cast(part, "float64") for part in point)), problem.value
    if traced is None:
        cautious = Cautious(problem, point, origin, reach(xp, point.x, origin))
        loop, value = dataclasses.replace(loop, evaluate=cautious.evaluate), cautious.value
    else:
        loop = dataclasses.replace(loop, evaluate=failures.as_nan(loop.evaluate, failures.is_from_a_graph))
    scout = Scout(loop, size, differences, value)
    look = Look(point, int(Finding.NOTHING))
    for test in filter(tests.get, tests):
        look = xp.when(look.is_empty, functools.partial(test, scout), look, point, origin)
    return look


def _may_leave_the_tape(problem: Problem) -> bool:
    """No gradient passes through NumPy, or through a variable that f assigns x to."""
    if problem.traced is None or problem.traced.graph.calls_python:
        return True
    return problem.traced.graph.assigns and not problem.function.variables
