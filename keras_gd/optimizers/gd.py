"""Plain gradient descent."""

import dataclasses
from typing import Any

import keras

from keras_gd.backends.kernels import SgdKernel
from keras_gd.optimizers.base import Rate, RuleOptimizer
from keras_gd.optimizers.rule import State, UpdateRule
from keras_gd.support.arrays import Array, Arrays


@dataclasses.dataclass(frozen=True)
class GDRule(UpdateRule):
    has_kernel = True

    def coefficients(self, xp: Arrays, rate: Array, t: Array, shared: State) -> State:
        return (rate,)

    def step(self, xp: Arrays, g: Array, state: State, coefficients: State) -> tuple[Array, State]:
        (rate,) = coefficients
        return xp.scale(-rate, g), ()

    def kernel(self, xp: Arrays, coefficients: State) -> SgdKernel:
        return SgdKernel(coefficients[0])


@keras.saving.register_keras_serializable("keras_gd")
class GD(RuleOptimizer):
    """Gradient descent: w ← w − ε·g.

    Args:
        learning_rate: ε, as a number, a Keras schedule, or a function without arguments.
        **options: `lazy`, and the options of `keras.optimizers.Optimizer`.

    >>> w = keras.Variable([1.0, 2.0])
    >>> GD(0.25).apply([[2.0, 4.0]], [w])
    >>> w.numpy().tolist()
    [0.5, 1.0]
    """

    def __init__(self, learning_rate: Rate = 0.01, **options: Any) -> None:
        super().__init__(learning_rate, **options)

    @property
    def rule(self) -> GDRule:
        return GDRule()
