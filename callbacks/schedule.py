"""Drives the learning rate."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras.optimizers.schedules import LearningRateSchedule

from keras_gd.callbacks.probe.listener import Listener, checked_every
from keras_gd.schedules import SHAPES, NamedSchedule, checked_warmup, warmup_length
from keras_gd.support import arguments

BLOCK = 1024


class Schedule(Listener):
    """Sets the rate of each update. It never writes `optimizer.learning_rate`.

    Args:
        schedule: A name (`cosine`, `linear`, `exponential`, `step`, `inverse_time`, `one_cycle`), which
            spans the `fit` and peaks at the optimizer's rate. Or a Keras schedule or a function, which
            gives the rate for the number of updates made.
        warmup: The updates (or epochs), or the share of the `fit`, over which the rate climbs.
        every: Change the rate each so many updates. With "epoch", all is counted in epochs.

    >>> from keras_gd import GD
    >>> model = keras.Sequential([keras.layers.Dense(1)])
    >>> model.compile(GD(0.25), "mse")
    >>> history = model.fit(np.ones((8, 1)), np.ones(8), epochs=4, callbacks=[Schedule("linear")], verbose=0)
    >>> history.history["learning_rate"]
    [0.25, 0.1875, 0.125, 0.0625]
    """

    fleeting = ("_value",)

    def __init__(self, schedule: str | Callable[[Any], Any], warmup: float = 0, every: int | str = 1) -> None:
        super().__init__()
        if callable(schedule) and not arguments.takes(schedule, 1):
            requirement = "a function of one number, the updates or epochs so far, that returns the rate"
            raise ValueError(arguments.complaint("schedule", requirement, schedule))
        self.schedule = (
            schedule if callable(schedule) else arguments.choice("schedule", schedule, SHAPES, "a function")
        )
        self.warmup, self.every = checked_warmup(warmup), checked_every(every)

    def begin(self) -> None:
        self.session.rate.follow(self._rate, replaces=callable(self.schedule))
        if isinstance(self.schedule, str):
            named, self._ramp = NamedSchedule(self.schedule, 1.0, max(1, self._length()), self.warmup), 0
            self._value = _tabulated(functools.partial(named.rate, np), np)
        else:
            self._warn_of_rivals()
            self._ramp = warmup_length(self.warmup, self._length() if 0 < self.warmup < 1 else 0)
            self._value = functools.lru_cache(1)(_of_an_int(self.schedule))

    def _warn_of_rivals(self) -> None:
        for callback in self.session.rate.rivals:
            warnings.warn(
                f"`{type(callback).__name__}` has no effect: this `Schedule` gives the rate itself. "
                "To cut the rate on top of it, use `ReduceWhen`.",
                stacklevel=2,
            )

    def _length(self) -> int:
        epochs = self.params["epochs"]
        return epochs if self.every == "epoch" else self._updates_in(epochs)

    def _updates_in(self, epochs: int) -> int:
        if not self.params.get("steps"):
            raise ValueError(
                "This `Schedule` needs the length of the run, and the data does not tell its own. Pass "
                '`every="epoch"` to `Schedule`, or `steps_per_epoch` to `fit`, with data that repeats, as '
                "by `dataset.repeat()`."
            )
        session, steps = self.session, self.params["steps"]
        total = epochs * steps
        if session.fit_call:
            # Keras runs only whole executions, and ends an epoch early where the data ends.
            steps += -steps % session.model.steps_per_execution
            batches = session.fit_call.batches or steps
            passes, rest = divmod(epochs, math.ceil(batches / steps))
            total = passes * batches + rest * steps
        return total // session.count.batches_per_update

    def before_first_step(self) -> None:
        session = self.session
        if isinstance(self.schedule, str) and session.epoch and not session.count.updates:
            warnings.warn(
                f"The optimizer is new, but {self.schedule!r} goes on from epoch {session.epoch}. "
                "To run it from its start, as in fine-tuning, drop `initial_epoch`.",
                stacklevel=2,
            )
        if isinstance(self.schedule, str) and self.every != "epoch":
            self._start = self._updates_in(session.epoch)
            if session.count.may_skip and 0 < session.count.updates < self._start:
                self._start = session.count.updates  # Loss scaling skipped some steps of the earlier epochs.

    def _rate(self, ahead: int) -> float:
        session = self.session
        if isinstance(self.every, str):
            place = session.epoch
        else:
            place = ahead + (
                self._start + session.count.made if isinstance(self.schedule, str) else session.count.updates
            )
            place -= place % self.every
        value = arguments.non_negative(f"schedule({place})", self._value(place))
        return value * min(1.0, (place + 1) / max(1, self._ramp))


def _of_an_int(schedule: Callable[[Any], Any]) -> Callable[[int], Any]:
    """A user's class or variable may change between any two updates, so it is asked for each."""
    if not isinstance(schedule, LearningRateSchedule):
        return schedule
    is_stock = type(schedule).__module__.startswith(("keras.", "keras_gd."))
    if is_stock and not any(hasattr(part, "assign") for part in keras.tree.flatten(vars(schedule))):
        return _tabulated(schedule, keras.ops)
    return lambda step: keras.ops.convert_to_numpy(schedule(keras.ops.array(step))).squeeze()


def _tabulated(schedule: Callable[[Any], Any], xp: Any) -> Callable[[int], Any]:
    """One call of a Keras schedule costs as much as a small training step, so it gets a block of steps."""

    @functools.lru_cache(maxsize=2)
    def block(number: int) -> list[float] | None:
        try:
            rates = keras.ops.convert_to_numpy(schedule(xp.arange(number * BLOCK, (number + 1) * BLOCK)))
        except Exception:  # It branches on its step. A real fault shows again in the single call.
            return None
        return rates.astype(float).tolist() if rates.shape == (BLOCK,) else None

    def value(step: int) -> Any:
        rates = block(step // BLOCK)
        return schedule(xp.array(step)) if rates is None else rates[step % BLOCK]

    return value
