"""At a kink, each gradient leads across it, and the way down leads along it."""

import functools

import numpy as np

from keras_gd.solver.look_ahead.scout import CLEAR_MOVE, Finding, Look, Scout
from keras_gd.solver.look_ahead.searches import STEPS
from keras_gd.solver.methods.base import Origin, Point
from keras_gd.solver.methods.bfgs import BFGS, MOST_NUMBERS
from keras_gd.solver.methods.descent import reach, sizes
from keras_gd.support.arrays import Array

MOST_CREASES = 8
ROUGH = 0.01  # The step of long differences, as a share of each coordinate's size.


def across(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """Trusts only values of f. They also show whether f is flat here, or has a kink."""
    xp, box = scout.xp, scout.space.box
    step = _step_across(scout, point, origin)
    is_flat = (point.f == origin.f) & (box is None or np.any(box.lower < box.upper))
    bend = defect = 0.0
    for x in point.x + step, point.x - step:
        look, probe = scout.probe(look, x)
        look = scout.weighed(look, point, origin, probe, Finding.LOWER_OFF_THE_GRADIENT)
        is_flat = is_flat & (probe.f == point.f) & (xp.largest(probe.g) == 0)
        # The trapezoid rule is exact for a parabola, and its next error cancels between the two sides.
        move = probe.x - point.x
        bend = bend + xp.dot(probe.g - point.g, move)
        defect = defect + probe.f - point.f - xp.dot(probe.g + point.g, move) / 2
    look = scout.found(look, is_flat, Finding.FLAT)
    is_kink = abs(defect) > 0.01 * abs(bend) + 100 * scout.space.eps * abs(point.f)
    searches = [along_creases]
    if scout.size <= MOST_NUMBERS:
        # Long differences see past the jumps of a rough f, and short ones reach across no kink.
        searches += [functools.partial(_by_bfgs, ROUGH, STEPS)] * scout.has_only_values
        searches += [functools.partial(_by_bfgs, scout.space.eps**0.5, STEPS + 30 * scout.size)]
    for search in searches:
        is_open = is_kink & (look.finding == Finding.NOTHING)
        look = xp.when(is_open, functools.partial(search, scout), look, point, origin)
    return look


def _by_bfgs(difference: float, steps: int, scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    with scout.with_step(difference):
        look, beside = scout.probe(look, point.x - _step_across(scout, point, origin))
        look, best = scout.descent(look, beside, origin, BFGS(), None, steps)
    return scout.weighed(look, point, origin, best, Finding.LOWER)


def _step_across(scout: Scout, point: Point, origin: Origin) -> Array:
    return 4 * CLEAR_MOVE * sizes(scout.xp, point.x, origin) * scout.pattern


def along_creases(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """For a few kinks or stiff directions, as from a penalty, among any count of numbers. The gradient
    changes most across them, so the way down is cleared of each change that it meets."""
    xp, size = scout.xp, reach(scout.xp, point.x, origin)
    size = size * np.all([scout.room(point.x, side * size) > 4 * CLEAR_MOVE for side in (1, -1)], 0)
    step, best = CLEAR_MOVE * scout.pattern, point
    normals: list[Array] = []
    for _ in range(MOST_CREASES):
        with scout.with_step(scout.space.eps ** (1 / 3)):
            look, one = scout.probe(look, point.x + size * step)
            look, other = scout.probe(look, point.x - size * step)
        normal, way = size * (one.g - other.g), -size * (one.g + other.g)
        for earlier in normals:
            normal = normal - xp.dot(normal, earlier) * earlier
        normals.append(np.nan_to_num(normal / xp.norm(normal)))
        for earlier in normals:
            way = way - xp.dot(way, earlier) * earlier
        step = np.nan_to_num(4 * CLEAR_MOVE * way / xp.largest(way))
        look, lowest = scout.lowest_along(look, point, size * step)
        best = xp.when(lowest.f < best.f, lambda _, new: new, best, lowest)
    return scout.weighed(look, point, origin, best, Finding.LOWER)
