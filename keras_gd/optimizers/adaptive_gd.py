"""One rate per dimension: Adam (Kingma and Ba, 2015), with RMSprop and AdaGrad as special cases."""

import dataclasses
import math
from typing import Any, ClassVar

import keras
import numpy as np

from keras_gd.backends import backend
from keras_gd.backends.kernels import AdamKernel
from keras_gd.optimizers.base import Rate, RuleOptimizer
from keras_gd.optimizers.rule import State, UpdateRule
from keras_gd.support import arguments
from keras_gd.support.arrays import Array, Arrays, Variable, real_dtype

_BELOW_ONE = {"float32": 1 - 2.0**-24, "float64": 1 - 2.0**-53}


def rounded(decay: float, dtype: str) -> float:
    """A decay as `dtype` holds it. An average and its bias correction must round alike: float32 holds
    1 − 0.999 only to 1e-5."""
    return min(float(np.dtype(dtype).type(decay)), _BELOW_ONE[dtype])


def average(xp: Arrays, old: Array, new: Array, decay: float) -> Array:
    """decay·old + (1 − decay)·new."""
    decay = rounded(decay, real_dtype(xp.dtype(old)))
    return decay * old + (1 - decay) * new


def bias(xp: Arrays, decay: float | None, t: Array) -> Array:
    """1 − decayᵗ, without cancellation; 1 where nothing is averaged."""
    return -xp.expm1(t * math.log(rounded(decay, xp.dtype(t)))) if decay else 0 * t + 1


@dataclasses.dataclass(frozen=True)
class AdaptiveRule(UpdateRule):
    rho: float | None
    beta: float
    epsilon: float
    real_slots = ("square",)

    @property
    def slots(self) -> tuple[str, ...]:
        return ("mean", "square") if self.beta else ("square",)

    def coefficients(self, xp: Arrays, rate: Array, t: Array, shared: State) -> State:
        return rate, bias(xp, self.beta, t), bias(xp, self.rho, t)

    def rates(self, xp: Arrays, v: Array, coefficients: State) -> Array:
        rate, _, v_bias = coefficients
        size = xp.sqrt(v) * (1 / xp.sqrt(v_bias)) + self.epsilon
        # With epsilon=0, a dimension that has had no gradient must stay where it is.
        return rate / (size if self.epsilon else xp.where(size == 0, math.inf, size))

    def step(self, xp: Arrays, g: Array, state: State, coefficients: State) -> tuple[Array, State]:
        m, v, (_, m_bias, _) = state[0], state[-1], coefficients
        square = xp.inner(g, g)
        v = v + square if self.rho is None else average(xp, v, square, self.rho)
        m = average(xp, m, g, self.beta) if self.beta else g
        move = xp.scale(self.rates(xp, v, coefficients) * (-1 / m_bias), m)
        return move, (m, v) if self.beta else (v,)

    @property
    def has_kernel(self) -> bool:
        return bool(self.beta and self.rho and self.epsilon > 1e-30)

    def kernel(self, xp: Arrays, coefficients: State) -> AdamKernel:
        rate, m_bias, v_bias = coefficients
        root, dtype = xp.sqrt(v_bias), xp.dtype(rate)
        beta, rho = rounded(self.beta, dtype), rounded(self.rho or 0, dtype)
        return AdamKernel(rate * root / m_bias, beta, rho, self.epsilon * root)


@keras.saving.register_keras_serializable("keras_gd")
class AdaptiveGD(RuleOptimizer):
    """One rate per dimension: εⱼ = ε / (√v̂ⱼ + epsilon), w ← w − εⱼ·m̂ⱼ. The defaults are Adam.

    v̂ and m̂ are running means of |g|² and g, corrected for their start at zero.

    Args:
        learning_rate: ε, as a number, a Keras schedule, or a function without arguments.
        rho: The decay of v. `None` sums the whole history, which with `beta=0` is AdaGrad.
        beta: The decay of m. 0 keeps no m, which is RMSprop with bias correction.
        epsilon: Bounds the rates where gradients are tiny.
        **options: `lazy`, and the options of `keras.optimizers.Optimizer`.

    >>> w, optimizer = keras.Variable([0.0, 0.0]), AdaptiveGD(0.1)
    >>> optimizer.apply([[1.0, 100.0]], [w])
    >>> [round(float(rate), 4) for rate in optimizer.learning_rates(w)]
    [0.1, 0.001]
    """

    own_checks: ClassVar = {
        "rho": lambda name, value: None if value is None else arguments.fraction(name, value),
        "beta": arguments.fraction,
        "epsilon": arguments.non_negative,
    }

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        rho: float | None = 0.999,
        beta: float = 0.9,
        epsilon: float = 1e-7,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho, self.beta, self.epsilon = rho, beta, epsilon

    @property
    def rule(self) -> AdaptiveRule:
        return AdaptiveRule(self.rho, self.beta, self.epsilon)

    def learning_rates(self, variable: Variable) -> Array:
        """The rates εⱼ of `variable` after the updates so far, as a tensor of its shape."""
        xp = backend.xp
        v = backend.read(self.target(variable).slots[self.rule.slots.index("square")])
        rate, t = (backend.tensor(x, xp.dtype(v)) for x in (self.learning_rate, self.iterations))
        return self.rule.rates(xp, v, self.rule.coefficients(xp, rate, xp.maximum(t, 1.0), ()))
