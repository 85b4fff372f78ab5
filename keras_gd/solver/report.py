"""An outcome in words: its status, the reason, and what to try."""

import numpy as np

from keras_gd.problem import Problem
from keras_gd.solver.arrays import ONE
from keras_gd.solver.drivers.base import Ending
from keras_gd.solver.look_ahead.scout import CLEAR_MOVE, Finding, clear_gain, has_risen, relative_move
from keras_gd.solver.loop import Loop
from keras_gd.solver.methods.descent import LBFGS, sizes
from keras_gd.solver.result import Result, Trace
from keras_gd.solver.solve import Outcome
from keras_gd.status import Status

_BEST = "x is the best point seen."
_EDGE = (
    "f falls towards an edge where it jumps up, or where it or its gradient stops being finite. Give that "
    "edge as `bounds`, or as a penalty that grows smoothly, or try another start. If f runs a solver, "
    "tighten its tolerance; if a logarithm's argument underflows, use a form such as `tf.reduce_logsumexp`."
)
_FLAT = (
    "f is flat all around the start, so nothing shows whether it is lower elsewhere. If f underflows, "
    "saturates or rounds there, try another start. If it can be no lower, x is already a minimum."
)
_NOISE = (
    "f differs from call to call, so no minimum can be confirmed. Fix its random numbers or turn dropout "
    "off; or use `AdaptiveGD` with a decaying rate and `stop.max_iterations`."
)
_JUMP = (
    "f jumps between neighbouring points there, as beside a pole or where large terms cancel. Give `bounds`, "
    "above all for a number of x that has run off; or use float64, or a form of f in which less cancels."
)
_BRINK = (
    "f goes on to −∞ beside x without rising, as a logarithm does when its argument underflows. Check its "
    "sign, give `bounds` for a number of x that has run off, or use a form such as `tf.reduce_logsumexp`."
)
_SINGULAR = (
    "Look for a root, a power, a norm, a logarithm or a division at 0, also in the unused branch of a `where`"
)
_POLE = "f still falls as a number of x shrinks to 0, perhaps into a pole. Keep it away from 0 with `bounds`."
_COARSE = (
    "x has too few digits: f has float32 parts, so x and the data were rounded to float32. Write f in "
    "float64, as with `np.log(2)` for `tf.math.log(2.0)`, or subtract a large offset from the data."
)
_RUN_OFF = (
    "numbers of x have run off towards infinity, where f only nears a limit. Give `bounds`, or a start of "
    "the right size; or the data may suit a simpler model."
)
_SMALLER_RATE = "The steps overshoot: try a smaller `learning_rate`, or the default method."
_FIXED_OBJECTIONS = {
    Finding.COARSE: _COARSE,
    Finding.EDGE: _EDGE,
    Finding.FLAT: _FLAT,
    Finding.NOISE: _NOISE,
    Finding.JUMP: _JUMP,
    Finding.POLE: _POLE,
    Finding.RUN_OFF: _RUN_OFF,
}
_WRONG_FUNCTION = (
    "`gradient` does not match the values of f. Unless it is meant to be noisy, test it with "
    "`calculus.check_gradient`."
)
_WRONG_AUTODIFF = (
    "the gradient does not match the values of f. If f passes x through NumPy, `math`, `float` or a "
    "variable's `assign`, autodiff cannot follow: use TensorFlow's functions, or gradient=\"central\"."
)


def result(problem: Problem, loop: Loop, outcome: Outcome, ran: str, trace: Trace | None = None) -> Result:
    """For one start's outcome."""
    run, (x, f, g) = outcome.course.run, outcome.answer
    status, message = _verdict(problem, loop, outcome)
    checks = [reading.text for reading in loop.rule.readings(run.record, run.streaks)]
    if outcome.look.finding != Finding.UNTESTED:
        checks += _look_readings(loop, outcome)
    if problem.box is not None:
        held = np.count_nonzero((x <= problem.box.lower) | (x >= problem.box.upper))
        checks.append(f"bounds: {held} of the {np.size(x)} numbers of x are on a bound")
    if problem.function.is_narrowed:
        checks.append("dtype: x was rounded to float32, since f has float32 parts")
    x, g = (problem.layout.structured(np.atleast_1d(vector)) for vector in (x, g))
    nit, nfev = int(run.record.iteration), int(outcome.course.evaluations)
    return Result(x, float(f), g, nit, nfev, status, message, tuple(checks), ran, trace)


def _look_readings(loop: Loop, outcome: Outcome) -> list[str]:
    point, seen, origin = outcome.answer, outcome.look.seen, outcome.course.origin
    measures = [
        ("gain in f", point.f - seen.f, clear_gain(ONE, loop.space, point, origin)),
        ("relative move", relative_move(ONE, point, seen, origin), CLEAR_MOVE),
    ]
    return [
        f"look ahead: {name} = {value:.3g} {'>' if value > limit else 'is not >'} {limit:.3g}"
        for name, value, limit in measures
    ]


