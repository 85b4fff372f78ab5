"""A search by Shor's method: any count of kinks or stiff directions, among not too many numbers."""

import numpy as np

from keras_gd.solver.look_ahead.scout import STEP, Finding, Look, Scout, clear_gain
from keras_gd.solver.methods.base import Origin, Point
from keras_gd.solver.methods.descent import reach
from keras_gd.solver.methods.shor import Shor
from keras_gd.support.arrays import Array

MOST_NUMBERS, MOST_BY_VALUES = 500, 300  # In x. A stride takes time by their square, or by their cube.
MOST_STRIDES = 4000
DIFFERENCE = 0.2  # As a share of a stride.


def suits(scout: Scout) -> bool:
    return scout.size <= (MOST_BY_VALUES if scout.has_only_values else MOST_NUMBERS)


def downhill(scout: Scout, look: Look, point: Point, origin: Origin, size: Array) -> Look:
    xp, mirrored = scout.xp, _Mirrored(scout)
    free = scout.on(mirrored.evaluate, mirrored.space)
    method = Shor(mirrored.follow if scout.has_only_values else None)
    units = STEP * xp.maximum(size, reach(xp, point.x, origin))
    if scout.has_only_values:
        mirrored.follow(np.diag(units))
    look, start = free.probe(look, point.x)
    memory = method.start(
        xp, free.space, start, origin, units, 1e-3 * clear_gain(xp, free.space, point, origin)
    )
    look, best = free.descent(look, start, origin, method, memory, min(200 + 40 * scout.size, MOST_STRIDES))
    look, best = scout.probe(look, mirrored.image(best.x))
    return scout.weighed(look, point, origin, best, Finding.LOWER)


class _Mirrored:
    """f, mirrored at each bound, which makes that one more kink. A clipped stride would leave the others."""

    def __init__(self, scout: Scout) -> None:
        self._scout, self.space = scout, scout.space._replace(box=None)

    def image(self, x: Array) -> Array:
        box = self._scout.space.box
        return x if box is None else 2 * box.clipped(self._scout.xp, x) - x

    def follow(self, axes: Array) -> None:
        """Differences along a search's own axes are short only across the kinks."""
        self._steps = DIFFERENCE * axes

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        scout, image = self._scout, self.image(x)
        if scout.has_only_values:
            return np.float64(scout.value(image)), self._by_differences(x)
        _, f, g = scout.point(image)
        return f, np.where(image == x, g, -g)

    def _by_differences(self, x: Array) -> Array:
        scout = self._scout
        ahead, behind = (self.space.nearest(scout.xp, x + side * self._steps) for side in (1, -1))
        high, low = (np.array([scout.value(row) for row in self.image(rows)]) for rows in (ahead, behind))
        if not np.isfinite(high - low).all():
            return np.full_like(x, np.nan)
        return np.linalg.lstsq(ahead - behind, high - low)[0]
