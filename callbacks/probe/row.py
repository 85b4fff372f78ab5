"""What the probe reports of one training step."""

import enum
import math
from typing import NamedTuple

import keras

from keras_gd.support.arrays import Variable


class Detail(enum.IntEnum):
    """How much is measured. Each level includes those below it."""

    LOSS = 0
    GRADIENTS = 1
    MOVES = 2


class Norms(NamedTuple):
    variable: Variable
    gradient: float
    move: float | None = None
    weight: float | None = None  # Before the move.


class Applied(NamedTuple):
    """One call of an optimizer within a step."""

    optimizer: keras.Optimizer
    calls: int  # 0 if loss scaling skipped it.
    rate: float
    norms: list[Norms]


class Row(NamedTuple):
    loss: float | None  # Of this batch alone, at the weights before the step. None if the step has no loss.
    samples: float
    skipped: bool  # For an overflow under loss scaling.
    updates: int  # That this step made: 0 if it was skipped or only accumulated.
    rate: float
    norms: list[Norms]  # Empty unless a listener asked. With moves, from the model's input to its output.

    @property
    def has_moves(self) -> bool:
        return bool(self.norms) and self.norms[0].move is not None

    @property
    def gradient_norm(self) -> float:
        return math.hypot(*(norms.gradient for norms in self.norms))
