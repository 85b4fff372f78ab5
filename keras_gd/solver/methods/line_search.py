"""A search along a direction for a step that meets the weak Wolfe conditions, one trial at a time."""

import math
from typing import NamedTuple

import numpy as np

from keras_gd.problem.smoothness import SINGLE
from keras_gd.solver.arrays import Vectors
from keras_gd.solver.methods.base import Point, Space
from keras_gd.support.arrays import Array

SUFFICIENT_DECREASE, CURVATURE = 1e-4, 0.9
GROWTH = 4.0
TRIALS_FOR_CURVATURE, TRIALS = 25, 50  # After the first count, any sufficient decrease will do.


class Search(NamedTuple):
    direction: Array
    is_downhill: Array
    length: Array = np.float64(1)  # Python's own numbers would give bools that are slow to join with NumPy's.
    short: Array = np.float64(0)  # The longest length known to be too short.
    long: Array = np.float64("inf")  # The shortest known to be too long.
    trials: Array = np.float64(0)
    short_f: Array = np.float64("inf")
    has_met_nan: Array = np.False_  # At the length `long`.

    @property
    def has_hit_an_edge(self) -> Array:
        """Whether it has closed in on a place where f or its gradient stops being finite."""
        return (self.trials > TRIALS_FOR_CURVATURE) & self.has_met_nan

    def trial(self, xp: Vectors, space: Space, point: Point) -> Array:
        return space.nearest(xp, point.x + self.length * self.direction)


def along(xp: Vectors, space: Space, point: Point, direction: Array) -> Search:
    if space.box is not None:
        is_held = space.blocks(point.x, direction) | space.blocks(point.x, -point.g)
        direction = xp.where(is_held, 0.0, direction)
    slope = xp.dot(point.g, direction)
    is_downhill = (slope < 0) & xp.isfinite(slope)
    return Search(xp.where(is_downhill, direction, xp.zeros_like(direction)), is_downhill)


def judge(
    xp: Vectors, space: Space, point: Point, trial: Point, step: Array, search: Search
) -> tuple[Array, Array, Search]:
    """Whether the trial, `step` away, is accepted; whether the search has failed; and how it goes on."""
    slope, new_slope = xp.dot(point.g, step), xp.dot(trial.g, step)
    free_slope = new_slope if space.box is None else xp.dot(space.free_gradient(xp, trial), step)
    drop, noise = point.f - trial.f, 2 * space.eps * abs(point.f)
    is_finite = xp.isfinite(drop) & xp.isfinite(new_slope)
    # Where rounding hides the change in f, the slopes still show a decrease (Hager and Zhang, 2005).
    falls = (drop >= -SUFFICIENT_DECREASE * slope) | ((drop >= -noise) & (new_slope <= -0.8 * slope))
    # A trial above an earlier one has crossed the nearest valley.
    falls = falls & is_finite & (slope < 0) & (trial.f <= search.short_f + noise)
    is_late = search.trials >= TRIALS_FOR_CURVATURE
    accepted = (falls & ((free_slope >= CURVATURE * slope) | is_late)) | space.is_pole(xp, point, trial)

    is_open = search.long == math.inf
    is_short = falls | ((slope == 0) & is_open)  # A step may be too short to change x at all.
    short = xp.where(falls, search.length, search.short)
    long = xp.where(is_short, search.long, search.length)
    parabola = slope / (2 * (slope + drop))
    shrink = xp.where(is_finite, xp.where(parabola > 0.1, xp.minimum(parabola, 0.5), 0.1), 0.25)
    inside = xp.where(short > 0, xp.where(is_late, short, (short + long) / 2), shrink * long)
    length = xp.where(is_short & is_open, GROWTH * search.length, inside)

    # Where values and slopes fit one parabola, shorter trials can gain only what it promises. In single
    # precision they go on, since even steps that gain nothing are needed to learn a valley's curvature.
    is_parabola = abs(drop + (slope + new_slope) / 2) < 1e-3 * (new_slope - slope)
    hope = abs(xp.where(is_parabola & (space.eps < SINGLE), parabola * slope, slope))
    is_hopeless = xp.no(is_short) & (short == 0) & (hope <= noise / 4)
    failed = xp.no(accepted) & (is_hopeless | (search.trials >= TRIALS) | xp.no(search.is_downhill))
    short_f = xp.where(falls, trial.f, search.short_f)
    has_met_nan = xp.where(is_short, search.has_met_nan, xp.no(is_finite))
    return accepted, failed, Search(*search[:2], length, short, long, search.trials + 1, short_f, has_met_nan)