def _verdict(problem: Problem, loop: Loop, outcome: Outcome) -> tuple[Status, str]:
    run, ending = outcome.course.run, Ending(int(outcome.course.ending))
    if ending >= Ending.ROSE:
        return Status.DIVERGED, _divergence(loop, outcome, ending)
    if outcome.look.finding == Finding.BRINK:
        return Status.DIVERGED, _BRINK
    if ending in (Ending.INTERRUPTED, Ending.CALLBACK):
        who = "Ctrl-C" if ending is Ending.INTERRUPTED else "`callback`"
        return Status.INTERRUPTED, f"{who} ended the run after {int(run.record.iteration)} updates. {_BEST}"
    reasons = " and ".join(reason.text for reason in loop.rule.reasons(run.record, run.streaks))
    if ending is Ending.BUDGET:
        other = "" if loop.method.reads_f else ", another `learning_rate`, or the default method"
        advice = f"To go on, start from x, or try a larger `stop.max_iterations`{other}."
        if has_risen(loop.space, outcome.answer, outcome.course.origin):
            advice = f"{_rise(outcome)}. If that is more than a swing, try a smaller `learning_rate`."
        return Status.EXHAUSTED, f"{reasons}. {advice}"
    reason = reasons if ending is Ending.RULE else "No further step lowers f"
    if outcome.look.is_empty:
        return (
            Status.CONVERGED,
            f"{reason}, and a look ahead finds no clearly better point.{_unfelt(outcome)}",
        )
    return Status.STALLED, f"{reason}, but {_objection(problem, loop, outcome)}"


def _unfelt(outcome: Outcome) -> str:
    """They may have been at their best from the start, or f may have underflowed or saturated there."""
    x, count = outcome.answer.x, int(outcome.look.unfelt)
    if not 0 < count < np.size(x):
        return ""
    return (
        f" {count} of the {np.size(x)} numbers of x never moved, and have gradient 0: if they should matter, "
        "try another start."
    )


def _objection(problem: Problem, loop: Loop, outcome: Outcome) -> str:
    look = outcome.look
    if look.finding == Finding.WRONG_GRADIENT:
        return _WRONG_FUNCTION if problem.method == "function" else _WRONG_AUTODIFF
    if look.finding in _FIXED_OBJECTIONS:
        return _FIXED_OBJECTIONS[look.finding]
    if look.finding == Finding.ABOVE_START:
        return f"{_rise(outcome)}. {_SMALLER_RATE}"
    found = f"a look ahead lowers f from {outcome.answer.f:.6g} to {look.seen.f:.6g}."
    if problem.traced and _loses_gradient(loop, outcome):
        return f'{found} The gradient is not finite just past x. {_SINGULAR}, or pass gradient="central".'
    if has_risen(loop.space, outcome.answer, outcome.course.origin) or _was_thrown(loop, outcome):
        return f"{found} {_SMALLER_RATE}"
    if look.finding == Finding.LOWER_OFF_THE_GRADIENT:
        return f"{found} x may be a saddle, a maximum, a kink or a plateau: try another start."
    if not loop.method.reads_f and _overshoots(loop, outcome):
        return f"{found} {_SMALLER_RATE}"
    advice = [] if loop.method.reads_f else ["a larger `learning_rate`"]
    if outcome.course.ending == Ending.RULE:
        advice.append("a tighter `stop`")
    advice.append("going on from x" if isinstance(loop.method, LBFGS) else "the default method, `LBFGS`")
    return f"{found} Try {', or '.join(advice)}."


def _loses_gradient(loop: Loop, outcome: Outcome) -> bool:
    """Whether f goes on downhill where its gradient does not, as for 0**p below p = 1."""
    x, _, g = (np.atleast_1d(part) for part in outcome.answer)
    step = CLEAR_MOVE * sizes(ONE, x, outcome.course.origin) * np.sign(g)
    points = outcome.look.seen, loop.point(loop.space.nearest(ONE, x - step))
    return any(np.isfinite(point.f) and not np.isfinite(point.g).all() for point in points)


def _rise(outcome: Outcome) -> str:
    run, first = outcome.course.run, outcome.course.origin.f
    return f"f rose from {first:.6g} to {run.point.f:.6g} in {int(run.record.iteration)} updates"


def _was_thrown(loop: Loop, outcome: Outcome) -> bool:
    """Whether a number has grown onto a plateau: the way back gains far more than the slope promises."""
    (x, f, g), seen = outcome.answer, outcome.look.seen
    has_grown = bool(np.any(abs(x) > 2 * np.maximum(abs(seen.x), outcome.course.origin.size)))
    return not loop.method.reads_f and has_grown and f - seen.f > 100 * abs(np.dot(g, x - seen.x))


def _overshoots(loop: Loop, outcome: Outcome) -> bool:
    """Whether the run has left its best point again, or the gradient turns round in one more step."""
    run, answer = outcome.course.run, outcome.answer
    has_left = run.point.f - answer.f > clear_gain(ONE, loop.space, answer, outcome.course.origin)
    return bool(has_left or np.dot(run.point.g, loop.tick(run).point.g) < 0)


def _divergence(loop: Loop, outcome: Outcome, ending: Ending) -> str:
    run = outcome.course.run
    f, updates = run.point.f, int(run.record.iteration)
    if ending is Ending.FELL:
        fall = f"it went from {outcome.course.origin.f:.6g} to {f:.6g} in {updates} updates"
        has_run_off = abs(f) < loop.space.huge <= ONE.norm(run.point.x)
        how = "for as long as x grows" if has_run_off else "without bound, or into a pole"
        return f"f falls {how}: {fall}. Check its sign, or give `bounds`. {_BEST}"
    if ending is Ending.BAD_GRADIENT:
        where = f"at update {updates}" if updates else "at the start"
        rate = " or a smaller `learning_rate`" if updates and not loop.method.reads_f else ""
        return f"The gradient is not finite {where}. {_SINGULAR}, or try another start{rate}. {_BEST}"
    if not updates:
        return f"f is {f} at the start. Check its data for NaN, or choose an `x0` where it is finite."
    what = _rise(outcome) if ending is Ending.ROSE else f"f is {f} at update {updates}"
    return f"{what}. Try a smaller `learning_rate`, or the default method, which needs none. {_BEST}"
