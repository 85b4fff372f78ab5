"""The rule that ends a run: the user's or the default, with a budget."""

import math
from typing import Any

from keras_gd.solver.methods.base import Method
from keras_gd.stop import rules
from keras_gd.stop.rules import Record, Rule, State
from keras_gd.support.arrays import Array, Arrays


class Settled(rules.Threshold):
    """|Δf| < 4·eps·|f|, or |Δf| < eps^1.5 times f's fall so far. `delta` is 4·eps."""

    name, needs = "default rule", frozenset({"f"})
    quantity = "|change in f| / scale of f"

    def start(self) -> State:
        return 0.0, math.nan  # The first f follows the streak.

    def measure(self, xp: Arrays, record: Record, state: State) -> Array:
        fall = abs(xp.where(xp.isfinite(state[1]), state[1], record.f) - record.f)
        scale = xp.maximum(abs(record.f), self.delta**0.5 / 8 * fall)
        return rules.relative(xp, abs(record.f - record.previous_f), scale)

    def check(self, xp: Arrays, record: Record, state: State) -> tuple[Array, State]:
        holds, (streak,) = super().check(xp, record, state)
        return holds, (streak, xp.where(xp.isfinite(state[1]), state[1], record.f))

    def __repr__(self) -> str:
        return self.name


def ending_rule(stop: Any, method: Method, eps: float) -> Rule:
    if stop is None and method.reads_f:
        return rules.max_iterations(method.budget)
    rule = _default(method, eps) if stop is None else rules.checked("stop", stop)
    if limit(rule) < math.inf:
        return rule
    return rule | rules.max_iterations(max(method.budget, _least_updates(rule)))


def _default(method: Method, eps: float) -> Rule:
    if not method.answers_with_best:
        return Settled(4 * eps, 5)
    # AutoGD's first steps are tiny, and as its rate never falls, its last ones jitter.
    return Settled(4 * eps, 100) | rules.no_improvement(4 * eps, 1000)


def limit(rule: Rule) -> float:
    """The number of updates at which the rule is sure to hold."""
    if isinstance(rule, rules.Pair):
        return (min if isinstance(rule, rules.Either) else max)(limit(rule.left), limit(rule.right))
    return rule.n if isinstance(rule, rules.MaxIterations) else math.inf


def _least_updates(rule: Rule) -> int:
    """`max_iterations(n) & ...` asks for n updates at least, which the budget must allow."""
    if isinstance(rule, rules.Pair):
        return max(_least_updates(rule.left), _least_updates(rule.right))
    return rule.n if isinstance(rule, rules.MaxIterations) else 0
