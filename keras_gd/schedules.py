"""Learning-rate schedules by name."""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops
from keras.optimizers import schedules

from keras_gd.support import arguments
from keras_gd.support.arrays import Array


def _one_cycle(length: int) -> Callable[[Array], Array]:
    top = max(1, round(0.3 * length))
    rise, fall = schedules.CosineDecay(1.0, top, alpha=0.04), schedules.CosineDecay(1.0, max(1, length - top))
    return lambda t: ops.where(t < top, rise(ops.abs(top - t)), fall(ops.abs(t - top)))


# For a length, the share of the peak rate after t updates.
SHAPES: dict[str, Callable[[int], Callable[[Array], Array]]] = {
    "cosine": lambda length: schedules.CosineDecay(1.0, length),
    "linear": lambda length: schedules.PolynomialDecay(1.0, length, end_learning_rate=0.0),
    "exponential": lambda length: schedules.ExponentialDecay(1.0, length, 0.01),
    "step": lambda length: schedules.ExponentialDecay(1.0, math.ceil(length / 3), 0.1, staircase=True),
    "inverse_time": lambda length: schedules.InverseTimeDecay(1.0, length, 9.0),
    "one_cycle": _one_cycle,
}


def checked_warmup(warmup: float) -> float:
    requirement = "a whole number, or a share of the run below 1"
    return arguments.number("warmup", warmup, requirement, lambda x: 0 <= x < 1 or (x > 0 and x.is_integer()))


def warmup_length(warmup: float, length: int) -> int:
    return round(warmup * length if warmup < 1 else warmup)


@keras.saving.register_keras_serializable("keras_gd")
class NamedSchedule(schedules.LearningRateSchedule):
    """A named shape as a Keras schedule, for an optimizer in a hand-written loop or in `minimize`.

    Args:
        name: `cosine`, `linear`, `exponential`, `step`, `inverse_time` or `one_cycle`.
        peak: The highest rate.
        updates: The length of the run, warm-up included. Later updates keep the last rate.
        warmup: The updates, or the share of the run, over which the rate climbs to the peak.

    >>> schedule = NamedSchedule("linear", peak=1.0, updates=6, warmup=2)
    >>> [float(schedule(t)) for t in range(6)]
    [0.5, 1.0, 1.0, 0.75, 0.5, 0.25]
    """

    def __init__(self, name: str, peak: float, updates: int, warmup: float = 0) -> None:
        self.name = arguments.choice("name", name, SHAPES)
        self.peak = arguments.non_negative("peak", peak)
        self.updates = arguments.count("updates", updates)
        self.warmup = warmup_length(checked_warmup(warmup), self.updates)
        if self.warmup > self.updates:
            raise ValueError(arguments.complaint("warmup", f"at most the run's length, {updates}", warmup))

    def __call__(self, step: Array) -> Array:
        t = ops.minimum(ops.cast(step, "float32"), self.updates - 1)
        shape = SHAPES[self.name](max(1, self.updates - self.warmup))
        ramp = ops.minimum((t + 1) / max(1, self.warmup), 1.0)
        return self.peak * ramp * ops.cast(shape(ops.maximum(t - self.warmup, 0.0)), "float32")

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "peak": self.peak, "updates": self.updates, "warmup": self.warmup}
