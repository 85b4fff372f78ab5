"""A few kinks or stiff directions, as from a penalty, among any count of numbers."""

import numpy as np

from keras_gd.solver.look_ahead.scout import CLEAR_MOVE, STEP, Finding, Look, Scout
from keras_gd.solver.methods.base import Origin, Point
from keras_gd.solver.methods.descent import reach
from keras_gd.support.arrays import Array

MOST_CREASES = 8


def along_creases(scout: Scout, look: Look, point: Point, origin: Origin, size: Array = None) -> Look:
    """The gradient changes most across them, so the way down is cleared of each change that it meets."""
    xp = scout.xp
    whole = reach(xp, point.x, origin) if size is None else size
    size = whole * np.all([scout.room(point.x, side * whole) > STEP for side in (1, -1)], 0)
    step, best = CLEAR_MOVE * scout.pattern, point
    normals: list[Array] = []
    for _ in range(MOST_CREASES):
        with scout.with_step(min(scout.space.eps ** (1 / 3), CLEAR_MOVE / 5), whole):
            look, one = scout.probe(look, best.x + size * step)
            look, other = scout.probe(look, best.x - size * step)
        normal, way = size * (one.g - other.g), -size * (one.g + other.g)
        for earlier in normals:
            normal = normal - xp.dot(normal, earlier) * earlier
        normals.append(np.nan_to_num(normal / xp.norm(normal)))
        for earlier in normals:
            way = way - xp.dot(way, earlier) * earlier
        step = np.nan_to_num(STEP * way / xp.largest(way))
        look, best = scout.lowest_along(look, best, size * step)
    return scout.weighed(look, point, origin, best, Finding.LOWER)
