"""Ways to a lower point. Each suits one kind of place where a run can stop too soon."""

import functools
import itertools
from typing import Any

import numpy as np

from keras_gd.solver.look_ahead.scout import CLEAR_MOVE, Finding, Look, Scout, scale_of_f
from keras_gd.solver.methods.base import Origin, Point
from keras_gd.solver.methods.descent import reach, sizes
from keras_gd.solver.methods.homing import Homing
from keras_gd.support.arrays import Array

STEPS = 60
NUDGE = 1e-4
FURTHER = 0.25  # In units of curvature: f rises by about 1% of its scale, which stays within most basins.
PARTINGS = FURTHER, 1, 2, 4  # Equal components of a mixture gain only once they are well apart.
BALANCINGS = 5
NUMB = 1e-5  # f does not feel a coordinate if doubling it would change f by less than this share.
RAMP_STEPS, LEVEL_STEPS = 0.01 * 10.0 ** np.arange(40), 2.0 ** np.arange(-7, 5)  # In a coordinate's sizes.
LEVEL_GROUPS = 8
TINY = 1e-12  # Below this, a power of a number may underflow in float32 and feign a gain.
SHARES, FAR_SHARES = (0.5, 0.25, 0.1, 0.03, 0.01, 0.001), 0.1 ** np.arange(4, 160)  # Of a numb coordinate.


