"""Gradient descent for Keras 3 and TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_gd import callbacks, stop
from keras_gd.callbacks.rate_finder import find_learning_rate
from keras_gd.optimizers import GD, AdaptiveGD, AutoGD, Momentum
from keras_gd.schedules import NamedSchedule
from keras_gd.status import Status

if TYPE_CHECKING:
    from keras_gd import calculus, plots
    from keras_gd.solver import (
        LBFGS,
        LineSearchGD,
        Result,
        Subgradient,
        minimize,
        minimize_many,
        random_starts,
    )

__all__ = [
    "GD",
    "LBFGS",
    "AdaptiveGD",
    "AutoGD",
    "LineSearchGD",
    "Momentum",
    "NamedSchedule",
    "Result",
    "Status",
    "Subgradient",
    "calculus",
    "callbacks",
    "find_learning_rate",
    "minimize",
    "minimize_many",
    "plots",
    "random_starts",
    "stop",
]


def __getattr__(name: str) -> Any:
    """These load on first use, since they import TensorFlow whatever Keras's backend is."""
    if name in ("calculus", "distribute", "plots", "solver"):
        return importlib.import_module(f"keras_gd.{name}")
    if name in __all__:
        return getattr(importlib.import_module("keras_gd.solver"), name)
    raise AttributeError(f"module 'keras_gd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
