"""In float32, the short steps of a descent cannot feel the floor of a narrow, slanting valley."""

import numpy as np

from keras_gd.solver.look_ahead import creases, strides
from keras_gd.solver.look_ahead.scout import Look, Scout
from keras_gd.solver.look_ahead.searches import short_descent, units_of_curvature
from keras_gd.solver.methods.base import Origin, Point
from keras_gd.solver.methods.descent import reach

FEW = 10  # Up to so many numbers, the search costs little more than to ask if it is needed.


def along_the_floor(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """Where there is no such valley, a descent from a fair way off comes back to x."""
    if not strides.suits(scout):
        return creases.along_creases(scout, look, point, origin)
    xp, is_lost = scout.xp, np.True_
    if scout.size > FEW:
        size = reach(xp, point.x, origin)
        look, away = scout.probe(look, point.x + 0.1 * size * scout.pattern)
        look, back = short_descent(scout, look, away, origin, None)
        # In each one's own size, or an intercept that has hardly left 0 would not count.
        is_lost = xp.norm((back.x - point.x) / size) > 0.01 * xp.norm((away.x - point.x) / size)

    def search(look: Look, point: Point, origin: Origin) -> Look:
        look, units = units_of_curvature(scout, look, point, origin)
        return strides.downhill(scout, look, point, origin, units)

    return xp.when(is_lost, search, look, point, origin)
