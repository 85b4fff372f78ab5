"""From a start to an outcome: run, test the stop, and let L-BFGS go on from a better point."""

from typing import Any, NamedTuple

import keras
import numpy as np

from keras_gd import optimizers
from keras_gd.problem import Problem, failures
from keras_gd.problem.box import Box
from keras_gd.problem.side_effects import is_statistic
from keras_gd.problem.smoothness import SINGLE
from keras_gd.solver import rules
from keras_gd.solver.arrays import ONE
from keras_gd.solver.drivers.base import Course, Driver, Ending
from keras_gd.solver.look_ahead import look_ahead
from keras_gd.solver.look_ahead.scout import CLEAR_MOVE, Finding, Look, clear_gain, relative_move
from keras_gd.solver.loop import Loop
from keras_gd.solver.methods import optimizers as keras_methods
from keras_gd.solver.methods.base import Method, Origin, Point, Space
from keras_gd.solver.methods.descent import LBFGS, LineSearchGD
from keras_gd.solver.methods.subgradient import Subgradient
from keras_gd.support import arguments
from keras_gd.support.arrays import Array

RESUMES = 20
_NAMED = {
    "lbfgs": LBFGS,
    "lbfgsb": LBFGS,
    "linesearchgd": LineSearchGD,
    "subgradient": Subgradient,
    **{name.lower(): getattr(optimizers, name) for name in optimizers.__all__},
}


class Outcome(NamedTuple):
    course: Course
    answer: Point
    look: Look


def chosen(optimizer: Any) -> Method | keras.optimizers.Optimizer:
    """The optimizer argument as an object."""
    if isinstance(optimizer, Method | keras.optimizers.Optimizer):
        return optimizer
    if optimizer is None:
        return LBFGS()
    requirement = "`LBFGS()`, `LineSearchGD()`, `Subgradient()`, a Keras optimizer object, or a name"
    if isinstance(optimizer, tuple | list | np.ndarray):
        raise TypeError(f"`optimizer` must be {requirement}. Received a sequence: pass f's data as `args=`.")
    if not isinstance(optimizer, str):
        raise TypeError(arguments.complaint("optimizer", requirement, optimizer))
    name = "".join(filter(str.isalnum, optimizer.lower()))
    try:
        return _NAMED[name]() if name in _NAMED else keras.optimizers.get(name)
    except ValueError:
        requirement += ' such as "lbfgs" or "adam"'
        raise ValueError(arguments.complaint("optimizer", requirement, optimizer)) from None


def loop_for(problem: Problem, optimizer: Any, stop: Any) -> Loop:
    constraint = keras_methods.constraint(problem)
    if isinstance(optimizer, Method) and constraint is not None:
        raise ValueError(
            f"{optimizer} cannot follow a variable's `constraint`. Remove it and pass `bounds`, or use a "
            "Keras optimizer such as `AdaptiveGD`."
        )
    method = (
        optimizer
        if isinstance(optimizer, Method)
        else keras_methods.method_for(optimizer, problem, stop is not None)
    )
    dtype = problem.layout.dtype
    box = problem.box and Box(*(side.astype("float64" if method.reads_f else dtype) for side in problem.box))
    huge = 1e140 if problem.eps < 1e-10 else 1e30
    huge = min(max(huge, 1e6 * abs(problem.first_value), 1e6 * float(abs(problem.start).max())), 1e300)
    space = Space(box, dtype, problem.eps, huge, constraint)
    evaluate: failures.Evaluate = problem.evaluate
    if problem.method == "autodiff":  # The others go through `value`, which forgives the same.
        evaluate = failures.as_nan(evaluate, failures.is_singular)
    return Loop(ONE, evaluate, method, rules.ending_rule(stop, method, problem.eps), space)


def first_course(driver: Driver, x: Array) -> Course:
    xp, loop, box = driver.xp, driver.loop, driver.loop.space.box
    point = loop.point(x.astype("float64") if loop.method.reads_f else x)
    if box is not None:  # f or its slope is often infinite on a bound, as with a logarithm or a root.
        inside = loop.space.nearest(xp, box.off_the_bounds(point.x))
        is_bad = xp.no(point.is_finite(xp))
        point = xp.when(
            is_bad & (xp.largest(inside - point.x) > 0), lambda _, x: loop.point(x), point, inside
        )
    return driver.begin(point, Origin(abs(point.x).astype("float64"), point.f))


