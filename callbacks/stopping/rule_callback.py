"""The base of callbacks that check a rule."""

import dataclasses
import math
from typing import Any

from keras_gd.callbacks.probe.listener import Listener, checked_every
from keras_gd.callbacks.probe.row import Detail, Row
from keras_gd.callbacks.stopping.monitor import Monitor
from keras_gd.stop.checker import Checker
from keras_gd.stop.rules import NoImprovement, Reading, Record, Rule
from keras_gd.support import arguments


@dataclasses.dataclass
class Interval:
    """The steps since the last check."""

    updates: int = 0
    batches: int = 0
    loss_sum: float = 0.0
    gradient_square_sum: float = 0.0
    first_loss: float = math.nan
    last_loss: float = math.nan
    is_whole: bool = True  # Not so after a rollback, when an epoch's logs cover only its last batches.

    def add(self, row: Row) -> None:
        self.updates += row.updates
        if row.updates:
            self.gradient_square_sum += row.updates * row.gradient_norm * row.gradient_norm
        if row.loss is not None and not row.skipped:
            self.first_loss = self.first_loss if self.batches else row.loss
            self.last_loss = row.loss
            self.batches += 1
            self.loss_sum += row.loss


class RuleCallback(Listener):
    """Calls `check` with the monitored value, each epoch or each so many updates."""

    fleeting: tuple[str, ...] = ("watched", "checker")

    def __init__(self, rule: Rule | None, every: int | str, monitor: str | None, mode: str) -> None:
        super().__init__()
        if not isinstance(monitor, str | None):
            raise ValueError(
                arguments.complaint("monitor", 'the name of a logged value, such as "val_loss"', monitor)
            )
        self.rule, self.every, self.monitor = rule, checked_every(every), monitor
        self.mode = arguments.choice("mode", mode, ["auto", "min", "max"])

    @property
    def needs(self) -> frozenset[str]:
        return frozenset({"f"}) if self.rule is None else self.rule.needs

    @property
    def ranks_values(self) -> bool:
        """Whether it must know if lower or higher is better."""
        if self.rule is None:
            return True
        return any(
            isinstance(one.rule, NoImprovement) for one in self.rule.readings(Record(0), self.rule.start())
        )

    def default_monitor(self) -> str:
        return "loss"

    def before_first_step(self) -> None:
        self.watched = Monitor(self.monitor or self.default_monitor(), self.session, self.every == "epoch")
        if "w" in self.needs:
            self.session.build()
        self.restart()

    def restart(self) -> None:
        """Starts the rule afresh."""
        self.interval, self._origin = Interval(), self.session.count.made
        self.checker = None if self.rule is None else Checker(self.rule, self._variables())

    def rolled_back(self) -> None:
        origin = self._origin
        self.restart()
        self._origin, self.interval.is_whole = origin, False
        self.watched.start_from()

    def due(self) -> float:
        if isinstance(self.every, str):
            return math.inf
        return self.session.count.made + self.every - self.interval.updates

    def detail(self, ahead: range) -> Detail:
        return Detail.GRADIENTS if "gradient" in self.needs else Detail.LOSS

    def hear(self, row: Row) -> None:
        self.interval.add(row)
        if self.due() <= self.session.count.made:
            if self.watched.name == "loss" and self.interval.batches:
                self._check(self.interval.loss_sum / self.interval.batches)
            else:
                self._check(self.watched.since_last_read() if self.reads_value else math.nan)

    def end_steps(self) -> None:
        if self.every != "epoch" and self.watched.name != "loss":
            self.watched.before_reset()

    def on_test_begin(self, logs: Any = None) -> None:
        if hasattr(self, "watched"):
            self.end_steps()  # Data of unknown length gives no earlier sign.

    def end_epoch(self, logs: dict[str, Any]) -> None:
        if self.every != "epoch":
            self.end_steps()
        elif not self.interval.is_whole and "f" in self.needs and not self.watched.is_validation:
            self.interval.is_whole = True
        elif self.interval.updates:  # An epoch without an update is no sign of "no change".
            value = self.watched.of_epoch(logs) if self.reads_value else math.nan
            if value is not None:
                self._check(value)

    @property
    def reads_value(self) -> bool:
        return "f" in self.needs or self.ranks_values or self.monitor is not None

    def _check(self, value: float) -> None:
        if self.ranks_values:
            self.watched.orient(self.mode)
        self.check(value * self.watched.sign)
        self.interval = Interval()

    def check(self, f: float) -> None:
        """`f` is the monitored value, negated if higher is better."""
        raise NotImplementedError

    def reasons(self, f: float) -> list[Reading]:
        """Checks the rule."""
        assert self.checker is not None
        gradient_norm = math.sqrt(self.interval.gradient_square_sum / self.interval.updates)
        return self.checker.check(self.session.count.made - self._origin, f, gradient_norm, self._variables())

    def _variables(self) -> list[Any]:
        return self.session.weights(trainable=True) if "w" in self.needs else []
