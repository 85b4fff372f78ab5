"""Stopping rules, for `StopWhen`, `minimize` and hand-written loops alike."""

from keras_gd.stop.rules import (
    Rule,
    absolute_f,
    absolute_w,
    gradient_norm,
    max_iterations,
    no_improvement,
    relative_f,
    relative_w,
)
from keras_gd.stop.watch import Watch

__all__ = [
    "Rule",
    "Watch",
    "absolute_f",
    "absolute_w",
    "gradient_norm",
    "max_iterations",
    "no_improvement",
    "relative_f",
    "relative_w",
]
