"""The test of a stop: is there a point that is both clearly lower and clearly elsewhere?"""

import dataclasses
import enum
import itertools
from typing import NamedTuple

import numpy as np

from keras_gd import stop
from keras_gd.problem import Problem
from keras_gd.solver.arrays import Vectors
from keras_gd.solver.drivers.base import Driver
from keras_gd.solver.loop import Loop
from keras_gd.solver.methods.base import Origin, Point, Space
from keras_gd.solver.methods.descent import LBFGS, Memory, sizes
from keras_gd.support.arrays import Array

STEPS = 60
CLEAR_GAIN, CLEAR_MOVE = 1e-4, 1e-3  # Shares of f, and of a coordinate's size.
NUDGE = 1e-4
RAMP_DECADES = 40
LEVEL_GROUPS, LEVEL_REACHES = 8, 2.0 ** np.arange(-7, 5)  # Of a coordinate's size.
NUMB = 1e-5  # f does not feel a coordinate if doubling it would change f by less than this share.


class Finding(enum.IntEnum):
    UNTESTED = 0
    NOTHING = enum.auto()
    LOWER = enum.auto()
    LOWER_OFF_THE_GRADIENT = enum.auto()  # A saddle, a maximum, a kink or a plateau.
    EDGE = enum.auto()
    WRONG_GRADIENT = enum.auto()
    NOISE = enum.auto()
    FLAT = enum.auto()  # f never changed, and does not nearby.


class Look(NamedTuple):
    """`seen` is the point that decided the finding or, if nothing was found, the lowest."""

    seen: Point
    finding: Array = 0
    evaluations: Array = 0.0


class Doubts(NamedTuple):
    """What cannot be taken on trust."""

    values: bool  # f may be random.
    gradient: bool


def doubts_about(problem: Problem) -> Doubts:
    if problem.traced is not None:
        return Doubts(problem.traced.graph.is_random, False)
    return Doubts(True, problem.method in ("autodiff", "function"))


class _Scout(LBFGS):
    """Starts in each coordinate's own units, where the run that it tests most likely did not."""

    def start(self, xp: Vectors, space: Space, point: Point, origin: Origin, scaled: bool = True) -> Memory:
        return super().start(xp, space, point, origin, scaled)


def _scale_of_f(xp: Vectors, point: Point, origin: Origin) -> Array:
    """Neither a large constant in f nor a start far uphill must hide a gain."""
    return xp.minimum(abs(point.f), abs(origin.f - point.f))


def clear_gain(xp: Vectors, space: Space, point: Point, origin: Origin) -> Array:
    return CLEAR_GAIN * _scale_of_f(xp, point, origin) + 100 * space.eps * abs(point.f)


def relative_move(xp: Vectors, point: Point, other: Point, origin: Origin) -> Array:
    return xp.largest((other.x - point.x) / sizes(xp, point.x, origin))


def _reach(xp: Vectors, point: Point, origin: Origin) -> Array:
    """The sizes, with the largest for a coordinate that has only been 0."""
    size = sizes(xp, point.x, origin)
    return xp.where((point.x == 0) & (origin.size == 0), xp.largest(size), size)


def _found(xp: Vectors, look: Look, condition: Array, finding: Finding) -> Look:
    return look._replace(finding=xp.where(condition, int(finding), look.finding))


