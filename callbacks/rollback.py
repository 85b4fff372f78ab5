"""Undoes a blow-up."""

import math
from typing import Any

import keras

from keras_gd.backends.snapshot import Snapshot
from keras_gd.callbacks.blow_ups import Judge
from keras_gd.callbacks.probe.listener import Listener
from keras_gd.callbacks.probe.rate import checked_factor
from keras_gd.callbacks.probe.row import Row
from keras_gd.support import arguments
from keras_gd.support import keras_internals as internals

LONGEST_WINDOW = 200  # Steps between copies, in a long epoch.


class Rollback(Listener):
    """After a blow-up, returns to the last good weights and optimizer state, and goes on at a lower rate.

    A blow-up is a loss that is not finite, ten times the highest batch loss of the best epoch so far, or
    back above its start after a large fall. A batch whose loss is high at the last good weights too is
    blamed on the data.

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
    fleeting = "_judge", "_good", "_candidate"

    def __init__(self, factor: float = 0.5, retries: int = 3) -> None:
        super().__init__()
        self.factor, self.retries = checked_factor(factor), arguments.count("retries", retries, least=0)
        self.rollbacks = 0
        self.messages: list[str] = []

    def begin(self) -> None:
        self.session.rate.may_cut = self.session.is_guarded = True
        self.rollbacks, self.messages = 0, []
        self._good_loss, self._restored_at, self._weighed_at = math.nan, -1, 0
        self._good: Snapshot | None = None
        self._candidate: Snapshot | None = None

    def before_first_step(self) -> None:
        self.session.build()
        self._good, self._judge = self._snapshot(), Judge(self.session)

    def grown(self) -> None:
        for snapshot in filter(None, [self._good, self._candidate]):
            snapshot.extend(self._variables())

    def rolled_back(self) -> None:
        self._candidate = None
        self._judge.forget_window()

    def hear(self, row: Row) -> None:
        if row.loss is None:
            raise ValueError("`Rollback` needs a `train_step` that logs a value named `loss`.")
        if self.session.failure or (row.skipped and math.isfinite(row.loss)):
            return
        assert self._good is not None
        if (loss := self._judge.pooled(row, self._good)) is not None:
            self._take(loss, self._good)

    def _take(self, loss: float, good: Snapshot) -> None:
        judge = self._judge
        if math.isnan(self._good_loss):
            self._good_loss = judge.first
        if self._candidate:
            judge.allow_setback(loss, self._candidate)
        if not judge.is_usual(loss):
            if not judge.excuses(loss, good, has_cut=self.rollbacks > 0):
                self._roll_back(f"The loss reached {loss:.4g}")
                return
            self._report(f"The loss reached {loss:.4g}, but its batch is to blame: rare classes or outliers?")
        # A step's loss belongs to the weights before it, so a copy is proven only by the loss that follows.
        if self._candidate and judge.is_sound(loss):
            self._good, self._good_loss = self._candidate, loss
        self._candidate = None
        judge.window.append(loss)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        """With this hook, Keras spares the thread that keeps steps from waiting. Here each has waited."""

    def end_execution(self) -> None:
        if self.session.failure:
            self._restore()  # The rest of the execution has run since.
        elif self.session.ends_epoch:
            self._test_last_update()
        elif len(self._judge.window) >= LONGEST_WINDOW:
            self._test_last_update()
            self._close_window()
        logs = self.session.driver.logs
        if self._restored_at == self.session.steps and "loss" in logs and not self.session.failure:
            # Or `TerminateOnNaN` would end the run.
            logs["loss"] = keras.ops.full_like(keras.ops.convert_to_tensor(logs["loss"]), self._good_loss)

    def end_epoch(self, logs: dict[str, Any]) -> None:
        self._test_last_update()
        if self._restored_at == self.session.steps and "loss" in logs:
            logs["loss"] = self._good_loss  # No step has run since.
        self._close_window()

    def _test_last_update(self) -> None:
        """Before its state is copied. At the end of an epoch, it is also validated and saved first."""
        session = self.session
        if not session.failure and session.steps not in (self._weighed_at, self._restored_at):
            self._weighed_at = session.steps
            if fault := self._judge.fault_of_weights():
                self._roll_back(fault)

    def _close_window(self) -> None:
        if self._judge.window:
            self._judge.close_window()
            self._candidate = self._snapshot()

    def end(self) -> None:
        # Under `use_ema`, Keras has put the averages in since. Another callback's weights must stay.
        if self.session.failure and internals.holds_averages(self.session.model.optimizer):
            self._restore()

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
        """Cuts of the rate must outlast a rollback."""
        return self.session.variables() + self.session.optimizer_state()

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._variables())

    def _restore(self) -> None:
        assert self._good is not None
        self.session.driver.attach()
        self._good.restore()
