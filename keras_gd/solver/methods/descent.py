"""The methods that search along a line: L-BFGS (Liu and Nocedal, 1989) and steepest descent."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from keras_gd.solver.arrays import Vectors
from keras_gd.solver.methods import history as histories
from keras_gd.solver.methods import line_search
from keras_gd.solver.methods.base import Decision, Method, Origin, Point, Space
from keras_gd.support import arguments
from keras_gd.support.arrays import Array

FIRST_STEP = 0.1
PATIENCE = 5  # Negligible steps in a row that end a leg.
CRAWL = 1e-4  # A step along an edge is negligible if it gains less than this share of the whole fall.
LEG = 300  # Steps after which the units are chosen afresh; in units of 1, at least ten for each variable.
FEW = 100  # With more variables than this, a restart loses more than new units gain.


class Leg(NamedTuple):
    """A stretch of a run in fixed units: either 1, or each coordinate's size when the leg began."""

    search: line_search.Search
    history: Any
    squared_units: Array
    rate: Array  # The inverse of the latest curvature.
    is_scaled: Array
    steps: Array = 0.0
    negligible: Array = 0.0  # Steps in a row.
    is_idle: Array = np.True_  # All its steps were negligible.


class Memory(NamedTuple):
    leg: Leg
    idle_legs: Array
    origin: Origin


class Descent(Method):
    """No one choice of units suits every problem, so legs in both kinds of unit take turns. The run ends
    when a leg of each kind was idle."""

    def start(self, xp: Vectors, space: Space, point: Point, origin: Origin, units: Array = None) -> Memory:
        """`units` are those of the first leg, if not 1."""
        pairs = self.pairs(point.x.shape[-1])
        history = histories.empty(xp, point.x, pairs) if pairs else ()
        return Memory(_begin(xp, space, point, history, np.bool_(units is not None), units), 0.0, origin)

    def propose(
        self, xp: Vectors, space: Space, point: Point, memory: Memory, updates: Array
    ) -> tuple[Array, Memory]:
        return memory.leg.search.trial(xp, space, point), memory

    def judge(self, xp: Vectors, space: Space, point: Point, trial: Point, memory: Memory) -> Decision:
        leg, step = memory.leg, trial.x - point.x
        accepted, failed, search = line_search.judge(xp, space, point, trial, step, leg.search)
        learn = functools.partial(_learn, xp, space)
        leg = xp.when(accepted, learn, leg._replace(search=search), point, trial, step, memory.origin)

        is_over = failed | (leg.negligible >= PATIENCE)
        if leg.history:
            size = point.x.shape[-1]
            plain_leg = max(LEG, 10 * size) if size <= FEW else math.inf
            is_over = is_over | (leg.steps >= xp.where(leg.is_scaled, float(LEG), float(plain_leg)))
        restart = functools.partial(_restart, xp, space)
        memory = xp.when(is_over, restart, memory._replace(leg=leg), accepted, point, trial)
        has_run_away = accepted & _runs_away(xp, space, point, trial)
        return Decision(accepted, (memory.idle_legs >= 2) | has_run_away, memory)


def _runs_away(xp: Vectors, space: Space, point: Point, trial: Point) -> Array:
    """Whether x is off to infinity, or into a pole."""
    steepness, limit = xp.dot(trial.g, trial.g), space.huge * space.huge
    return (xp.dot(trial.x, trial.x) >= limit) | (
        (steepness >= limit) & (steepness > xp.dot(point.g, point.g))
    )


def _begin(
    xp: Vectors, space: Space, point: Point, history: Any, is_scaled: Array, units: Array = None
) -> Leg:
    units = xp.where(is_scaled, abs(point.x) if units is None else units, xp.zeros_like(point.x) + 1)
    g = units * space.free_gradient(xp, point)
    peak = xp.largest(g)  # Dividing by it keeps the squares in range.
    rate = FIRST_STEP / (peak * xp.norm(g / peak))
    return Leg(
        line_search.along(xp, space, point, -rate * units * g), history, units * units, rate, is_scaled
    )


