"""More kinks than a search can keep apart, as under an L1 penalty on thousands of numbers."""

import functools

import numpy as np

from keras_gd.solver.look_ahead.scout import STEP, Finding, Look, Scout
from keras_gd.solver.methods.base import Origin, Point
from keras_gd.solver.methods.heavy_ball import STEPS, HeavyBall
from keras_gd.support.arrays import Array

PUSHES = 30, 2  # What one push changes f by, in clear gains: to go far, and then to settle near.
ALIKE = 20


def downhill(scout: Scout, look: Look, point: Point, origin: Origin, size: Array) -> Look:
    xp, size = scout.xp, _evened(size)
    look, beside = scout.probe(look, point.x + STEP * size * scout.pattern)
    slopes = size * scout.space.free_gradient(xp, beside)
    rates = size**2 * scout.clear_gain(point, origin) / xp.dot(slopes, slopes)
    for push in PUSHES:
        is_open = look.is_empty & xp.isfinite(xp.largest(rates))
        look = xp.when(is_open, functools.partial(_rolled, scout), look, point, origin, push * rates)
    return look


def _evened(size: Array) -> Array:
    """Sizes are measured roughly, and one that is too large would take all the push."""
    typical, high = np.percentile(size, [50, 95], -1, keepdims=True)
    size = np.minimum(size, high)
    return np.where((size < ALIKE * typical) & (typical < ALIKE * size), typical, size)


def _rolled(scout: Scout, look: Look, point: Point, origin: Origin, rates: Array) -> Look:
    method = HeavyBall()
    memory = method.start(scout.xp, scout.space, point, origin, rates)
    look, best = scout.descent(look, point, origin, method, memory, STEPS)
    return scout.weighed(look, point, origin, best, Finding.LOWER)
