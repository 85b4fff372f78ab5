"""Gradient descent with momentum (Polyak, 1964; Nesterov, 1983)."""

import dataclasses
from typing import Any, ClassVar

import keras

from keras_gd.backends.kernels import MomentumKernel
from keras_gd.optimizers.base import Rate, RuleOptimizer
from keras_gd.optimizers.rule import State, UpdateRule
from keras_gd.support import arguments
from keras_gd.support.arrays import Array, Arrays


@dataclasses.dataclass(frozen=True)
class MomentumRule(UpdateRule):
    beta: float
    nesterov: bool
    slots = ("velocity",)
    has_kernel = True

    def coefficients(self, xp: Arrays, rate: Array, t: Array, shared: State) -> State:
        return ((1 - self.beta) * rate,)

    def step(self, xp: Arrays, g: Array, state: State, coefficients: State) -> tuple[Array, State]:
        (velocity,), (damped_rate,) = state, coefficients
        push = xp.scale(damped_rate, g)
        velocity = self.beta * velocity - push
        return (self.beta * velocity - push if self.nesterov else velocity), (velocity,)

    def kernel(self, xp: Arrays, coefficients: State) -> MomentumKernel:
        return MomentumKernel(coefficients[0], self.beta, self.nesterov)

    def constrained(self, xp: Arrays, state: State, correction: Array) -> State:
        (velocity,) = state
        return (xp.where(correction == 0, velocity, 0.0) if self.nesterov else velocity + correction,)


@keras.saving.register_keras_serializable("keras_gd")
class Momentum(RuleOptimizer):
    """Momentum: V ← β·V − (1−β)·ε·g, w ← w + V.

    Args:
        learning_rate: ε, as a number, a Keras schedule, or a function without arguments.
        beta: β, the share of the previous move that is kept.
        nesterov: Move by β·V − (1−β)·ε·g with the new V.
        **options: `lazy`, and the options of `keras.optimizers.Optimizer`.

    >>> w, optimizer = keras.Variable(0.0), Momentum(1.0, beta=0.5)
    >>> optimizer.apply([1.0], [w])
    >>> optimizer.apply([1.0], [w])
    >>> float(w.numpy())
    -1.25
    """

    own_checks: ClassVar = {"beta": arguments.fraction, "nesterov": arguments.flag}

    def __init__(
        self, learning_rate: Rate = 0.01, beta: float = 0.9, nesterov: bool = False, **options: Any
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta, self.nesterov = beta, nesterov

    @property
    def rule(self) -> MomentumRule:
        return MomentumRule(self.beta, self.nesterov)
