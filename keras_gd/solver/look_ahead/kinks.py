"""At a kink, each gradient leads across it, and the way down leads along it."""

import functools
from collections.abc import Callable

import numpy as np

from keras_gd.solver.look_ahead import creases, rolling, strides
from keras_gd.solver.look_ahead.scout import STEP, Finding, Look, Scout, scale_of_f
from keras_gd.solver.look_ahead.searches import BALANCINGS, units_of_curvature
from keras_gd.solver.methods.base import Origin, Point
from keras_gd.solver.methods.descent import reach, sizes
from keras_gd.support.arrays import Array


def across(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """Trusts only values of f. They also show whether f is flat here, or has a kink."""
    xp, box = scout.xp, scout.space.box
    look, probes, is_kink = _probed(scout, look, point, sizes(xp, point.x, origin))
    is_flat = (point.f == origin.f) & (box is None or np.any(box.lower < box.upper))
    for probe in probes:
        look = scout.weighed(look, point, origin, probe, Finding.LOWER_OFF_THE_GRADIENT)
        is_flat = is_flat & (probe.f == point.f) & (xp.largest(probe.g) == 0)
    look = scout.found(look, is_flat, Finding.FLAT)
    # Numbers that have all but reached a kink at 0 are too small for those probes to cross it.
    may_hide = not (strides.suits(scout) or scout.has_only_values)
    is_open = (is_kink | may_hide) & look.is_empty
    return xp.when(is_open, functools.partial(_along, scout), look, point, origin)


def _probed(scout: Scout, look: Look, point: Point, size: Array) -> tuple[Look, list[Point], Array]:
    """A point on either side, and whether there may be a kink between them."""
    xp, probes, bend, defect = scout.xp, [], 0.0, 0.0
    for side in 1, -1:
        look, probe = scout.probe(look, point.x + side * STEP * size * scout.pattern)
        # The trapezoid rule is exact for a parabola, and its next error cancels between the two sides.
        move = probe.x - point.x
        bend = bend + xp.dot(probe.g - point.g, move)
        defect = defect + probe.f - point.f - xp.dot(probe.g + point.g, move) / 2
        probes.append(probe)
    return look, probes, xp.no(abs(defect) <= 0.01 * abs(bend) + 100 * scout.space.eps * abs(point.f))


def _along(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """The start may be no guide to the sizes here: on the right scale, a sharp bend is no kink."""
    xp = scout.xp
    find_units = _units_by_values if scout.has_only_values else units_of_curvature
    look, units = find_units(scout, look, point, origin)
    size = xp.maximum(abs(point.x), units)
    with scout.with_step(scout.space.eps**0.5, size):
        look, here = scout.probe(look, point.x)
        look, probes, is_kink = _probed(scout, look, here, size)
    # A run with differences can also stop on a slope between two kinks.
    is_kink = is_kink | (xp.minimum(*(probe.f for probe in probes)) <= point.f)
    for search in _searches(scout):
        is_open = is_kink & look.is_empty
        look = xp.when(is_open, functools.partial(search, scout), look, point, origin, size)
    return look


def _searches(scout: Scout) -> list[Callable[..., Look]]:
    if strides.suits(scout):
        return [strides.downhill]
    by_gradients = [] if scout.has_only_values else [rolling.downhill]
    return [creases.along_creases, *by_gradients, _along_creases_by_reach]


def _along_creases_by_reach(scout: Scout, look: Look, point: Point, origin: Origin, size: Array) -> Look:
    """In its own size, a coordinate that is passing through 0 would hardly move."""
    most = creases.FEW if scout.has_only_values else creases.most_among(scout.size)
    return creases.along_creases(scout, look, point, origin, most=most)


def _units_by_values(scout: Scout, look: Look, point: Point, origin: Origin) -> tuple[Look, Array]:
    """`units_of_curvature` without differences, whose steps may reach across many kinks."""
    target, units = 0.01 * scale_of_f(scout.xp, point, origin), STEP * reach(scout.xp, point.x, origin)
    for _ in range(BALANCINGS):
        moves = (units * np.eye(1, scout.size, j)[0] for j in range(scout.size))
        rises = np.array([max(scout.value(point.x + move), scout.value(point.x - move)) for move in moves])
        units = units * np.nan_to_num((target / abs(rises - point.f)) ** 0.75, nan=0.1).clip(1e-2, 1e2)
    return look, 10 * units
