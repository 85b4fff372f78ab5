"""In float32, the short steps of a descent cannot feel the floor of a narrow, slanting valley."""

import functools

import numpy as np

from keras_gd.solver.look_ahead import creases, strides
from keras_gd.solver.look_ahead.scout import Look, Scout
from keras_gd.solver.look_ahead.searches import short_descent, units_of_curvature
from keras_gd.solver.methods.base import Origin, Point
from keras_gd.solver.methods.descent import reach

FEW = 10  # Up to so many numbers, the search costs little more than to ask if it is needed.


def along_the_floor(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """Not for an exact fit, where all that is left of f is the rounding of x."""
    look, probe = scout.probe(look, point.x * (1 + 30 * scout.space.eps * scout.pattern))
    is_open = scout.xp.no(probe.f - point.f > abs(point.f))
    search = _if_lost if strides.suits(scout) else creases.along_creases
    return scout.xp.when(is_open, functools.partial(search, scout), look, point, origin)


def _if_lost(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """Where there is no such valley, a descent from a fair way off comes back to x."""
    xp, is_lost = scout.xp, np.True_
    if scout.size > FEW:
        size = reach(xp, point.x, origin)
        look, away = scout.probe(look, point.x + 0.1 * size * scout.pattern)
        look, back = short_descent(scout, look, away, origin, None)
        # In each one's own size, or an intercept that has hardly left 0 would not count.
        is_lost = xp.norm((back.x - point.x) / size) > 0.01 * xp.norm((away.x - point.x) / size)

    def search(look: Look, point: Point, origin: Origin) -> Look:
        look, units = units_of_curvature(scout, look, point, origin)
        return strides.downhill(scout, look, point, origin, xp.maximum(abs(point.x), units))

    return xp.when(is_lost, search, look, point, origin)
