"""Stopping rules: pure functions of a `Record` and their own state."""

import abc
import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

from keras_gd.support import arguments
from keras_gd.support.arrays import NUMPY, Array, Arrays

State = tuple[Any, ...]  # Floats, nested for combined rules, so a compiled loop can carry it.


class Record(NamedTuple):
    """What is known at a check. What is not known is NaN, and no rule holds on NaN."""

    iteration: Array
    f: Array = math.nan
    previous_f: Array = math.nan
    move_norm: Array = math.nan
    weight_norm: Array = math.nan  # Before the move.
    gradient_norm: Array = math.nan


class Reading(NamedTuple):
    """One simple rule's measure beside its threshold."""

    rule: Rule
    holds: bool
    text: str


class Rule(abc.ABC):
    """An immutable condition for stopping. Rules combine with `|` and `&`.

    >>> relative_f(1e-6, steps=3) | max_iterations(500)
    relative_f(1e-06, steps=3) | max_iterations(500)
    """

    @property
    @abc.abstractmethod
    def needs(self) -> frozenset[str]:
        """What must be measured for it, of "f", "w" and "gradient"."""

    @abc.abstractmethod
    def start(self) -> State:
        """The state before the first check."""

    @abc.abstractmethod
    def check(self, xp: Arrays, record: Record, state: State) -> tuple[Array, State]:
        """Whether the rule holds, and its next state."""

    @abc.abstractmethod
    def readings(self, record: Record, state: State) -> list[Reading]:
        """A reading of each simple rule, from the record and the state that went into a check."""

    def reasons(self, record: Record, state: State) -> list[Reading]:
        """The readings that make the rule hold; none if it does not."""
        return [reading for reading in self.readings(record, state) if reading.holds]

    def __or__(self, other: Rule) -> Rule:
        return Either(self, checked("other", other))

    def __and__(self, other: Rule) -> Rule:
        return Both(self, checked("other", other))

    def __bool__(self) -> bool:
        raise TypeError("A rule has no truth value. Combine rules with `|` and `&`, not `or` and `and`.")


def checked(name: str, rule: Any) -> Rule:
    if not isinstance(rule, Rule):
        requirement = "a rule from `keras_gd.stop`, such as `stop.relative_f(1e-6)`"
        raise TypeError(arguments.complaint(name, requirement, rule))
    return rule


def is_budget(reasons: list[Reading]) -> bool:
    """Whether a run ended only because its updates ran out."""
    return all(isinstance(reason.rule, MaxIterations) for reason in reasons)


@dataclasses.dataclass(frozen=True, repr=False)
class Pair(Rule):
    left: Rule
    right: Rule
    symbol: ClassVar[str]

    @staticmethod
    @abc.abstractmethod
    def join(left: Array, right: Array) -> Array: ...

    @property
    def needs(self) -> frozenset[str]:
        return self.left.needs | self.right.needs

    def start(self) -> State:
        return self.left.start(), self.right.start()

    def check(self, xp: Arrays, record: Record, state: State) -> tuple[Array, State]:
        left, left_state = self.left.check(xp, record, state[0])
        right, right_state = self.right.check(xp, record, state[1])
        return self.join(left, right), (left_state, right_state)

    def readings(self, record: Record, state: State) -> list[Reading]:
        return self.left.readings(record, state[0]) + self.right.readings(record, state[1])

    def reasons(self, record: Record, state: State) -> list[Reading]:
        left, right = self.left.reasons(record, state[0]), self.right.reasons(record, state[1])
        return left + right if self.join(bool(left), bool(right)) else []

    def __repr__(self) -> str:
        def shown(rule: Rule) -> str:
            return f"({rule})" if isinstance(rule, Pair) and rule.symbol != self.symbol else repr(rule)

        return f"{shown(self.left)} {self.symbol} {shown(self.right)}"


class Either(Pair):
    symbol = "|"

    @staticmethod
    def join(left: Array, right: Array) -> Array:
        return left | right


class Both(Pair):
    symbol = "&"

    @staticmethod
    def join(left: Array, right: Array) -> Array:
        return left & right


@dataclasses.dataclass(frozen=True, repr=False)
class MaxIterations(Rule):
    n: int
    needs = frozenset[str]()

    def start(self) -> State:
        return ()

    def check(self, xp: Arrays, record: Record, state: State) -> tuple[Array, State]:
        return record.iteration >= self.n, ()

    def readings(self, record: Record, state: State) -> list[Reading]:
        holds, _ = self.check(NUMPY, record, state)
        return [Reading(self, bool(holds), f"{self}: {int(record.iteration)} updates made")]

    def __repr__(self) -> str:
        return f"max_iterations({self.n})"


@dataclasses.dataclass(frozen=True, repr=False)
class Threshold(Rule):
    """Holds when a measure was below `delta` at `steps` checks in a row. The state starts with that count."""

    delta: float
    steps: int
    name: ClassVar[str]
    quantity: ClassVar[str]
    relation: ClassVar[str] = "<"

    @abc.abstractmethod
    def measure(self, xp: Arrays, record: Record, state: State) -> Array: ...

    def start(self) -> State:
        return (0.0,)

    def check(self, xp: Arrays, record: Record, state: State) -> tuple[Array, State]:
        streak = xp.where(self.measure(xp, record, state) < self.delta, state[0] + 1, 0.0)
        return streak >= self.steps, (streak,)

    def readings(self, record: Record, state: State) -> list[Reading]:
        holds, (streak, *_) = self.check(NUMPY, record, state)
        relation = self.relation if streak else f"is not {self.relation}"
        measured = float(self.measure(NUMPY, record, state))
        text = f"{self}: {self.quantity} = {measured:.3g} {relation} {self.delta:g}"
        if self.steps > 1 and streak:
            text += f" at {int(streak)} checks in a row"
        return [Reading(self, bool(holds), text)]

    def __repr__(self) -> str:
        return f"{self.name}({self.delta:g}" + (f", steps={self.steps})" if self.steps > 1 else ")")


