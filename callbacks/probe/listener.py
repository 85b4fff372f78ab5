"""The base of our callbacks."""

import math
from typing import Any

import keras

from keras_gd.callbacks.probe.row import Detail, Row
from keras_gd.callbacks.probe.session import Session
from keras_gd.support import arguments


class Listener(keras.callbacks.Callback):
    """A callback that joins the one `Session` of its `fit`. Subclasses override the hooks below."""

    hears_first = False  # Whether it sees each row before the others, at the end of each execution.
    can_wait = False  # Whether it only records, so that an execution may run on past an update that is due.
    # Attributes that go with the `fit`: they hold its data, or cannot be pickled.
    fleeting: tuple[str, ...] = ()

    def on_train_begin(self, logs: Any = None) -> None:
        self.session = Session.join(self)
        self.begin()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.session.begin_epoch(epoch)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.session.arm(batch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs = {} if logs is None else logs
        with self.session.averages.as_trained():
            self.session.deliver()
            if self.session.steps:
                self.end_epoch(logs)
        if self.session.rate.is_driven:
            logs["learning_rate"] = self.session.count.last_rate

    def on_train_end(self, logs: Any = None) -> None:
        self.end()
        self.session.leave(self)
        for name in "session", *self.fleeting:
            self.__dict__.pop(name, None)

    def begin(self) -> None:
        """A `fit` starts: forget the last one."""

    def before_first_step(self) -> None:
        """The first batch is there, so `session.build()` works."""

    def grown(self) -> None:
        """There is a new optimizer, and perhaps layers. No update has touched them yet."""

    def due(self) -> float:
        """The value of `session.count.made` at which it must next hear, with the weights as they are then."""
        return math.inf

    def detail(self, ahead: range) -> Detail:
        """What it wants measured of a step that makes these updates, counted from the last one heard."""
        return Detail.LOSS

    def hear(self, row: Row) -> None:
        """A step was made. Rows come late and several at a time, except the one that is due."""

    def end_execution(self) -> None:
        """All rows so far were heard. Only for a listener that hears first."""

    def end_steps(self) -> None:
        """An epoch of known length has made its last step. No other callback has had its turn yet."""

    def rolled_back(self) -> None:
        """The weights went back to an earlier state."""

    def end_epoch(self, logs: dict[str, Any]) -> None:
        """An epoch and its validation have ended."""

    def end(self) -> None:
        """The `fit` has ended without an exception."""

    def say(self, line: str) -> None:
        if self.params.get("verbose", 1) != 0 and self.session.driver.is_chief:
            print(f"{type(self).__name__}: {line}", flush=True)


def checked_every(every: int | str) -> int | str:
    if not isinstance(every, str):
        return arguments.count("every", every)
    if every.strip().lower() != "epoch":
        raise ValueError(arguments.complaint("every", '"epoch" or a number of updates', every))
    return "epoch"