class LookAhead:
    """Each test takes and returns a `Look`, and runs only for the starts where nothing was found yet."""

    def __init__(self, loop: Loop, size: int, doubts: Doubts) -> None:
        scout = _Scout(50 if size <= 10_000 else 5)
        self.loop = dataclasses.replace(loop, method=scout, rule=stop.max_iterations(STEPS))
        self.xp, self.space = loop.xp, loop.space
        self._can_move = self.space.box is None or np.any(self.space.box.lower < self.space.box.upper)
        random = np.random.default_rng(0)
        self._pattern = random.uniform(0.5, 1, size) * random.choice([-1, 1], size)
        self._tests = [
            *([self._of_noise] if doubts.values else []),
            *([self._of_the_gradient] if doubts.gradient else []),
            self._from_here,
            self._from_nearby,
            self._across,
            self._off_a_plateau,
            self._down_a_ramp,
            self._over_a_step,
            self._at_an_edge,
        ]
        if isinstance(loop.method, LBFGS) and not loop.rule.needs:
            self._tests.remove(self._from_here)  # The run itself ended with just that.

    def __call__(self, point: Point, origin: Origin) -> Look:
        xp = self.xp
        point = Point(*(xp.cast(part, "float64") for part in point))
        look = Look(point, int(Finding.NOTHING))
        for test in self._tests:
            look = xp.when(look.finding == Finding.NOTHING, test, look, point, origin)
        return look

    def _probe(self, look: Look, x: Array) -> tuple[Look, Point]:
        probe = self.loop.point(self.space.nearest(self.xp, x))
        return look._replace(evaluations=look.evaluations + 1), probe

    def _weighed(self, look: Look, point: Point, origin: Origin, other: Point, finding: Finding) -> Look:
        xp = self.xp
        is_lower = point.f - other.f > clear_gain(xp, self.space, point, origin)
        # Far from 0, a move can be tiny beside x and still gain a fair share of what the whole run did.
        rivals_run = point.f - other.f > 0.01 * abs(origin.f - point.f)
        least_move = xp.where(rivals_run, min(CLEAR_MOVE, 10 * self.space.eps**0.5), CLEAR_MOVE)
        is_found = is_lower & (relative_move(xp, point, other, origin) > least_move)
        is_kept = (look.finding == Finding.NOTHING) & (is_found | (other.f < look.seen.f))
        return Look(
            xp.when(is_kept, lambda _, new: new, look.seen, other),
            xp.where(is_kept & is_found, int(finding), look.finding),
            look.evaluations,
        )

    def _descended(self, look: Look, point: Point, origin: Origin, start: Point, finding: Finding) -> Look:
        driver = Driver(self.loop)
        course = driver.finish(driver.begin(start, origin))
        if driver.is_interrupted:
            raise KeyboardInterrupt
        look = look._replace(evaluations=look.evaluations + course.evaluations - 1)
        return self._weighed(look, point, origin, course.best, finding)

    def _of_noise(self, look: Look, point: Point, origin: Origin) -> Look:
        """If f differs from itself by a clear gain, no comparison can confirm a minimum."""
        look, again = self._probe(look, point.x)
        least = clear_gain(self.xp, self.space, point, origin) + CLEAR_GAIN**2 * abs(origin.f - point.f)
        return _found(self.xp, look, abs(again.f - point.f) > least, Finding.NOISE)

    def _from_here(self, look: Look, point: Point, origin: Origin) -> Look:
        return self._descended(look, point, origin, point, Finding.LOWER)

    def _from_nearby(self, look: Look, point: Point, origin: Origin) -> Look:
        """No gradient leads away from a saddle, but one does from beside it."""
        xp = self.xp
        size = _reach(xp, point, origin)
        look, one = self._probe(look, point.x + NUDGE * size * self._pattern)
        look, other = self._probe(look, point.x - NUDGE * size * self._pattern)
        is_other = (other.f < one.f) | xp.no(xp.isfinite(one.f)) | (xp.largest(one.x - point.x) == 0)
        start = xp.when(is_other, lambda _, new: new, one, other)
        return self._descended(look, point, origin, start, Finding.LOWER_OFF_THE_GRADIENT)

    def _across(self, look: Look, point: Point, origin: Origin) -> Look:
        """Trusts only values of f."""
        xp = self.xp
        step = 4 * CLEAR_MOVE * sizes(xp, point.x, origin) * self._pattern
        is_flat = point.f == origin.f
        for x in point.x + step, point.x - step:
            look, probe = self._probe(look, x)
            look = self._weighed(look, point, origin, probe, Finding.LOWER_OFF_THE_GRADIENT)
            is_flat = is_flat & (probe.f == point.f) & (xp.largest(probe.g) == 0)
        return _found(xp, look, is_flat & self._can_move, Finding.FLAT)

    def _off_a_plateau(self, look: Look, point: Point, origin: Origin) -> Look:
        """A coordinate that f does not feel has often run far into the tail of an exponential."""
        xp = self.xp
        look, probe = self._probe(look, point.x * (1 + 0.01 * self._pattern))
        slopes = xp.maximum(abs(point.g), abs(probe.g))
        is_numb = slopes * abs(point.x) <= NUMB * _scale_of_f(xp, point, origin)
        is_numb = is_numb & (abs(point.x) > CLEAR_MOVE * sizes(xp, point.x, origin))

        def shrink(look: Look, point: Point, origin: Origin, is_numb: Array) -> Look:
            for share in 0.5, 0.25, 0.1, 0.03, 0.01, 0.001, 0.0:
                look, probe = self._probe(look, xp.where(is_numb, share * point.x, point.x))
                look = self._weighed(look, point, origin, probe, Finding.LOWER_OFF_THE_GRADIENT)
            return look

        return xp.when(xp.largest(is_numb), shrink, look, point, origin, is_numb)

    def _down_a_ramp(self, look: Look, point: Point, origin: Origin) -> Look:
        """A coordinate whose slope stays the same nearby may be far smaller than it has to become."""
        xp = self.xp
        size, g = sizes(xp, point.x, origin), self.space.free_gradient(xp, point)
        look, probe = self._probe(
            look, point.x + 0.01 * xp.maximum(abs(point.x), origin.size) * self._pattern
        )
        way = xp.where(abs(probe.g - g) < 0.5 * abs(g), -g, 0.0)
        step, reaches = way / xp.largest(way / size), 0.01 * 10.0 ** np.arange(RAMP_DECADES)
        return self._walked(look, point, origin, step, reaches, Finding.LOWER)

    def _over_a_step(self, look: Look, point: Point, origin: Origin) -> Look:
        """Where f rounds, a slope of 0 says nothing: the level stretch may end in a step down."""
        xp = self.xp
        size = _reach(xp, point, origin)
        look, probe = self._probe(look, point.x + 0.01 * size * self._pattern)
        is_level = (point.g == 0) | (probe.g == 0)
        groups = xp.where(is_level, np.cumsum(is_level, -1) % LEVEL_GROUPS, -1)
        for group, way in itertools.product(np.unique(groups[is_level]), (1, -1)):
            step = xp.where(groups == group, way * size * self._pattern, 0.0)
            look = self._walked(look, point, origin, step, LEVEL_REACHES, Finding.LOWER_OFF_THE_GRADIENT)
        return look

    def _walked(
        self, look: Look, point: Point, origin: Origin, step: Array, reaches: Array, finding: Finding
    ) -> Look:
        """Probes ever longer multiples of a step, until f rises."""
        xp = self.xp

        def stride(
            state: tuple[Look, Array], point: Point, origin: Origin, step: Array
        ) -> tuple[Look, Array]:
            look, probe = self._probe(state[0], point.x + step)
            look = self._weighed(look, point, origin, probe, finding)
            has_not_risen = probe.f <= point.f + 4 * self.space.eps * abs(point.f)
            is_downhill = finding is Finding.LOWER_OFF_THE_GRADIENT or xp.dot(probe.g, step) < 0
            return look, has_not_risen & is_downhill & (look.finding == Finding.NOTHING)

        goes_on = (xp.largest(step) > 0) & (look.finding == Finding.NOTHING)
        for reach in reaches:
            if not np.count_nonzero(goes_on):
                break
            look, goes_on = xp.when(goes_on, stride, (look, goes_on), point, origin, reach * step)
        return look

    def _at_an_edge(self, look: Look, point: Point, origin: Origin) -> Look:
        """Where f or its gradient ends in NaN, each step downhill fails, though f may fall along the edge."""
        xp, space = self.xp, self.space
        size = sizes(xp, point.x, origin)
        for way in np.sign(point.g), size * point.g, point.g / size:
            x = point.x - space.eps**0.6 * size * way / xp.maximum(xp.largest(way), 1e-300)
            if space.box is not None:  # An edge that the user has named is no fault.
                x = xp.where(space.blocks(x, -point.g), point.x, x)
            look, probe = self._probe(look, x)
            is_inside = xp.isfinite(probe.f) & xp.isfinite(xp.largest(probe.g))
            look = _found(xp, look, xp.no(is_inside), Finding.EDGE)
        return look

    def _of_the_gradient(self, look: Look, point: Point, origin: Origin) -> Look:
        """Over a short step, f changes by an amount between what the slopes at its two ends give."""
        xp = self.xp
        step = self.space.eps ** (1 / 3) * sizes(xp, point.x, origin) * self._pattern
        look, one = self._probe(look, point.x + step)
        look, other = self._probe(look, point.x - step)
        first, second = (xp.dot(end.g, one.x - other.x) for end in (one, other))
        slack = abs(first - second) + 0.1 * abs(first + second) + 1e3 * self.space.eps * abs(point.f)
        is_wrong = abs(one.f - other.f - (first + second) / 2) > slack + self.space.eps * abs(
            origin.f - point.f
        )
        return _found(xp, look, is_wrong, Finding.WRONG_GRADIENT)
