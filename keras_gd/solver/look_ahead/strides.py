"""A search by Shor's method: any count of kinks or stiff directions, among not too many numbers."""

import numpy as np

from keras_gd.solver.look_ahead.scout import STEP, Finding, Look, Scout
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
    look, units = _first_strides(scout, look, point, origin, size)
    if scout.has_only_values:
        mirrored.follow(np.diag(units))
    look, start = free.probe(look, point.x)
    memory = method.start(xp, free.space, start, origin, units, 1e-3 * free.clear_gain(point, origin))
    look, best = free.descent(look, start, origin, method, memory, min(200 + 40 * scout.size, MOST_STRIDES))
    look, best = scout.probe(look, mirrored.image(best.x))
    return scout.weighed(look, point, origin, best, Finding.LOWER)


def _first_strides(scout: Scout, look: Look, point: Point, origin: Origin, size: Array) -> tuple[Look, Array]:
    """In its own size, a coordinate that is passing through 0 would hardly move. But f may end at 0."""
    xp, box = scout.xp, scout.space.box
    wide = xp.maximum(size, reach(xp, point.x, origin))
    look, probe = scout.probe(look, point.x - STEP * wide * np.sign(point.x))
    size = xp.where(xp.isfinite(probe.f), wide, size)
    return look, STEP * (size if box is None else np.minimum(size, 100 * (box.upper - box.lower)))


class _Mirrored:
    """f, mirrored at each bound, which makes that one more kink. A clipped stride would leave the others."""

    def __init__(self, scout: Scout) -> None:
        self._scout, self.space = scout, scout.space._replace(box=None)

    def image(self, x: Array) -> Array:
        return self._folded(x)[0]

    def _folded(self, x: Array) -> tuple[Array, Array]:
        box = self._scout.space.box
        return (x, False) if box is None else box.folded(x)

    def follow(self, axes: Array) -> None:
        """Differences along a search's own axes are short only across the kinks."""
        self._steps = DIFFERENCE * axes

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        scout, (image, is_turned) = self._scout, self._folded(x)
        if scout.has_only_values:
            return np.float64(scout.value(image)), self._by_differences(x)
        _, f, g = scout.point(image)
        return f, np.where(is_turned, -g, g)

    def _by_differences(self, x: Array) -> Array:
        scout = self._scout
        ahead, behind = (self.space.nearest(scout.xp, x + side * self._steps) for side in (1, -1))
        high, low = (np.array([scout.value(row) for row in self.image(rows)]) for rows in (ahead, behind))
        if not np.isfinite(high - low).all():
            return np.full_like(x, np.nan)
        return np.linalg.lstsq(ahead - behind, high - low)[0]
