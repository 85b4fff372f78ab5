"""Undoes a blow-up."""

import math
from typing import Any

import keras

from keras_gd.backends.snapshot import Snapshot, size_of
from keras_gd.callbacks.probe import sample
from keras_gd.callbacks.probe.listener import Listener
from keras_gd.callbacks.probe.rate import checked_factor
from keras_gd.callbacks.probe.row import Row
from keras_gd.support import arguments
from keras_gd.support import keras_internals as internals

MANY_TIMES = 10
LOST_GAIN = 0.1  # A blow-up also loses this share of the fall so far. Near 0, losses jump by themselves.
LEAST_SAMPLES = 16  # Smaller batches are judged together.
LEAP = 2  # Weights that grow so many times in an epoch are tried on the first batch.
LONGEST_WINDOW = 200  # Steps between copies, in a long epoch.


class Rollback(Listener):
    """After a blow-up, returns to the last good weights and optimizer state, and goes on at a lower rate.

    A blow-up is a loss that is not finite, or ten times the highest batch loss of the best epoch so far.
    A batch whose loss is high at the last good weights too is blamed on the data.

    Args:
        factor: What each rollback multiplies the rate by.
        retries: After so many rollbacks, the next blow-up ends `fit` at the last good state.

    Attributes:
        rollbacks: How many there were in the last `fit`.
        messages: What it did, a line for each blow-up.

    >>> import numpy as np
    >>> from keras_gd import GD
    >>> model = keras.Sequential([keras.layers.Dense(1)])
    >>> model.compile(GD(1.5), "mse")
    >>> guard = Rollback(factor=0.1)
    >>> _ = model.fit(np.ones((32, 1)), np.full(32, 5.0), epochs=9, callbacks=[guard], verbose=0)
    >>> guard.rollbacks
    1
    """

    hears_first = True

    def __init__(self, factor: float = 0.5, retries: int = 3) -> None:
        super().__init__()
        self.factor, self.retries = checked_factor(factor), arguments.count("retries", retries, least=0)
        self.rollbacks = 0
        self.messages: list[str] = []

    def begin(self) -> None:
        self.session.rate.may_cut = self.session.is_guarded = True
        self.rollbacks, self.messages = 0, []
        self._first = self._level = math.nan  # The first loss; the highest loss of the best window.
        self._best_mean, self._good_loss, self._restored_at = math.inf, math.nan, -1
        self._good: Snapshot | None = None
        self.rolled_back()

    def rolled_back(self) -> None:
        self._candidate: Snapshot | None = None
        self._window: list[float] = []
        self._total = self._samples = 0.0
        self._batches: list[Any] = []

    def before_first_step(self) -> None:
        self.session.build()
        self._good = self._snapshot()
        self._size, self._weighed_at = size_of(self.session.weights(trainable=True)), 0

    def hear(self, row: Row) -> None:
        if row.loss is None:
            raise ValueError("`Rollback` needs a `train_step` that logs a value named `loss`.")
        if self.session.failure or (row.skipped and math.isfinite(row.loss)):
            return
        self._total, self._samples = self._total + row.loss * row.samples, self._samples + row.samples
        self._batches.append(self.session.batch)
        if self._samples >= LEAST_SAMPLES or self.params.get("steps") == 1 or not math.isfinite(row.loss):
            loss, self._total, self._samples = self._total / self._samples, 0.0, 0.0
            self._judge(loss)
            self._batches = []

    def _judge(self, loss: float) -> None:
        if math.isnan(self._first) and math.isfinite(loss):
            self._first = self._level = self._good_loss = loss
        if not (math.isfinite(loss) and (loss <= self._ceiling(self._level) or self._is_outlier(loss))):
            self._roll_back(f"The loss reached {loss:.4g}")
            return
        # A step's loss belongs to the weights before it, so a copy is proven only by the loss that follows.
        if self._candidate and loss <= self._level:
            self._good, self._good_loss = self._candidate, loss
        self._candidate = None
        self._window.append(loss)

    def _ceiling(self, level: float) -> float:
        return level + max((MANY_TIMES - 1) * abs(level), LOST_GAIN * (self._first - level))

    def _judge_last_update(self) -> None:
        """No loss follows an epoch's last update before its weights are validated and saved."""
        session = self.session
        if session.failure or session.steps in (self._weighed_at, self._restored_at):
            return
        size, self._weighed_at = size_of(session.weights(trainable=True)), session.steps
        loss = sample.first_loss(session) if LEAP * self._size < size < math.inf else None
        if math.isfinite(self._size) and not math.isfinite(size):
            self._roll_back("The weights were not finite")
        elif loss is not None and (math.isnan(loss) or loss > self._ceiling(max(self._first, self._level))):
            self._roll_back(f"The loss on the first batch reached {loss:.4g}")
        else:
            self._size = size

    def _is_outlier(self, loss: float) -> bool:
        """No cut of the rate helps against a batch whose loss is high at any weights."""
        assert self._good is not None
        session = self.session
        batches = [batch and batch() for batch in self._batches]
        if (before := sample.loss_at(session, self._good, batches)) is not None:
            is_outlier = before - self._level > (loss - self._level) / 3
        else:  # The batch is gone. Once a cut has not helped, the first batch tells if the weights are sound.
            usual = sample.first_loss(session) if self.rollbacks else None
            is_outlier = usual is not None and usual <= self._first + (loss - self._first) / MANY_TIMES**2
        if is_outlier:
            self._level = max(self._level, loss)
            self._report(f"The loss reached {loss:.4g}, but its batch is to blame: rare classes or outliers?")
        return is_outlier

    def end_execution(self) -> None:
        if self.session.failure:
            self._restore()  # The rest of the execution has run since.
        elif self.session.ends_epoch:
            self._judge_last_update()
        elif len(self._window) >= LONGEST_WINDOW:
            self._close_window()

    def end_epoch(self, logs: dict[str, Any]) -> None:
        self._judge_last_update()
        if self._restored_at == self.session.steps and "loss" in logs:
            logs["loss"] = self._good_loss  # No step has run since.
        if self._window:
            self._close_window()

    def _close_window(self) -> None:
        mean = sum(self._window) / len(self._window)
        if mean < self._best_mean:
            self._best_mean, self._level = mean, max(self._window)
        self._candidate, self._window = self._snapshot(), []

    def end(self) -> None:
        if self.session.failure:
            self._restore()  # Keras may have put the moving averages in since.
        self._good = self._candidate = None

    def _roll_back(self, event: str) -> None:
        session = self.session
        event += f" after {session.count.made} updates."
        self._restore()
        session.roll_back()
        self._restored_at = session.steps
        if self.rollbacks < self.retries:
            self.rollbacks += 1
            session.cut_rate(self.factor)
            retry = f"retry {self.rollbacks} of {self.retries}"
            self._report(
                f"{event} Back at update {session.count.updates}, rate times {self.factor:g} ({retry})."
            )
        else:
            advice = "Try a smaller learning rate or clipping, and check the data for NaN."
            self._report(f"{event} No retries are left; the model is at its last good state. {advice}")
            session.failure = self.messages[-1]
            session.stop()

    def _report(self, message: str) -> None:
        self.messages.append(message)
        self.say(message)

    def _variables(self) -> list[Any]:
        """All but the rate, whose cuts must outlast a rollback."""
        optimizer = self.session.model.optimizer
        rate = internals.rate_variable(optimizer)
        return [v for v in self.session.weights() + optimizer.variables if v is not rate]

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._variables())

    def _restore(self) -> None:
        assert self._good is not None
        saved = set(map(id, self._good.variables))
        for variable in self._variables():
            if id(variable) not in saved:  # State that a custom step created after the copy.
                variable.assign(keras.ops.zeros(variable.shape, variable.dtype))
        self._good.restore()
