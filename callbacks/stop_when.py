"""Ends `fit` by a rule."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_gd.callbacks.probe import sample
from keras_gd.callbacks.probe.row import Row
from keras_gd.callbacks.stopping.best_weights import BestWeights
from keras_gd.callbacks.stopping.default_rule import LEVEL, PATIENCE, DefaultRule
from keras_gd.callbacks.stopping.progress import Progress
from keras_gd.callbacks.stopping.rate_course import RateCourse
from keras_gd.callbacks.stopping.rule_callback import RuleCallback
from keras_gd.optimizers.auto_gd import SLOW_START, AutoGD
from keras_gd.status import Status
from keras_gd.stop import verdict
from keras_gd.stop.checker import join
from keras_gd.stop.rules import MaxIterations, Reading, Rule, checked, is_budget
from keras_gd.support import arguments
from keras_gd.support import keras_internals as internals

LEAST_UPDATES = 100  # That the default rule averages over, or an epoch if that is shorter.


class StopWhen(RuleCallback):
    """Ends `fit` when a rule holds or the loss is not finite, and says how the run went.

    Args:
        rule: From `keras_gd.stop`. None picks a rule for noisy losses, which watches `val_loss` where
            each check has one, and sits out the plateau at the start of training.
        every: Check each "epoch", or each so many updates.
        monitor: The logged value that is the rule's f; `loss` for a given rule.
        restore_best_weights: End with the weights of the best monitored value.
        mode: "min" or "max", for a monitor whose name and metric do not tell which is better.

    Attributes:
        status: A `keras_gd.Status`; None until `fit` has ended.
        message: The rule, its measure and threshold, and after a failure what to try.
        stopped_at: The epochs of this `fit`, or its updates if `every` is a number.

    >>> import keras, numpy as np
    >>> from keras_gd import GD, stop
    >>> model = keras.Sequential([keras.layers.Dense(1)])
    >>> model.compile(GD(0.1), "mse")
    >>> done = StopWhen(stop.absolute_f(1e-6))
    >>> _ = model.fit(np.ones((8, 1)), np.full(8, 5.0), epochs=100, callbacks=[done], verbose=0)
    >>> print(done.status)
    converged
    """

    fleeting = (*RuleCallback.fleeting, "_progress", "_default", "_best")

    def __init__(
        self,
        rule: Rule | None = None,
        every: int | str = "epoch",
        monitor: str | None = None,
        restore_best_weights: bool = False,
        mode: str = "auto",
    ) -> None:
        super().__init__(None if rule is None else checked("rule", rule), every, monitor, mode)
        self.restore_best_weights = arguments.flag("restore_best_weights", restore_best_weights)
        self.begin()

    @property
    def ranks_values(self) -> bool:
        return self.restore_best_weights or super().ranks_values

    def default_monitor(self) -> str:
        fit_call = self.session.fit_call
        return (
            "val_loss"
            if self.rule is None and self.every == "epoch" and fit_call and fit_call.validates
            else "loss"
        )

    def begin(self) -> None:
        self.status: Status | None = None
        self.message: str | None = None
        self.stopped_at: int | None = None
        self._ending: tuple[Status, str] | None = None
        self._suspicion: tuple[Status, str] | None = None  # The ending, unless a rollback comes first.
        self._best: BestWeights | None = None
        self._pooled: list[float] = []
        self._epoch_losses: list[float] = []  # Beside a watched metric.
        self._values = verdict.LossTrend(period=1)
        self._terms = verdict.LossTrend(period=1)  # The sum of all logged losses, for a step without `loss`.

    def before_first_step(self) -> None:
        self._progress = Progress(self.session)
        super().before_first_step()
        if self.restore_best_weights:
            self._best = BestWeights(self.session, self.watched)

    def restart(self) -> None:
        super().restart()
        progress = self._progress
        self._default = DefaultRule(
            progress.is_on_plateau, progress.chance_loss, self._lags, self.watched.is_validation
        )
        self._rates, self._suspicion = RateCourse(), None

    def _lags(self) -> bool:
        """A metric such as accuracy can rest on a step while the loss falls fast."""
        losses = self._epoch_losses
        if len(losses) > PATIENCE and min(losses[:-PATIENCE]) - min(losses) > LEVEL * abs(losses[0]):
            return True
        return self.watched.is_validation and self._progress.lags()

    def grown(self) -> None:
        if self._best:
            self._best.grown()

    def rolled_back(self) -> None:
        super().rolled_back()
        if self._best:
            self._best.rolled_back()

    def hear(self, row: Row) -> None:
        if row.loss is not None and not row.skipped and not math.isfinite(row.loss):
            self._stop(*verdict.not_finite("The loss", row.loss))
        super().hear(row)

    def end_epoch(self, logs: dict[str, Any]) -> None:
        if self.interval.is_whole and not (self.session.trend.count and self.interval.updates):
            # Loss scaling may have skipped every step.
            self._stop_if_not_finite("loss", logs.get("loss", 0.0), is_validation=False)
        name = "val_loss" if self.watched.is_validation else "loss"
        if self.watched.name != name and name in logs:
            self._epoch_losses.append(float(logs[name]))
        if "loss" not in logs and (terms := [key for key in logs if re.fullmatch("(?!val_).*loss", key)]):
            self._terms.add(sum(float(np.mean(logs[key])) for key in terms))
        super().end_epoch(logs)

    def check(self, f: float) -> None:
        watched = self.watched
        if self._ending or (
            self.reads_value and self._stop_if_not_finite(watched.name, f, watched.is_validation)
        ):
            return
        self._suspicion = None
        self._values.add(f)
        if self._best:
            self._best.offer((f, (self._epoch_losses or [0.0])[-1]), self.interval)
        self._rates.add(self.session.count.last_rate, f)
        if self.rule is None:
            self._check_default(f)
        elif (reasons := self.reasons(f)) and not self._is_too_early(reasons):
            subject = "" if watched.name == "loss" else f"With f = {watched.name}, "
            self._stop(Status.EXHAUSTED if is_budget(reasons) else Status.CONVERGED, subject + join(reasons))

    def _is_too_early(self, reasons: Sequence[Reading] = ()) -> bool:
        """The first steps of a warm-up or of `AutoGD` are so tiny that most rules hold."""
        session = self.session
        if any(isinstance(one.rule, MaxIterations) for one in reasons):
            return False
        is_auto = any(isinstance(one, AutoGD) for one in internals.movers(session.count.optimizer))
        is_slow = self._rates.is_warming_up or (is_auto and session.count.updates <= SLOW_START)
        return is_slow and not (session.trend.count and session.trend.fell())

    def _check_default(self, f: float) -> None:
        self._pooled.append(f)
        if isinstance(self.every, int) and len(self._pooled) * self.every < min(
            LEAST_UPDATES, self.params.get("steps") or math.inf
        ):
            return
        f, self._pooled = sum(self._pooled) / len(self._pooled), []
        is_loss = self.watched.name in ("loss", "val_loss") and self._progress.first_losses
        first_loss = self._progress.first_losses[0] if is_loss else None
        reason = self._default.check(f, first_loss, self.watched.sign)
        if not reason or self._is_too_early():
            return
        reason = f"Watching {self.watched.name}, {reason}"
        if self._default.is_stuck:
            advice = "Try a larger learning rate, and look at the layers with `GradientNorms`"
            if self.watched.sign < 0 and not f:
                advice = "If the loss has fallen, try `class_weight` or another threshold"
            self._stop(Status.STALLED, f"{reason}, and training never took off. {advice}")
        # A mean over batches falls with the rate also at its minimum, as their noise does.
        elif self._rates.was_choked and (self.watched.is_validation or self.params.get("steps") == 1):
            fall = f"the rate fell from {self._rates.peak:.3g} to {self._rates.rate:.3g}"
            self._stop(
                Status.STALLED, f"{reason}, but {fall} while it was still improving. Cut it less often"
            )
        else:
            self._stop(Status.CONVERGED, reason)

    def _stop_if_not_finite(self, name: str, value: float, is_validation: bool) -> bool:
        if math.isfinite(value):
            return False
        ending = verdict.not_finite(f"`{name}`", value, is_validation)
        if self._suspicion or not self.session.is_guarded:
            self._stop(*ending)
        self._suspicion = ending
        return True

    def _stop(self, status: Status, reason: str) -> None:
        self._ending = self._ending or (status, reason)
        self.session.stop()

    def end(self) -> None:
        session = self.session
        epochs = session.epoch - session.first_epoch + 1 if session.steps else 0
        self.stopped_at = epochs if self.every == "epoch" else session.count.made
        if session.failure:
            self._ending = Status.DIVERGED, session.failure
        ending = self._ending or self._suspicion or self._other_ending()
        self.status, self.message = self._judged(ending) if session.steps else ending
        if session.undone and not session.failure:
            self.message += (
                f" `Rollback` undid {session.undone} of the {session.count.made} updates: see its `messages`."
            )
        is_restored = self._best and self._best.restore(has_diverged=self.status is Status.DIVERGED)
        if is_restored and self.status in (Status.STALLED, Status.DIVERGED):
            self.message += " The best weights are restored."
        if self.status is Status.CONVERGED and not self._best and self._is_past_its_best():
            self.message += " To end on the best value, pass `restore_best_weights=True`."
        if self._ending:
            unit = "epochs" if self.every == "epoch" else "updates"
            self.say(f"{self.status} after {self.stopped_at} {unit}. {self.message}")

    def _is_past_its_best(self) -> bool:
        values = self._values.tail
        is_ranked = self.watched.is_validation and self.ranks_values
        return is_ranked and values[-1] - min(values) > 10 * LEVEL * abs(min(values))

    def _judged(self, ending: tuple[Status, str]) -> tuple[Status, str]:
        session, progress = self.session, self._progress
        stand_in = self._terms if self.watched.sign < 0 and self._terms.count else self._values
        trend = session.trend if session.trend.count or not self.reads_value else stand_in
        weights = session.weights(trainable=True) + session.statistics()
        status, message = verdict.judge(*ending, trend, weights, progress.fell_unseen, progress.first_losses)
        progress.close()
        last = list(self._values.tail)[-2:]
        is_level = len(last) == 2 and math.isclose(*last, rel_tol=LEVEL)
        is_suspect = status in (Status.CONVERGED, Status.STALLED) or (status is Status.EXHAUSTED and is_level)
        if is_suspect and sample.ignores_input(session):
            advice = (
                "Its units may have died or saturated: try a smaller learning rate or scaled data, and look "
                "with `GradientNorms`."
            )
            message = f"{ending[1]}, but the model gives one output for all inputs. {advice}"
            return Status.STALLED if status is Status.CONVERGED else status, message
        return status, message

    def _other_ending(self) -> tuple[Status, str]:
        if self.session.model.stop_training:
            return Status.INTERRUPTED, "Another callback ended `fit`"
        last_check = f" ({self.checker.describe()})" if self._values.count and self.checker else ""
        return (
            Status.EXHAUSTED,
            f"The {self.params['epochs']} epochs ran out before the rule held{last_check}",
        )
