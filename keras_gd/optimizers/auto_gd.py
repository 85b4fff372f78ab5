"""A rate found while training: Prodigy (Mishchenko and Defazio, 2024), with Adam's bias correction."""

import dataclasses
import math
from typing import Any, ClassVar

import keras

from keras_gd.backends import backend
from keras_gd.optimizers.adaptive_gd import average, bias
from keras_gd.optimizers.base import Rate, RuleOptimizer
from keras_gd.optimizers.rule import State, UpdateRule
from keras_gd.support import arguments
from keras_gd.support.arrays import Array, Arrays

FIRST_DISTANCE = 1e-6
AWAY = 1e-4  # A move of this share of a weight stands out from its rounding.
LONGEST = 4  # A move, in units of d.
HUGE = 1e38  # To divide by. Infinity would trip `tf.debugging.enable_check_numerics`.
SLOW_START = 100  # Updates within which d has mostly grown to its size.


@dataclasses.dataclass(frozen=True)
class AutoRule(UpdateRule):
    """d is a growing lower bound on the distance from the start to a minimum, and serves as Adam's rate.

    The paper weights each gradient by d. Here all state is kept divided by the current d, so that it has
    the gradient's own size and cannot underflow: `fade` is the old d over the new.
    """

    rho: float
    beta: float
    slots = ("mean", "square", "gradient_sum", "travel")
    real_slots = ("square",)
    shared = ("distance", "previous_distance", "progress")

    def coefficients(self, xp: Arrays, rate: Array, t: Array, shared: State) -> State:
        d, previous_d = (xp.maximum(x, FIRST_DISTANCE) for x in shared[:2])
        gamma = rate * xp.sqrt(bias(xp, self.rho, t)) / bias(xp, self.beta, t)
        fade = previous_d / d
        return d, gamma, fade, math.sqrt(self.rho) * fade * fade, LONGEST * t * d * xp.maximum(rate, 1.0)

    def step_size(self, rate: Array, coefficients: State) -> Array:
        return rate * coefficients[0]

    def step(self, xp: Arrays, g: Array, state: State, coefficients: State) -> tuple[Array, State]:
        m, v, s = self._averages(xp, g, state[:3], coefficients)
        move = _move(xp, m, v, v == 0, coefficients)
        return move, (m, v, s, state[3] + move)

    def _averages(self, xp: Arrays, g: Array, averages: State, coefficients: State) -> State:
        (m, v, s), (_, gamma, fade, memory, _) = averages, coefficients
        m = average(xp, xp.scale(fade, m), g, self.beta)
        v = average(xp, fade * fade * v, xp.inner(g, g), self.rho)
        return m, v, xp.scale(memory, s) + xp.scale(gamma, g)

    def step_from(
        self, xp: Arrays, w: Array, g: Array, state: State, coefficients: State
    ) -> tuple[Array, State, State]:
        """Weight decay or a user's clipping also moves w, so the sum of the moves serves as its travel only
        while rounding may swallow them. Then the slot takes the start, and a negative v says so."""
        (m, v, s, kept), (d, _, _, _, reach) = state, coefficients
        travel = xp.where(v < 0, w - kept, kept)
        travel = xp.where(xp.abs(travel) > reach, 0.0, travel)  # The user has set a new start.
        m, v, s = self._averages(xp, g, (m, xp.abs(v), s), coefficients)
        signed = xp.where(xp.abs(w) < d / AWAY, -v, v)
        v = xp.abs(signed)  # With the moves taken from what is stored, XLA needs no copy.
        move = _move(xp, m, v, v == 0, coefficients)
        # The same in other words, which the compiler then computes in each array's own pass.
        again = _move(xp, m, v, v <= 0, coefficients) if xp.is_dear_to_share(v) else move
        new_state = m, signed, s, xp.where(signed < 0, w - travel, travel + again)
        return move, new_state, self.sums(xp, g, (*state[:3], travel), new_state)

    def rest(self, xp: Arrays, state: State, coefficients: State) -> tuple[State, State]:
        (m, v, s, kept), (_, _, fade, memory, _) = state, coefficients
        faded, s = fade * fade * v, xp.scale(memory, s)
        size = xp.sum(xp.abs(s))
        return (xp.scale(fade, m), xp.where(faded == 0, v, faded), s, kept), (0 * size, size)

    def constrained(self, xp: Arrays, state: State, correction: Array) -> State:
        return (*state[:3], xp.where(state[1] < 0, state[3], state[3] + correction))

    def sums(self, xp: Arrays, g: Array, state: State, new_state: State) -> State:
        return -xp.sum(xp.inner(g, state[3])), xp.sum(xp.abs(new_state[2]))

    def advance(self, xp: Arrays, shared: State, sums: State, coefficients: State) -> State:
        (gain, size), (d, gamma, _, memory, _) = sums, coefficients
        progress = memory * shared[2] + gamma * gain
        return xp.maximum(d, progress / xp.where(size == 0, HUGE, size)), d, progress


def _move(xp: Arrays, m: Array, v: Array, is_unseen: Array, coefficients: State) -> Array:
    """No epsilon, which would tie the rule to the scale of the loss."""
    d, gamma = coefficients[:2]
    return xp.scale(-d * gamma / xp.sqrt(xp.where(is_unseen, HUGE, v)), m)


def _never(name: str, value: Any) -> bool:
    if arguments.flag(name, value):
        raise ValueError(arguments.complaint(name, "False: AutoGD's rate depends on every row", value))
    return False


@keras.saving.register_keras_serializable("keras_gd")
class AutoGD(RuleOptimizer):
    """Per-dimension rates whose overall size is found while training. Use it with `Schedule("cosine")`.

    Args:
        learning_rate: A multiplier on the rate that it finds, so that schedules apply.
        rho, beta: As in `AdaptiveGD`.
        **options: Those of `keras.optimizers.Optimizer`. `weight_decay` is relative to the found rate.

    >>> w, optimizer = keras.Variable(0.0), AutoGD()
    >>> for _ in range(300):
    ...     optimizer.apply([2 * (w - 40)], [w])
    >>> round(float(w.numpy()))
    40
    """

    own_checks: ClassVar = {"rho": arguments.fraction, "beta": arguments.fraction, "lazy": _never}

    def __init__(
        self, learning_rate: Rate = 1.0, rho: float = 0.999, beta: float = 0.9, **options: Any
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho, self.beta = rho, beta

    @property
    def rule(self) -> AutoRule:
        return AutoRule(self.rho, self.beta)

    @property
    def found_rate(self) -> float:
        """The rate found so far, before the multiplier. Loaded state shows once the optimizer is built."""
        distance = backend.read(self.shared[0]) if self.built else 0.0
        return max(float(distance), FIRST_DISTANCE)
