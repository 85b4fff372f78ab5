"""Goes to points near a stop, and weighs what it finds there."""

import contextlib
import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_gd import stop
from keras_gd.problem.differences import Differences
from keras_gd.solver.arrays import Vectors
from keras_gd.solver.drivers.base import Driver
from keras_gd.solver.loop import Loop
from keras_gd.solver.methods.base import Method, Origin, Point, Space
from keras_gd.solver.methods.descent import sizes
from keras_gd.support.arrays import Array

CLEAR_GAIN, CLEAR_MOVE = 1e-4, 1e-3  # Shares of f, and of a coordinate's size.
STEP = 4 * CLEAR_MOVE  # Of a probe that must be clearly elsewhere.
ADRIFT = 1e-5  # A number whose rounding is this share of the others' size can blur f.


class Finding(enum.IntEnum):
    UNTESTED = 0
    NOTHING = enum.auto()
    LOWER = enum.auto()
    LOWER_OFF_THE_GRADIENT = enum.auto()  # A saddle, a maximum or a plateau.
    EDGE = enum.auto()
    WRONG_GRADIENT = enum.auto()
    NOISE = enum.auto()
    JUMP = enum.auto()
    POLE = enum.auto()
    COARSE = enum.auto()  # x has too few digits.
    BRINK = enum.auto()  # f goes on to −∞ without rising.
    RUN_OFF = enum.auto()  # f nears a limit as x grows.
    ABOVE_START = enum.auto()
    FLAT = enum.auto()  # f never changed, and does not nearby.


class Look(NamedTuple):
    """`seen` is the point that decided the finding or, if nothing was found, the lowest."""

    seen: Point
    finding: Array = 0
    evaluations: Array = 0.0
    unfelt: Array = 0  # How many coordinates never moved, and have no slope here or nearby.

    @property
    def is_empty(self) -> Array:
        """Whether it has found nothing so far."""
        return self.finding == Finding.NOTHING


def scale_of_f(xp: Vectors, point: Point, origin: Origin) -> Array:
    """Neither a large constant in f nor a start far uphill must hide a gain."""
    return xp.minimum(abs(point.f), abs(origin.f - point.f))


def clear_gain(xp: Vectors, space: Space, point: Point, origin: Origin) -> Array:
    return CLEAR_GAIN * scale_of_f(xp, point, origin) + 100 * space.eps * abs(point.f)


def has_risen(space: Space, point: Point, origin: Origin) -> Array:
    """Under a variable's constraint, the start may be a point that is not allowed."""
    return (point.f - origin.f > CLEAR_GAIN * abs(point.f)) & (space.constraint is None)


def relative_move(xp: Vectors, point: Point, other: Point, origin: Origin) -> Array:
    """A coordinate that starts at 0 and is best there has no size, so the largest stands in."""
    size = sizes(xp, point.x, origin)
    is_nearly_done = point.f - other.f < CLEAR_MOVE**2 * (origin.f - point.f)
    is_zero = (origin.size == 0) & (abs(other.x) < xp.maximum(abs(point.x) / 2, 1e-5 * xp.largest(size)))
    return xp.largest((other.x - point.x) / xp.where(is_zero & is_nearly_done, xp.largest(size), size))


