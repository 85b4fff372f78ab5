"""Counts a `fit`'s updates. A step need not be one: it may accumulate, be skipped, or make several."""

import math

import keras

from keras_gd.callbacks.probe.row import Applied, Row
from keras_gd.support import keras_internals as internals


class Count:
    """Follows the rows that were heard.

    Attributes:
        optimizer: The one whose updates count: the model's, unless `train_step` uses only others.
        made: The updates of this `fit`.
        batch_size: That of the first step.
        updates: `optimizer.iterations`.
        unheard: The steps that have run since the last row.
        last_rate: That of the last update.
        may_skip: Whether it is unknown before a step how many updates it makes.
    """

    def __init__(self, optimizer: keras.Optimizer) -> None:
        self.made, self.batch_size, self.last_rate = 0, 0.0, math.nan
        self.unheard = 0
        self.applies_no_optimizer = False
        self._pace = 1  # The most `apply` calls that one step has made.
        self.follow(optimizer)
        self.may_skip = self._scales_loss

    def follow(self, optimizer: keras.Optimizer) -> None:
        self.optimizer, self._scales_loss = optimizer, internals.inner(optimizer) is not optimizer
        self.batches_per_update: int = internals.inner(optimizer).gradient_accumulation_steps or 1
        self.read_anew()

    def read_anew(self) -> None:
        """After the optimizer's state was set from outside."""
        self._calls = int(keras.ops.convert_to_numpy(internals.calls(self.optimizer)))

    @property
    def updates(self) -> int:
        return self._calls // self.batches_per_update

    def expected(self, steps: int) -> int:
        """The most updates that the unheard steps and so many more make."""
        return (self._calls + (self.unheard + steps) * self._pace) // self.batches_per_update - self.updates

    def row(self, loss: float | None, samples: float, applied: list[Applied]) -> Row:
        """Counts one step."""
        own = [one for one in applied if one.optimizer is self.optimizer]
        if applied and not own:
            self.follow(applied[0].optimizer)
            own = [one for one in applied if one.optimizer is self.optimizer]
            self._calls -= sum(one.calls for one in own)
        calls = sum(one.calls for one in own) if applied else 1  # A step without an optimizer is an update.
        before, self.applies_no_optimizer = self.updates, not applied
        self._calls += calls
        self._pace, self.may_skip = max(self._pace, calls), self.may_skip or calls != self._pace
        updates = self.updates - before
        self.made, self.batch_size = self.made + updates, self.batch_size or samples
        if own and updates:
            self.last_rate = own[-1].rate
        norms = {id(norms.variable): norms for one in applied if one.calls for norms in one.norms}
        return Row(
            loss, samples, self._scales_loss and not calls, updates, self.last_rate, list(norms.values())
        )


def require_countable(optimizer: keras.Optimizer) -> None:
    if not internals.movers(optimizer):
        raise ValueError(
            "This `MultiOptimizer` does not know its optimizers yet. Give it an `OptimizerMap`, or call "
            "`model.optimizer.build(model.trainable_variables)` before `fit`."
        )
    if any(mover.gradient_accumulation_steps for mover in internals.movers(optimizer)):
        raise ValueError(
            "keras_gd's callbacks cannot count the updates of a `MultiOptimizer` whose optimizers have "
            "`gradient_accumulation_steps`. Use a larger batch, or one optimizer."
        )