def relative(xp: Arrays, change: Array, size: Array) -> Array:
    """change / size, where 0/0 is no change."""
    ratio = change / xp.where(size == 0, 1.0, size)
    return xp.where((size == 0) & (change != 0), xp.where(change == 0, 1.0, change) * math.inf, ratio)


class AbsoluteW(Threshold):
    name, quantity, needs = "absolute_w", "|change in w|", frozenset({"w"})

    def measure(self, xp: Arrays, record: Record, state: State) -> Array:
        return record.move_norm


class RelativeW(Threshold):
    name, quantity, needs = "relative_w", "|change in w| / |w|", frozenset({"w"})

    def measure(self, xp: Arrays, record: Record, state: State) -> Array:
        return relative(xp, record.move_norm, record.weight_norm)


class AbsoluteF(Threshold):
    name, quantity, needs = "absolute_f", "|change in f|", frozenset({"f"})

    def measure(self, xp: Arrays, record: Record, state: State) -> Array:
        return abs(record.f - record.previous_f)


class RelativeF(Threshold):
    name, quantity, needs = "relative_f", "|change in f| / |f|", frozenset({"f"})

    def measure(self, xp: Arrays, record: Record, state: State) -> Array:
        return relative(xp, abs(record.f - record.previous_f), abs(record.previous_f))


class GradientNorm(Threshold):
    name, quantity, needs = "gradient_norm", "|gradient|", frozenset({"gradient"})

    def measure(self, xp: Arrays, record: Record, state: State) -> Array:
        return record.gradient_norm


class NoImprovement(Threshold):
    """The best f moves only on a gain above `delta`, so many small gains add up to one."""

    name, quantity, needs = "no_improvement", "relative gain on the best f", frozenset({"f"})
    relation = "<="

    def start(self) -> State:
        return 0.0, math.nan

    def best(self, xp: Arrays, record: Record, state: State) -> Array:
        return xp.where(xp.isfinite(state[1]), state[1], record.previous_f)

    def measure(self, xp: Arrays, record: Record, state: State) -> Array:
        best = self.best(xp, record, state)
        return relative(xp, best - record.f, abs(best))

    def check(self, xp: Arrays, record: Record, state: State) -> tuple[Array, State]:
        gain = self.measure(xp, record, state)
        streak = xp.where(gain <= self.delta, state[0] + 1, 0.0)
        best = xp.where(gain > self.delta, record.f, self.best(xp, record, state))
        return streak >= self.steps, (streak, best)

    def __repr__(self) -> str:
        return f"{self.name}({self.delta:g}, steps={self.steps})"


def _threshold(kind: type[Threshold], delta: float, steps: int) -> Rule:
    return kind(arguments.non_negative("delta", delta), arguments.count("steps", steps))


def max_iterations(n: int) -> Rule:
    """Holds once `n` updates were made.

    >>> max_iterations(1e3)
    max_iterations(1000)
    """
    return MaxIterations(arguments.count("n", n, least=0))


def absolute_w(delta: float, steps: int = 1) -> Rule:
    """Holds when ‖wᵢ₊₁ − wᵢ‖ < δ, over all variables, at `steps` checks in a row.

    >>> absolute_w(1e-6)
    absolute_w(1e-06)
    """
    return _threshold(AbsoluteW, delta, steps)


def relative_w(delta: float, steps: int = 1) -> Rule:
    """Holds when ‖wᵢ₊₁ − wᵢ‖ / ‖wᵢ‖ < δ at `steps` checks in a row.

    >>> relative_w(1e-6, steps=5)
    relative_w(1e-06, steps=5)
    """
    return _threshold(RelativeW, delta, steps)


def absolute_f(delta: float, steps: int = 1) -> Rule:
    """Holds when |fᵢ₊₁ − fᵢ| < δ at `steps` checks in a row.

    >>> absolute_f(1e-9)
    absolute_f(1e-09)
    """
    return _threshold(AbsoluteF, delta, steps)


def relative_f(delta: float, steps: int = 1) -> Rule:
    """Holds when |fᵢ₊₁ − fᵢ| / |fᵢ| < δ at `steps` checks in a row. 0/0 is no change.

    >>> relative_f(1e-4, steps=3)
    relative_f(0.0001, steps=3)
    """
    return _threshold(RelativeF, delta, steps)


def gradient_norm(delta: float, steps: int = 1) -> Rule:
    """Holds when ‖g‖ < δ at `steps` checks in a row.

    >>> gradient_norm(1e-5) & relative_f(1e-8)
    gradient_norm(1e-05) & relative_f(1e-08)
    """
    return _threshold(GradientNorm, delta, steps)


def no_improvement(delta: float, steps: int = 20) -> Rule:
    """Holds when f has not beaten its best by a relative δ for `steps` checks: the rule for noisy losses.

    >>> no_improvement(1e-3)
    no_improvement(0.001, steps=20)
    """
    return _threshold(NoImprovement, delta, steps)