class Scout:
    def __init__(
        self, loop: Loop, size: int, differences: Differences | None, value: Callable[[Array], float]
    ) -> None:
        self._loop, self.xp, self.space, self.size = loop, loop.xp, loop.space, size
        self._value, self.has_only_values = value, differences is not None
        self.with_step = differences.with_step if differences else lambda *_: contextlib.nullcontext()
        # Across a narrow feature of f, a smaller move is clear.
        self._clear_move = CLEAR_MOVE * (differences.cuts.min() if differences else 1.0)
        random = np.random.default_rng(0)
        self.pattern = random.uniform(0.5, 1, size) * random.choice([-1, 1], size)

    def clear_gain(self, point: Point, origin: Origin) -> Array:
        return clear_gain(self.xp, self.space, point, origin)

    def found(self, look: Look, condition: Array, finding: Finding) -> Look:
        return look._replace(finding=self.xp.where(condition, int(finding), look.finding))

    def on(self, evaluate: Callable[[Array], Sequence[Array]], space: Space) -> Scout:
        """A scout for another function."""
        loop = dataclasses.replace(self._loop, evaluate=evaluate, space=space)
        return Scout(loop, self.size, None, lambda x: evaluate(x)[0])

    def point(self, x: Array) -> Point:
        return self._loop.point(self.space.nearest(self.xp, x))

    def probe(self, look: Look, x: Array, bottom: float = np.nan) -> tuple[Look, Point]:
        """`bottom` stands for −∞, which is most likely a logarithm's underflow."""
        x, f, g = self.point(x)
        probe = Point(x, self.xp.where(f == -np.inf, bottom, f), g)
        return look._replace(evaluations=look.evaluations + 1), probe

    def value(self, x: Array) -> float:
        """f alone, for one start."""
        return self._value(self.space.nearest(self.xp, x).astype(self.space.dtype))

    def room(self, x: Array, step: Array) -> Array:
        """For each coordinate, the multiple of the step that takes it to a bound."""
        lower, upper = self.space.box or (-np.inf, np.inf)
        return np.where(step == 0, np.inf, (np.where(step > 0, upper, lower) - x) / step)

    def _has_not_risen(self, probe: Point, point: Point) -> Array:
        return probe.f <= point.f + 4 * self.space.eps * abs(point.f)

    def lowest_along(self, look: Look, start: Point, step: Array) -> tuple[Look, Point]:
        """Doubles the step until f rises, or up to the first bound."""
        xp = self.xp

        def stride(state: tuple[Look, Point, Array], x: Array) -> tuple[Look, Point, Array]:
            (look, probe), best = self.probe(state[0], x), state[1]
            lowest = xp.pick(probe.f < best.f, probe, best)
            return look, lowest, self._has_not_risen(probe, best)

        state, most = (look, start, xp.largest(step) > 0), self.room(start.x, step).min(-1, keepdims=True)
        for multiple in 2.0 ** np.arange(20):
            goes_on = state[2] & (multiple < 2 * most + 2)
            if not np.count_nonzero(goes_on):
                break
            state = xp.when(goes_on, stride, state, start.x + np.minimum(multiple, most) * step)
        return state[:2]

    def weighed(self, look: Look, point: Point, origin: Origin, other: Point, finding: Finding) -> Look:
        """With the finding, if `other` is clearly lower and clearly elsewhere."""

        def weigh(look: Look, point: Point, origin: Origin, other: Point) -> Look:
            gain, clear_move = point.f - other.f, self._clear_move
            # Far from 0, a move can be tiny beside x and still gain a fair share of what the whole run did.
            rivals_run = gain > 0.01 * abs(origin.f - point.f)
            least_move = xp.where(rivals_run, min(clear_move, 10 * self.space.eps**0.5), clear_move)
            is_found = gain > self.clear_gain(point, origin)
            is_found = is_found & (relative_move(xp, point, other, origin) > least_move)
            seen = xp.pick(is_found | (other.f < look.seen.f), other, look.seen)
            return self.found(look._replace(seen=seen), is_found, finding)

        xp = self.xp
        return xp.when((other.f < point.f) & look.is_empty, weigh, look, point, origin, other)

    def descent(
        self, look: Look, start: Point, origin: Origin, method: Method, memory: Any, steps: int
    ) -> tuple[Look, Point]:
        """The lowest point of a run by a method, which begins with this memory."""
        driver = Driver(dataclasses.replace(self._loop, method=method, rule=stop.max_iterations(steps)))
        course = driver.finish(driver.begin(start, origin, memory))
        if driver.is_interrupted:
            raise KeyboardInterrupt
        look = look._replace(evaluations=look.evaluations + course.evaluations - 1)
        size = self.xp.largest(sizes(self.xp, start.x, origin))
        is_adrift = self.space.eps * self.xp.largest(course.best.x) > ADRIFT * size
        return self.xp.when(is_adrift, self._brought_back, (look, course.best), start, origin, size)

    def _brought_back(
        self, state: tuple[Look, Point], start: Point, origin: Origin, size: Array
    ) -> tuple[Look, Point]:
        """A number that f ignores, such as a bias before a normalization, drifts off until its rounding
        feigns a gain."""
        xp, (look, best) = self.xp, state
        look, back = self.probe(look, xp.where(abs(best.x) > 3 * size, start.x, best.x))
        blur = self.clear_gain(best, origin)
        for side in 4, -4:
            look, beside = self.probe(look, best.x * (1 + side * self.space.eps * self.pattern))
            blur = xp.maximum(blur, 10 * abs(beside.f - best.f))
        is_feigned = back.f - best.f < xp.minimum(blur, 0.01 * scale_of_f(xp, best, origin))
        is_blurred = start.f - best.f < blur  # Rounding there explains the whole gain.
        return look, xp.pick(is_blurred, start, xp.pick(is_feigned, back, best))

    def walked(
        self, look: Look, point: Point, origin: Origin, step: Array, multiples: Array, finding: Finding
    ) -> Look:
        """Probes ever longer multiples of a step, until f rises."""
        xp = self.xp

        def stride(
            state: tuple[Look, Array], point: Point, origin: Origin, step: Array
        ) -> tuple[Look, Array]:
            look, probe = self.probe(state[0], point.x + step)
            look = self.weighed(look, point, origin, probe, finding)
            is_downhill = finding is Finding.LOWER_OFF_THE_GRADIENT or xp.dot(probe.g, step) < 0
            return look, self._has_not_risen(probe, point) & is_downhill & look.is_empty

        goes_on = (xp.largest(step) > 0) & look.is_empty
        for multiple in multiples:
            if not np.count_nonzero(goes_on):
                break
            look, goes_on = xp.when(goes_on, stride, (look, goes_on), point, origin, multiple * step)
        return look