def _restart(
    xp: Vectors, space: Space, memory: Memory, accepted: Array, point: Point, trial: Point
) -> Memory:
    leg = memory.leg
    current = Point(*(xp.where(accepted, new, old) for new, old in zip(trial, point, strict=True)))
    if leg.history:
        is_scaled = xp.no(leg.is_scaled) | (xp.no(leg.is_idle) & (current.x.shape[-1] <= FEW))
        new = _begin(xp, space, current, histories.cleared(xp, leg.history), is_scaled)
    else:
        new = _begin(xp, space, current, (), leg.is_scaled)
    return Memory(new, xp.where(leg.is_idle, memory.idle_legs + 1, 0.0), memory.origin)


def _learn(
    xp: Vectors, space: Space, leg: Leg, point: Point, trial: Point, step: Array, origin: Origin
) -> Leg:
    """Takes in an accepted step, and picks the next direction."""
    change = space.change_of_gradient(xp, point, trial)
    curvature = xp.dot(step, change)
    rate = curvature / xp.dot(change, leg.squared_units * change)
    is_convex = (rate > 0) & xp.isfinite(rate)
    rate = xp.where(is_convex, rate, leg.rate * leg.search.length)
    history, g = leg.history, space.free_gradient(xp, trial)
    if history:
        history = histories.with_pair(xp, history, step, change, xp.where(is_convex, curvature, 0.0))
        direction = -histories.applied(xp, history, rate * leg.squared_units, g)
    else:
        direction = -rate * g
    is_crawl = leg.search.has_hit_an_edge & (point.f - trial.f < CRAWL * (origin.f - trial.f))
    is_negligible = _is_negligible(xp, space, point, trial, step, origin) | is_crawl
    return Leg(
        line_search.along(xp, space, trial, direction),
        history,
        leg.squared_units,
        rate,
        leg.is_scaled,
        leg.steps + 1,
        xp.where(is_negligible, leg.negligible + 1, 0.0),
        leg.is_idle & is_negligible,
    )


def _is_negligible(
    xp: Vectors, space: Space, point: Point, trial: Point, step: Array, origin: Origin
) -> Array:
    """The gain is lost in f's rounding; or, as f nears 0, gain and step are tiny beside the start."""

    def is_short(_: Array, x: Array, step: Array, origin: Origin) -> Array:
        return xp.largest(step / sizes(xp, x, origin)) <= space.eps**0.5

    gain = point.f - trial.f
    is_tiny = gain <= space.eps**1.5 * (origin.f - trial.f)
    return (gain <= 4 * space.eps * abs(trial.f)) | xp.when(is_tiny, is_short, is_tiny, trial.x, step, origin)


def sizes(xp: Vectors, x: Array, origin: Origin) -> Array:
    """How large each coordinate is by nature, as far as the start and the current point tell."""
    size = xp.maximum(abs(x), origin.size)
    largest = xp.largest(size)
    return xp.maximum(size, xp.where(largest > 0, 1e-4 * largest, 1.0))


def reach(xp: Vectors, x: Array, origin: Origin) -> Array:
    """The sizes, with the largest for a coordinate that has only been 0."""
    size = sizes(xp, x, origin)
    return xp.where((x == 0) & (origin.size == 0), xp.largest(size), size)


@dataclasses.dataclass(frozen=True)
class LBFGS(Descent):
    """Limited-memory BFGS with a line search: the default of `minimize`, for smooth functions.

    Args:
        memory: How many past steps inform the next. Each holds two float64 copies of x.

    >>> from keras_gd import minimize
    >>> round(float(minimize(lambda x: (x - 4) ** 2, 0, LBFGS(memory=10)).x), 6)
    4.0
    """

    memory: int = 50
    budget = 10_000

    def __post_init__(self) -> None:
        object.__setattr__(self, "memory", arguments.count("memory", self.memory))

    def pairs(self, size: int) -> int:
        return min(self.memory, 10 * size, 1000)  # Older steps would add nothing but time.


@dataclasses.dataclass(frozen=True)
class LineSearchGD(Descent):
    """Steepest descent, with each step's length found by a line search.

    >>> from keras_gd import minimize
    >>> round(float(minimize(lambda x: (x - 4) ** 2, 0, LineSearchGD()).x), 6)
    4.0
    """
