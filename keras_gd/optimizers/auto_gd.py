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
AWAY = 1e-4  # A travel of this share of a weight stands out from its rounding.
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
        (m, v, s, travel), (d, gamma, fade, memory, _) = state, coefficients
        m = average(xp, xp.scale(fade, m), g, self.beta)
        v = average(xp, fade * fade * v, xp.inner(g, g), self.rho)
        s = xp.scale(memory, s) + xp.scale(gamma, g)

        def move_unless(is_unseen: Array) -> Array:
            # No epsilon, which would tie the rule to the scale of the loss.
            return xp.scale(-d * gamma / xp.sqrt(xp.where(is_unseen, HUGE, v)), m)

        move = move_unless(v == 0)
        # The same in other words, which the compiler then computes in each array's own pass.
        return move, (m, v, s, travel + (move_unless(v <= 0) if xp.is_dear_to_share(v) else move))

    def constrained(self, xp: Arrays, state: State, correction: Array) -> State:
        return (*state[:3], state[3] + correction)

    def recalled(self, xp: Arrays, w: Array, kept: State, coefficients: State) -> State:
        """A weight beyond the reach of all moves so far was set by the user, and starts anew."""
        (m, v, s, last), reach = kept, coefficients[4]
        travel = xp.where(v < 0, w - last, last)
        return m, xp.abs(v), s, xp.where(xp.abs(travel) > reach, 0.0, travel)

    def kept(self, xp: Arrays, w: Array, state: State, new_state: State) -> State:
        """Weight decay or a user's clipping also moves w, so its travel is best measured from its start.
        But rounding swallows the first moves, which are summed. A negative v marks a slot with the start."""
        (m, v, s, travel), before = new_state, state[3]
        is_away = (xp.abs(before) > AWAY * xp.abs(w)) & (v > 0)
        return m, xp.where(is_away, -v, v), s, xp.where(is_away, w - before, travel)

    def rested(self, xp: Arrays, state: State, coefficients: State) -> State:
        (m, v, s, travel), (_, _, fade, memory, _) = state, coefficients
        return xp.scale(fade, m), fade * fade * v, xp.scale(memory, s), travel

    def sums(self, xp: Arrays, g: Array, state: State, new_state: State) -> State:
        return -xp.sum(xp.inner(g, state[3])), xp.sum(xp.abs(new_state[2]))

    def advance(self, xp: Arrays, shared: State, sums: State, coefficients: State) -> State:
        (gain, size), (d, gamma, _, memory, _) = sums, coefficients
        progress = memory * shared[2] + gamma * gain
        return xp.maximum(d, progress / xp.where(size == 0, HUGE, size)), d, progress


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

    own_checks: ClassVar = {"rho": arguments.fraction, "beta": arguments.fraction}

    def __init__(
        self, learning_rate: Rate = 1.0, rho: float = 0.999, beta: float = 0.9, **options: Any
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho, self.beta = rho, beta
        if self.lazy:
            raise ValueError(arguments.complaint("lazy", "False: AutoGD's rate depends on every row", True))

    @property
    def rule(self) -> AutoRule:
        return AutoRule(self.rho, self.beta)

    @property
    def found_rate(self) -> float:
        """The rate found so far, before the multiplier. Loaded state shows once the optimizer is built."""
        distance = backend.read(self.shared[0]) if self.built else 0.0
        return max(float(distance), FIRST_DISTANCE)
