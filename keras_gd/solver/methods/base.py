"""What a method is: it proposes a step, and judges what came of it."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from keras_gd.problem.box import Box
from keras_gd.solver.arrays import Vectors
from keras_gd.support.arrays import Array


class Point(NamedTuple):
    x: Array
    f: Array
    g: Array

    def is_finite(self, xp: Vectors) -> Array:
        """Whether f and its gradient are."""
        return xp.isfinite(self.f) & xp.isfinite(xp.largest(self.g))


class Origin(NamedTuple):
    """The start, as the yardstick for what is small."""

    size: Array  # |x|
    f: Array


class Space(NamedTuple):
    """Where x may go, and how finely f can tell points apart."""

    box: Box | None
    dtype: str  # In which f takes x.
    eps: float
    huge: float  # A value beyond it has run away.
    constraint: Callable[[Array], Array] | None = None

    def nearest(self, xp: Vectors, x: Array) -> Array:
        """The nearest point that f may be called at."""
        if self.constraint is not None:
            x = self.constraint(x)
        if self.box is not None:
            x = self.box.clipped(xp, x)
        return x if self.dtype == "float64" else xp.cast(xp.cast(x, self.dtype), xp.dtype(x))

    def blocks(self, x: Array, direction: Array) -> Array:
        """For each coordinate, whether a bound keeps it from moving that way. Needs a box."""
        assert self.box is not None
        return ((x <= self.box.lower) & (direction < 0)) | ((x >= self.box.upper) & (direction > 0))

    def free_gradient(self, xp: Vectors, point: Point) -> Array:
        """The gradient without the parts that press against a bound."""
        return point.g if self.box is None else xp.where(self.blocks(point.x, -point.g), 0.0, point.g)

    def change_of_gradient(self, xp: Vectors, old: Point, new: Point) -> Array:
        """Without the curvature across a bound, which is of no use to the free coordinates."""
        change = new.g - old.g
        return (
            change
            if self.box is None
            else xp.where((new.x == old.x) & self.blocks(new.x, -new.g), 0.0, change)
        )

    def is_pole(self, xp: Vectors, point: Point, trial: Point) -> Array:
        """Whether f is −∞ right beside the point. Further off, that is mostly a logarithm's underflow."""

        def is_beside(_: Array, x: Array, other: Array) -> Array:
            return xp.largest(other - x) <= self.eps**0.5 * xp.largest(x)

        is_bottomless = trial.f == -math.inf
        return xp.when(is_bottomless, is_beside, is_bottomless, point.x, trial.x)


class Decision(NamedTuple):
    accepted: Array
    stuck: Array  # No further step can be made.
    memory: Any


class Method(abc.ABC):
    """An immutable value. What it remembers during a run is a nested tuple of arrays, which it is handed."""

    budget: ClassVar[int] = 100_000
    reads_f: ClassVar[bool] = True  # It then computes in float64, and ends runs by itself.
    answers_with_best: bool = False

    def pairs(self, size: int) -> int:
        """How many past steps it keeps, for an x of `size` numbers."""
        return 0

    @abc.abstractmethod
    def start(self, xp: Vectors, space: Space, point: Point, origin: Origin) -> Any:
        """The memory at the first point."""

    @abc.abstractmethod
    def propose(
        self, xp: Vectors, space: Space, point: Point, memory: Any, updates: Array
    ) -> tuple[Array, Any]:
        """The x to try next, within the space, and the new memory."""

    def judge(self, xp: Vectors, space: Space, point: Point, trial: Point, memory: Any) -> Decision:
        """Whether the trial becomes the current point."""
        return Decision(True, False, memory)