def from_here(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """In each coordinate's own units, where the run that it tests most likely did not work."""
    look, best = short_descent(scout, look, point, origin, abs(point.x))
    return scout.weighed(look, point, origin, best, Finding.LOWER)


def from_nearby(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """No gradient leads away from a saddle, but one does from beside it."""
    xp, whole = scout.xp, reach(scout.xp, point.x, origin)
    look, start = _beside(scout, look, point, NUDGE * whole * scout.pattern)
    look, units = units_of_curvature(scout, look, point, origin)
    look, best = short_descent(scout, look, start, origin, units, home=point.x)
    look = scout.weighed(look, point, origin, best, Finding.LOWER_OFF_THE_GRADIENT)
    # A level direction has a huge unit, and rounding alone keeps a descent some way off.
    size = np.minimum(units, xp.largest(whole))
    is_open = _is_smooth(scout, point, origin) & _is_away(scout, point, best, size)
    look, _ = _from_further(scout, look, point, origin, size, FURTHER * scout.pattern, is_open)
    is_exact = abs(point.f) <= scout.space.eps * (origin.f - point.f)
    is_open = xp.no(is_exact) & look.is_empty
    return xp.when(is_open, functools.partial(_with_twins_apart, scout), look, point, origin, size)


def _with_twins_apart(scout: Scout, look: Look, point: Point, origin: Origin, size: Array) -> Look:
    def part(look: Look, point: Point, origin: Origin, size: Array, parting: Array) -> Look:
        # f is level where twins move against each other, so their units show only if they move as one.
        look, units = units_of_curvature(scout, look, point, origin, [parting != 0] * BALANCINGS)
        size = np.where(parting != 0, np.minimum(units, xp.largest(point.x) + 1), size)
        is_open = np.True_
        for distance in PARTINGS:
            look, is_open = _from_further(scout, look, point, origin, size, distance * parting, is_open)
        return look

    xp, parting = scout.xp, _parting(scout, point, origin)
    began_here = origin.f - point.f < NUDGE * abs(point.f)  # Its fall then gives f no scale.
    origin = origin._replace(f=xp.where(began_here, point.f + abs(point.f), origin.f))
    is_open = _is_smooth(scout, point, origin) & (xp.largest(parting) > 0)
    return xp.when(is_open, part, look, point, origin, size, parting)


def _is_smooth(scout: Scout, point: Point, origin: Origin) -> Array:
    xp = scout.xp
    return xp.largest(scout.space.free_gradient(xp, point) * point.x) <= 0.01 * scale_of_f(xp, point, origin)


def _is_away(scout: Scout, point: Point, other: Point, size: Array) -> Array:
    return scout.xp.largest((other.x - point.x) / size) > max(0.1 * NUDGE, 10 * scout.space.eps**0.5)


def _from_further(
    scout: Scout, look: Look, point: Point, origin: Origin, size: Array, way: Array, is_open: Array
) -> tuple[Look, Array]:
    """A saddle that is nearly level hardly shows from so near. It stays open unless a descent comes back."""

    def descend(state: tuple[Look, Array], point: Point, origin: Origin, size: Array, nudge: Array) -> Any:
        look, start = _beside(scout, state[0], point, nudge)
        look, best = short_descent(scout, look, start, origin, size, home=point.x)
        look = scout.weighed(look, point, origin, best, Finding.LOWER_OFF_THE_GRADIENT)
        return look, _is_away(scout, point, best, size)

    is_open = is_open & look.is_empty
    return scout.xp.when(is_open, descend, (look, is_open), point, origin, size, way * size / scout.size**0.5)


def _parting(scout: Scout, point: Point, origin: Origin) -> Array:
    """Numbers that start equal and play the same part move as one, as in a mixture. This way parts them."""
    free = np.where(scout.space.free_gradient(scout.xp, point) == point.g, point.x, np.nan)
    order = np.lexsort([free, origin.size])
    x, start = (np.take_along_axis(numbers, order, -1) for numbers in (free, origin.size))
    is_tied = abs(np.diff(x, prepend=np.nan)) < 10 * scout.space.eps * abs(x)  # With the one before it.
    is_tied &= start == np.roll(start, 1, -1)
    signs = (is_tied | np.roll(is_tied, -1, -1)) * (-1) ** np.arange(scout.size)
    return np.take_along_axis(signs, np.argsort(order), -1) * abs(scout.pattern)


def _beside(scout: Scout, look: Look, point: Point, nudge: Array) -> tuple[Look, Point]:
    """The lower of two opposite points."""
    xp = scout.xp
    look, one = scout.probe(look, point.x + nudge)
    look, other = scout.probe(look, point.x - nudge)
    is_other = (other.f < one.f) | xp.no(xp.isfinite(one.f)) | (xp.largest(one.x - point.x) == 0)
    return look, xp.pick(is_other, other, one)


def short_descent(
    scout: Scout, look: Look, start: Point, origin: Origin, units: Array, home: Array = np.nan
) -> tuple[Look, Point]:
    method = Homing(50 if scout.size <= 10_000 else 5)
    memory = method.start(scout.xp, scout.space, start, origin, units, home)
    return scout.descent(look, start, origin, method, memory, STEPS)


def units_of_curvature(
    scout: Scout, look: Look, point: Point, origin: Origin, ways: Array = None
) -> tuple[Look, Array]:
    """Those in which f curves alike in all coordinates, by Ruiz's iteration on products with the Hessian.
    Size is no guide to a coordinate that has hardly left 0, such as the intercept of a fit to dates.
    The products are along `ways`, or else along random ones."""
    target, units = 0.01 * scale_of_f(scout.xp, point, origin), NUDGE * reach(scout.xp, point.x, origin)
    for way in ways or np.random.default_rng(0).choice([-1, 1], (BALANCINGS, scout.size)) * scout.pattern:
        look, probe = scout.probe(look, point.x + units * way)
        ratio = target / abs(units * (probe.g - point.g))
        factor = np.where(np.isfinite(ratio) & (ratio > 0), np.sqrt(ratio), 1.0)
        units = units * np.where(np.isfinite(probe.f), factor.clip(1e-4, 1e4), 0.1)
    return look, 10 * units


def off_a_plateau(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """A coordinate that f does not feel has often run far into the tail of an exponential."""
    xp = scout.xp
    look, probe = scout.probe(look, point.x * (1 + 0.01 * scout.pattern))
    slopes = xp.maximum(abs(point.g), abs(probe.g))
    is_numb = slopes * abs(point.x) <= NUMB * scale_of_f(xp, point, origin)
    is_numb = is_numb & (abs(point.x) > CLEAR_MOVE * sizes(xp, point.x, origin))

    def shrunk(share: float, state: tuple[Look, Array], point: Point, origin: Origin, is_numb: Array) -> Any:
        look, probe = scout.probe(state[0], xp.where(is_numb, share * point.x, point.x))
        is_level = abs(probe.f - point.f) <= scout.clear_gain(point, origin)
        return scout.weighed(look, point, origin, probe, Finding.LOWER_OFF_THE_GRADIENT), is_level

    def shrink(look: Look, point: Point, origin: Origin, is_numb: Array) -> Look:
        place = point, origin, is_numb
        for share in SHARES:
            look, is_level = shrunk(share, (look, True), *place)
        look, is_level_at_zero = shrunk(0.0, (look, True), *place)
        # The plateau may end at any scale in between.
        goes_on = is_level & xp.no(is_level_at_zero) & look.is_empty
        least = np.where(is_numb, abs(point.x), np.inf).min(-1, keepdims=True)
        for share in FAR_SHARES:
            goes_on = goes_on & (share * least > TINY)
            if not np.count_nonzero(goes_on):
                break
            look, goes_on = xp.when(goes_on, functools.partial(shrunk, share), (look, goes_on), *place)
        return look

    return xp.when(xp.largest(is_numb), shrink, look, point, origin, is_numb)


def down_a_ramp(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """A coordinate whose slope stays the same nearby may be far smaller than it has to become."""
    xp = scout.xp
    size, g = sizes(xp, point.x, origin), scout.space.free_gradient(xp, point)
    look, probe = scout.probe(look, point.x + 0.01 * xp.maximum(abs(point.x), origin.size) * scout.pattern)
    way = xp.where(abs(probe.g - g) < 0.5 * abs(g), -g, 0.0)
    return scout.walked(look, point, origin, way / xp.largest(way / size), RAMP_STEPS, Finding.LOWER)


def over_a_step(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """Where f rounds, a slope of 0 says nothing: the level stretch may end in a step down."""
    xp = scout.xp
    way = reach(xp, point.x, origin) * scout.pattern
    look, probe = scout.probe(look, point.x + 0.01 * way)
    is_level = (point.g == 0) | (probe.g == 0)
    look = look._replace(unfelt=xp.sum((point.g == 0) & (probe.g == 0) & (abs(point.x) == origin.size)))
    groups = xp.where(is_level, np.cumsum(is_level, -1) % LEVEL_GROUPS, -1)
    for group, side in itertools.product(np.unique(groups[is_level]), (1, -1)):
        step = xp.where(groups == group, side * way, 0.0)
        look = scout.walked(look, point, origin, step, LEVEL_STEPS, Finding.LOWER_OFF_THE_GRADIENT)
        if scout.has_only_values:
            look = _down_a_faint_ramp(scout, look, point, origin, LEVEL_STEPS[-1] * step)
    return look


def _down_a_faint_ramp(scout: Scout, look: Look, point: Point, origin: Origin, step: Array) -> Look:
    """Differences give 0 for a number that is far too small. The walk lasts only while its gain keeps pace:
    a number that f ignores could hang it from afar, as in a differential equation."""
    least = 4 * scout.space.eps * abs(point.f)
    while look.is_empty and point.f - scout.value(point.x + step) > least:
        look, probe = scout.probe(look, point.x + step)
        look = scout.weighed(look, point, origin, probe, Finding.LOWER)
        step, least = 10 * step, 5 * max(point.f - probe.f, least)
    return look
