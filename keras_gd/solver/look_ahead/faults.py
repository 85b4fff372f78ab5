"""What keeps a search from finding a lower point though there is one."""

import functools

import numpy as np

from keras_gd.solver.look_ahead.scout import (
    CLEAR_GAIN,
    CLEAR_MOVE,
    Finding,
    Look,
    Scout,
    has_risen,
)
from keras_gd.solver.methods.base import Origin, Point
from keras_gd.solver.methods.descent import sizes
from keras_gd.support.arrays import Array

RUN_OFF = 1e6  # Times a number's size at the start, or 1.


def noise(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """If f differs from itself by a clear gain, no comparison can confirm a minimum."""
    look, again = scout.probe(look, point.x)
    least = scout.clear_gain(point, origin) + CLEAR_GAIN**2 * abs(origin.f - point.f)
    return scout.found(look, abs(again.f - point.f) > least, Finding.NOISE)


def wrong_gradient(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """Over a short step, f changes by an amount between what the slopes at its two ends give."""
    xp, eps = scout.xp, scout.space.eps
    rounding = eps * (1e3 * abs(point.f) + abs(origin.f - point.f))

    def test(look: Look, step: Array) -> tuple[Look, Array]:
        look, one = scout.probe(look, point.x + step)
        look, other = scout.probe(look, point.x - step)
        first, second = (xp.dot(end.g, one.x - other.x) for end in (one, other))
        slack = abs(first - second) + 0.1 * abs(first + second) + rounding
        is_wrong = abs(one.f - other.f - (first + second) / 2) > slack
        return scout.found(look, is_wrong, Finding.WRONG_GRADIENT), (one.g == 0) & (other.g == 0)

    step = eps ** (1 / 3) * sizes(xp, point.x, origin) * scout.pattern
    look, is_unfelt = test(look, step)
    # The curvature along the other coordinates may hide that the slope of these is missing.
    return test(look, is_unfelt * step)[0] if is_unfelt.any() and not is_unfelt.all() else look


def brink(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """A logarithm falls in ever wider steps before it underflows, and a search stops on the last."""
    xp, least = scout.xp, scout.clear_gain(point, origin)

    def stride(state: tuple[Look, Array], x: Array, ceiling: Array) -> tuple[Look, Array]:
        look, probe = scout.probe(state[0], x, bottom=-np.inf)
        goes_on = xp.isfinite(probe.f) & (probe.f <= ceiling)
        return scout.found(look, probe.f == -np.inf, Finding.BRINK), goes_on

    slopes = abs(point.x) * scout.space.free_gradient(xp, point)
    level = (point.g == 0) * (abs(point.x) != origin.size) * scout.pattern
    for way in xp.where(xp.largest(slopes) > least, -slopes / xp.largest(slopes), 0.0), level, -level:
        step = way * abs(point.x)
        goes_on = (xp.largest(step) > 0) & look.is_empty
        for share in 0.001, 0.004, 0.016, 0.064, 0.256:
            look, goes_on = xp.when(goes_on, stride, (look, goes_on), point.x + share * step, point.f + least)
    return look


def edge(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """Where f or its gradient ends in NaN, each step downhill fails, though f may fall along the edge."""
    xp, space = scout.xp, scout.space
    size = sizes(xp, point.x, origin)

    def unless_it_rises_first(look: Look, point: Point, x: Array) -> Look:
        """For a number far smaller than the others, the step was huge, and f may have overflowed."""
        most = xp.where(point.x == 0, np.inf, CLEAR_MOVE * abs(point.x))
        look, probe = scout.probe(look, np.clip(x, point.x - most, point.x + most))
        rises = probe.is_finite(xp) & (probe.f - point.f > 100 * space.eps * abs(point.f))
        return scout.found(look, xp.no(rises), Finding.EDGE)

    for way in np.sign(point.g), size * point.g, point.g / size:
        x = point.x - space.eps**0.6 * size * way / xp.maximum(xp.largest(way), 1e-300)
        if space.box is not None:  # An edge that the user has named is no fault.
            x = xp.where(space.blocks(x, -point.g), point.x, x)
        look, probe = scout.probe(look, x)
        look = xp.when(xp.no(probe.is_finite(xp)), unless_it_rises_first, look, point, x)
    return look


def wall(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """An edge where f jumps up, as with `return 1e10` for an x that is not allowed."""
    xp, space = scout.xp, scout.space
    size = sizes(xp, point.x, origin)
    way = size * space.free_gradient(xp, point)

    def test(look: Look, point: Point, origin: Origin, step: Array) -> Look:
        rises, moves = {}, {}
        for multiple in 1, 10, -1, -10:
            look, probe = scout.probe(look, point.x + multiple * step)
            rises[multiple], moves[multiple] = probe.f - point.f, xp.dot(probe.x - point.x, point.g)
        for side in 1, -1:  # Differences that reach over the wall point away from it.
            is_high = rises[side] > xp.maximum(
                1e-3 * (abs(point.f) + abs(origin.f - point.f)), 10 * rises[-side]
            )
            is_level = rises[10 * side] < 2 * rises[side]
            is_free = abs(moves[10 * side]) > 2 * abs(moves[side])  # Beyond a bound, f is level too.
            look = scout.found(look, is_high & is_level & is_free, Finding.EDGE)
        return look

    step = -2 * space.eps ** (1 / 3) * size * way / xp.largest(way)
    return xp.when(xp.largest(way) > scout.clear_gain(point, origin), test, look, point, origin, step)


def jump(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """A search can stop beside a pole, or where large terms cancel, in a dip of their rounding errors."""
    xp, space = scout.xp, scout.space

    def rise(look: Look, point: Point, multiple: float) -> tuple[Look, Array]:
        x = point.x * (1 + multiple * space.eps * scout.pattern)
        if scout.has_only_values:
            return look, scout.value(x) - point.f
        look, probe = scout.probe(look, x)
        return look, probe.f - point.f

    def test(multiple: float, look: Look, point: Point, origin: Origin) -> Look:
        def test_further(look: Look, point: Point, near: Array) -> Look:
            look, far = rise(look, point, 10 * multiple)  # Even beside a root's cusp, f rises on.
            return scout.found(look, far < 2.5 * abs(near), Finding.JUMP)

        look, near = rise(look, point, multiple)
        # At a minimum of 0 and from a good start, f has no scale but that of its terms, taken as 1.
        is_large = abs(near) > 1e-3 * (abs(point.f) + abs(origin.f - point.f)) + space.eps**0.5
        return xp.when(is_large, test_further, look, point, near)

    look = test(30, look, point, origin)
    is_steep = xp.largest(space.free_gradient(xp, point) * point.x) > scout.clear_gain(point, origin)
    for multiple in -50, 70, -110:  # Two points may happen to round alike.
        look = xp.when(is_steep, functools.partial(test, multiple), look, point, origin)
    return look


def pole_at_zero(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """A number that has all but vanished, such as a variance, makes no clear move however much f gains."""
    xp, eps = scout.xp, scout.space.eps
    is_vanishing = (abs(point.x) < eps**0.75 * sizes(xp, point.x, origin)) & (point.g * point.x > 0)
    least = CLEAR_GAIN * abs(origin.f - point.f) + 100 * eps * abs(point.f)

    def test(look: Look, point: Point, step: Array, least: Array) -> Look:
        look, probe = scout.probe(look, point.x - step)
        return scout.found(look, xp.no(point.f - probe.f <= least), Finding.POLE)

    step = xp.where(is_vanishing, point.x / 2, 0.0)
    return xp.when(xp.dot(point.g, step) > least, test, look, point, step, least)


def coarse_x(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """x was given in float64, but f's constants made it float32, which may be too coarse, as for a date."""
    eps, floor = scout.space.eps, 0.01  # At an exact fit from a good start, f has no scale.
    least = CLEAR_GAIN * abs(point.f) + 100 * eps * abs(origin.f - point.f) + floor
    for side in 1, -1:
        look, probe = scout.probe(look, point.x * (1 + side * eps * np.sign(scout.pattern)))
        look = scout.found(look, probe.f - point.f > least, Finding.COARSE)
    return look


def run_off(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """Numbers that approach a limit of f at infinity stop only where rounding hides their gain."""
    xp, least = scout.xp, scout.clear_gain(point, origin)
    is_far = (abs(point.x) > RUN_OFF * np.maximum(origin.size, 1)) & (scout.room(point.x, point.x) == np.inf)

    def test(look: Look, point: Point, is_far: Array, least: Array) -> Look:
        rises = []
        for factor in 10, 0.1, 1 / xp.largest(is_far * point.x):
            look, probe = scout.probe(look, xp.where(is_far, factor * point.x, point.x))
            rises.append(probe.f - point.f)
        further, nearer, back = rises  # Where only their ratios matter, f is as low back at a size of 1.
        is_level = further <= 1e-3 * least + 100 * scout.space.eps * abs(point.f)
        is_limit = is_level & (nearer <= least) & xp.no(back <= least)
        return scout.found(look, is_limit, Finding.RUN_OFF)

    return xp.when(xp.largest(is_far), test, look, point, is_far, least)


def above_start(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """A long step can throw x so far that nothing nearby is lower. The start still is."""
    xp = scout.xp
    is_elsewhere = xp.largest((abs(point.x) - origin.size) / sizes(xp, point.x, origin)) > CLEAR_MOVE
    return scout.found(look, has_risen(scout.space, point, origin) & is_elsewhere, Finding.ABOVE_START)