def solve(driver: Driver, course: Course, problem: Problem) -> Outcome:
    xp, loop = driver.xp, driver.loop

    def answered(outcome: Outcome) -> Outcome:
        course = outcome.course
        wants_best = (course.ending > Ending.BUDGET) | loop.method.answers_with_best
        answer = xp.when(wants_best, lambda _, course: driver.best(course), course.run.point, course)
        return outcome._replace(answer=answer)

    def tested(outcome: Outcome) -> Outcome:
        course = outcome.course
        with problem.side_effects(only=is_statistic).undone():
            look = look_ahead(problem, loop, outcome.answer, course.origin)
        return outcome._replace(
            course=course._replace(evaluations=course.evaluations + look.evaluations), look=look
        )

    def resumed(outcome: Outcome) -> Outcome:
        course, point = outcome.course, outcome.look.seen
        memory = loop.method.start(xp, loop.space, point, course.origin)
        run = loop.move(course.run._replace(memory=memory, stuck=np.False_), point)
        return Outcome(driver.moved(course._replace(ending=int(Ending.NONE)), run, 0), point, Look(point))

    wide = Point(*(xp.cast(part, "float64") for part in course.run.point))
    outcome = Outcome(course, course.run.point, Look(wide))
    try:
        for resumes_left in reversed(range(RESUMES + 1)):
            outcome = outcome._replace(course=driver.finish(outcome.course))
            outcome = answered(outcome)
            if driver.is_interrupted:
                break
            outcome = xp.when(_is_untested(outcome), tested, outcome)
            finding = outcome.look.finding
            is_lower = (finding == Finding.LOWER) | (finding == Finding.LOWER_OFF_THE_GRADIENT)
            if problem.differences is not None and problem.eps < SINGLE:
                is_lower = is_lower | _gains_a_little(loop, outcome)
            resumes = is_lower & (outcome.course.ending == Ending.STUCK) & isinstance(loop.method, LBFGS)
            resumes = resumes & xp.isfinite(xp.largest(outcome.look.seen.g))
            if not resumes_left:
                outcome = xp.when(resumes & _has_vanished(loop, outcome), _cleared, outcome)
            if not (resumes_left and np.any(resumes)):
                break
            outcome = xp.when(resumes, resumed, outcome)
    except KeyboardInterrupt:
        driver.is_interrupted = True
    if not driver.is_interrupted:
        return outcome
    course = outcome.course
    ending = xp.where(
        _is_untested(outcome) | (course.ending == Ending.NONE), int(Ending.INTERRUPTED), course.ending
    )
    return answered(outcome._replace(course=course._replace(ending=ending)))


def _has_vanished(loop: Loop, outcome: Outcome) -> Array:
    """A loss on separable data nears 0 for ever, so some share of it can always be gained."""
    least = loop.space.eps**1.5 * loop.xp.minimum(outcome.course.origin.f, 1.0)
    return (outcome.look.seen.f >= 0) & (outcome.answer.f < least)


def _cleared(outcome: Outcome) -> Outcome:
    return outcome._replace(look=outcome.look._replace(finding=int(Finding.NOTHING)))


def _gains_a_little(loop: Loop, outcome: Outcome) -> Array:
    """Too little to object, but enough to go on: the look ahead may have had better differences."""
    (course, point, look), xp = outcome, loop.xp
    is_lower = point.f - look.seen.f > 0.01 * clear_gain(xp, loop.space, point, course.origin)
    is_elsewhere = relative_move(xp, point, look.seen, course.origin) > 0.01 * CLEAR_MOVE
    return look.is_empty & is_lower & is_elsewhere


def _is_untested(outcome: Outcome) -> Array:
    ending = outcome.course.ending
    return ((ending == Ending.RULE) | (ending == Ending.STUCK)) & (outcome.look.finding == Finding.UNTESTED)
