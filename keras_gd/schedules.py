"""Learning-rate schedules by name."""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops
from keras.optimizers import schedules

from keras_gd.support import arguments
from keras_gd.support.arrays import Array


def _cosine(xp: Any, t: Array, length: int) -> Array:
    return (1 + xp.cos(math.pi * t / length)) / 2


def _one_cycle(xp: Any, t: Array, length: int) -> Array:
    top = max(1, round(0.3 * length))
    return xp.where(t < top, 1 - 0.96 * _cosine(xp, t, top), _cosine(xp, t - top, max(1, length - top)))


# The share of the peak rate after t updates, in `keras.ops` or NumPy. Keras's own schedules take only
# tensors, which in a callback on JAX costs half a second of compiling.
SHAPES: dict[str, Callable[[Any, Array, int], Array]] = {
    "cosine": _cosine,
    "linear": lambda xp, t, length: 1 - t / length,
    "exponential": lambda xp, t, length: 0.01 ** (t / length),
    "step": lambda xp, t, length: 0.1 ** xp.floor((t + 0.5) / math.ceil(length / 3)),
    "inverse_time": lambda xp, t, length: 1 / (1 + 9 * t / length),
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
        return ops.cast(self.rate(ops, ops.cast(step, "float32")), "float32")

    def rate(self, xp: Any, step: Array) -> Array:
        """By the functions of `xp`: `keras.ops` or NumPy."""
        t = xp.minimum(step, self.updates - 1.0)
        ramp = xp.minimum((t + 1) / max(1, self.warmup), 1.0)
        share = SHAPES[self.name](xp, xp.maximum(t - self.warmup, 0), max(1, self.updates - self.warmup))
        return self.peak * ramp * share

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "peak": self.peak, "updates": self.updates, "warmup": self.warmup}
