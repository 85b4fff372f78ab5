"""Gradient descent for Keras 3 and TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_gd import callbacks, stop
from keras_gd.callbacks.rate_finder import find_learning_rate
from keras_gd.optimizers import GD, AdaptiveGD, AutoGD, Momentum
from keras_gd.schedules import NamedSchedule
from keras_gd.status import Status

if TYPE_CHECKING:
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
    "LBFGS",
    "LineSearchGD",
    "Result",
    "Subgradient",
    "minimize",
    "minimize_many",
    "random_starts",
    "GD",
    "AdaptiveGD",
    "AutoGD",
    "Momentum",
    "NamedSchedule",
    "callbacks",
    "find_learning_rate",
    "Status",
    "stop",
]


def __getattr__(name: str) -> Any:
    """The solver's names load on first use, since it imports TensorFlow whatever Keras's backend is."""
    if name in __all__:
        return getattr(importlib.import_module("keras_gd.solver"), name)
    raise AttributeError(f"module 'keras_gd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
