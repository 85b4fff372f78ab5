"""`minimize`."""

import contextlib
import dataclasses
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_gd.calculus.curvature import rate_advice
from keras_gd.problem import Problem
from keras_gd.solver import report, rules, scipy_names, solve
from keras_gd.solver.drivers import progress as bars
from keras_gd.solver.drivers import watchers
from keras_gd.solver.drivers.base import Ending
from keras_gd.solver.drivers.solo import Solo
from keras_gd.solver.look_ahead.scout import Finding
from keras_gd.solver.loop import Loop
from keras_gd.solver.result import Iterate, Result
from keras_gd.status import Status
from keras_gd.stop.rules import Rule, checked
from keras_gd.support import arguments, events


@scipy_names.explained
def minimize(
    f: Callable[..., Any],
    x0: Any,
    optimizer: Any = None,
    *,
    args: Any = (),
    stop: Rule | None = None,
    gradient: str | Callable[..., Any] = "autodiff",
    bounds: Any = None,
    trace: bool = False,
    callback: Callable[[Iterate], Any] | None = None,
    log_dir: str | os.PathLike[str] | None = None,
    progress: bool | str = "auto",
) -> Result:
    """Finds a local minimum of f, and says truthfully whether it did.

    Args:
        f: Returns one number. It is called as `f(x, *args)`, or as `f(*args)` if `x0` is made of variables.
        x0: A number, a list of numbers, an array, a tensor, or a structure of them. Variables, TensorFlow's
            or Keras's, hold the answer afterwards; after an error they are as they were.
        optimizer: `LBFGS()` (the default), `LineSearchGD()`, `Subgradient()`, or any Keras optimizer, of
            which a fresh copy is used.
        args: A tuple of further arguments for f and `gradient`.
        stop: A rule from `keras_gd.stop`, in place of the default. The method's budget of iterations stays
            unless the rule has `max_iterations`.
        gradient: "autodiff"; "forward" or "central" differences; or a function with f's arguments. With all
            but "autodiff", x is handed over as NumPy values.
        bounds: A (lower, upper) pair for each number of x, one pair for all, pairs in the structure of
            `x0`, or SciPy's `Bounds`. f is never called outside them.
        trace: Keep the path in `result.trace`.
        callback: Called with an `Iterate` after each update. It ends the run by returning True or raising
            `StopIteration`.
        log_dir: A folder for TensorBoard's scalars.
        progress: "auto" shows a bar during a long run on a terminal or in a notebook; or True or False.

    >>> result = minimize(lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, [-1.2, 1.0])
    >>> result.success, result.x.round(6).tolist()
    (True, [1.0, 1.0])
    """
    optimizer, trace, shown = solve.chosen(optimizer), arguments.flag("trace", trace), bars.setting(progress)
    if stop is not None:
        checked("stop", stop)
    if callback is not None and not callable(callback):
        raise TypeError(arguments.complaint("callback", "a function of one argument", callback))
    # Trial points may overflow, and are then backed away from.
    with np.errstate(all="ignore"), contextlib.ExitStack() as stack:
        problem = Problem(f, x0, args, gradient, bounds, name="x0")
        stack.enter_context(problem.function.restoring())
        loop = solve.loop_for(problem, optimizer, stop)
        extras: list[watchers.Watcher] = []
        if log_dir is not None:
            log = stack.enter_context(contextlib.closing(events.EventLog(log_dir)))
            extras.append(watchers.Log(log, loop, problem.layout))
        if callback is not None:
            extras.append(watchers.Callback(callback, problem.layout, problem.function.assign))
        is_planned = not (loop.rule.needs or loop.method.reads_f)
        bar = stack.enter_context(bars.bar(shown, int(rules.limit(loop.rule)) if is_planned else None))
        if not bar.disable:
            extras.append(watchers.Bar(bar))
        with contextlib.ExitStack() as failure:
            side_effects = problem.side_effects()
            failure.callback(side_effects.undo)
            result, x = run(problem, loop, problem.start, trace, extras, optimizer)
            if result.status is not Status.DIVERGED:
                if problem.traced is not None and not problem.traced.graph.is_random:
                    side_effects.settle(lambda: problem.evaluate(x.astype(problem.layout.dtype)))
                failure.pop_all()
    problem.function.assign(x)
    if problem.function.writes_x and result.status is not Status.DIVERGED:
        problem.value(x)  # `fun` belongs to what f makes of x.
    return dataclasses.replace(result, nfev=problem.calls)


def run(
    problem: Problem,
    loop: Loop,
    start: np.ndarray,
    trace: bool,
    extras: list[watchers.Watcher],
    optimizer: Any = None,
    is_alone: bool = True,
) -> tuple[Result, np.ndarray]:
    """The result from one start, and its x as a flat vector. Among many, some may well lie on a plateau."""
    path = watchers.Path(loop, problem.layout) if trace else None
    driver = Solo(loop, problem, [path, *extras] if path else extras)
    course = solve.first_course(driver, start)
    for watcher in driver.watchers:
        watcher.begin(course.run)
    outcome = solve.solve(driver, course, problem)
    for watcher in driver.watchers:
        watcher.end(outcome.course.run)
    if is_alone and outcome.look.finding == Finding.FLAT and problem.method != "autodiff":
        problem.require_dependence()
    result = report.result(problem, loop, outcome, driver.ran, path.trace() if path else None)
    has_overshot = result.nit and Ending.FELL != outcome.course.ending >= Ending.ROSE
    message = result.message + (rate_advice(problem, outcome.answer.x, optimizer) if has_overshot else "")
    return dataclasses.replace(result, message=message, nfev=problem.calls), outcome.answer.x
