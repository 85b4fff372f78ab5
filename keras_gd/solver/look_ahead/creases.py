"""Some kinks or stiff directions, as from a penalty, among any count of numbers."""

import numpy as np

from keras_gd.solver.look_ahead.scout import CLEAR_MOVE, STEP, Finding, Look, Scout
from keras_gd.solver.methods.base import Origin, Point
from keras_gd.solver.methods.descent import reach
from keras_gd.support.arrays import Array

FEW, MANY = 8, 300
LARGEST_TABLE = 2_000_000  # Numbers in all the normals.


def most_among(size: int) -> int:
    return min(max(LARGEST_TABLE // size, FEW), MANY)


def along_creases(
    scout: Scout, look: Look, point: Point, origin: Origin, size: Array = None, most: int = FEW
) -> Look:
    """The gradient changes most across them, so the way down is cleared of each change that it meets."""
    xp = scout.xp
    whole = reach(xp, point.x, origin) if size is None else size
    size = whole * np.all([scout.room(point.x, side * whole) > STEP for side in (1, -1)], 0)
    step, best, normals = CLEAR_MOVE * scout.pattern, point, xp.zeros(point.x, most, scout.size)

    def cleared(vector: Array, count: int) -> Array:
        return vector - xp.combined(xp.times(normals, vector, count), normals, count)

    for count in range(most):
        with scout.with_step(min(scout.space.eps ** (1 / 3), CLEAR_MOVE / 5), whole):
            look, one = scout.probe(look, best.x + size * step)
            look, other = scout.probe(look, best.x - size * step)
        normal = cleared(cleared(size * (one.g - other.g), count), count)  # Once leaves rounding errors.
        normals[..., count, :] = np.nan_to_num(normal / xp.norm(normal))
        way = cleared(-size * (one.g + other.g), count + 1)
        step = np.nan_to_num(STEP * way / xp.largest(way))
        look, best = scout.lowest_along(look, best, size * step)
    return scout.weighed(look, point, origin, best, Finding.LOWER)
