"""One `fit`, as all our callbacks in it see it."""

import contextlib
import math
import weakref
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from keras_gd.callbacks.probe.count import Count
from keras_gd.callbacks.probe.driver import Output, driver_for
from keras_gd.callbacks.probe.rate import Rate
from keras_gd.callbacks.probe.row import Detail
from keras_gd.stop.verdict import LossTrend
from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Variable

if TYPE_CHECKING:
    from keras_gd.callbacks.probe.listener import Listener

MOST_UNHEARD = 32  # Steps whose rows may wait on the device.
SAMPLE_BATCHES, SAMPLE_SIZE = 8, 256

_sessions: "weakref.WeakValueDictionary[int, Session]" = weakref.WeakValueDictionary()


class Session:
    """Takes over each execution of `fit`, runs the lightest step that serves the listeners, and tells them.

    Attributes:
        count: The updates that were heard.
        trend: The batch losses.
        sample: The first batches.
        is_guarded: Whether a listener undoes blow-ups.
        failure: Why a listener gave the run up.
    """

    def __init__(self, model: keras.Model, params: dict[str, Any]) -> None:
        if not isinstance(model.optimizer, keras.Optimizer):
            raise ValueError(
                f"keras_gd's callbacks need a model with an optimizer. Received: {model.optimizer!r}"
            )
        self.model, self.params = model, params
        self.fit_call = internals.running_fit()
        self.driver, self.rate, self.count = driver_for(model), Rate(model.optimizer), Count(model.optimizer)
        self.trend = LossTrend(params.get("steps"))
        self.listeners: list[Listener] = []
        self.sample: list[Any] = []
        self.failure: str | None = None
        self.is_guarded = self._has_stale_metrics = False
        self.steps = self._unheard_steps = self._rollbacks = 0
        self.epoch = self.first_epoch = -1
        self._history = getattr(model, "history", None)
        self._unheard: list[Output] = []

    @classmethod
    def join(cls, listener: "Listener") -> "Session":
        """Keras gives all callbacks of one `fit` the same `params` object."""
        session = _sessions.get(id(listener.params))
        if session is None or listener in session.listeners:
            session = _sessions[id(listener.params)] = cls(listener.model, listener.params)
        session.listeners = sorted([*session.listeners, listener], key=lambda one: not one.hears_first)
        return session

    def leave(self, listener: "Listener") -> None:
        self.listeners.remove(listener)
        _sessions.pop(id(self.params), None)
        self.driver.close()

    @property
    def has_stock_step(self) -> bool:
        return type(self.model).train_step is keras.Model.train_step and "train_step" not in vars(self.model)

    def weights(self, trainable: bool = False) -> list[Variable]:
        """The model's weights, current on every backend. After this call so are all its other variables."""
        self.driver.attach()
        return self.model.trainable_weights if trainable else self.model.weights

    def build(self) -> None:
        """Creates the variables that the first step would create."""
        batch = self.sample[0]
        if self.has_stock_step and not self.model.optimizer.built and batch is not None:
            internals.build_from_batch(self.model, batch)

    def cut_rate(self, factor: float) -> None:
        self.driver.attach()
        self.rate.cut(factor)

    def stop(self) -> None:
        self.model.stop_training = True

    def roll_back(self) -> None:
        """After a listener has restored earlier weights: the rows not yet heard never happened."""
        self._rollbacks += 1
        self._unheard.clear()
        self.count.read_anew()
        self._has_stale_metrics = True  # Reset at the next step: an epoch that ends first would log zeros.
        for listener in self.listeners:
            listener.rolled_back()

    def begin_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.epoch, self.first_epoch = epoch, self.first_epoch if self.steps else epoch
            self.count.read_anew()  # Another callback may have loaded a checkpoint.

    def arm(self) -> None:
        """Stands in for `train_function` for one call, so that no exception can leave the model changed."""
        attributes = vars(self.model)
        own = attributes["train_function"]
        if getattr(own, "session", None) is self:
            return
        own = getattr(own, "own", own)

        def train_function(*arguments: Any) -> Any:
            attributes["train_function"] = own
            if getattr(self.model, "history", None) is not self._history:
                return own(*arguments)  # Our `fit` failed just after arming, and this is another.
            self.driver.begin(*arguments)
            try:
                self._execute()
            except BaseException:
                self.driver.abandon()
                raise
            finally:
                self.driver.release()
            return self.driver.end()

        vars(train_function).update(session=self, own=own)
        attributes["train_function"] = train_function

    def _execute(self) -> None:
        planned = left = self.model.steps_per_execution
        while left:
            try:
                left -= self._advance(left)
            except StopIteration:
                if left == planned:
                    raise
                break
        if self.listeners[0].hears_first:
            self.deliver()
            self.listeners[0].end_execution()

    def _updates_after(self, steps: int) -> int:
        return self.count.expected(self._unheard_steps + steps)

    def _advance(self, most: int) -> int:
        """Runs one or more steps, and returns how many."""
        is_sample = len(self.sample) < SAMPLE_BATCHES and self.count.samples < SAMPLE_SIZE
        is_single = is_sample or self._has_stale_metrics
        batch = self.driver.next_batch() if is_single else None
        if is_sample:
            self.sample.append(self.driver.whole(batch))
            for listener in self.listeners if not self.steps else []:
                listener.before_first_step()
        if self._has_stale_metrics:
            self.driver.attach()
            self.model.reset_metrics()
            self._has_stale_metrics = False
        # Nothing can be planned ahead while it is open whether a step is an update.
        is_blind = self.rate.is_steered and self.count.may_skip
        details = self._details_ahead(most if self.driver.can_loop() and not (is_single or is_blind) else 1)
        steerings = self._steerings_ahead(len(details)) if self.rate.is_steered and len(details) > 1 else None
        details = details if steerings is None else details[: len(steerings) or 1]
        if len(details) > 1:
            output = self.driver.loop(details, steerings)
        else:
            batch = batch if is_single else self.driver.next_batch()
            output = self.driver.step(details[0], batch, self._steering(0) if self.rate.is_steered else None)
        count = len(output.decoders)
        self._unheard.append(output)
        self._unheard_steps += count
        self.steps += count
        is_due = self._updates_after(0) >= self._until_due(self.listeners)
        if is_sample or is_blind or is_due or self._unheard_steps >= MOST_UNHEARD:
            self.deliver()
        return count

    def _until_due(self, listeners: list["Listener"]) -> float:
        return min((listener.due() for listener in listeners), default=math.inf) - self.count.made

    def _details_ahead(self, most: int) -> list[Detail]:
        """What to measure of each of the next steps, up to one after which a listener must act."""
        due, before, details = math.inf, self._updates_after(0), []
        if most > 1:
            due = self._until_due([one for one in self.listeners if self.count.may_skip or not one.can_wait])
        for step in range(1, most + 1):
            reached = self._updates_after(step)
            ahead, before = range(before + 1, reached + 1), reached
            details.append(max([one.detail(ahead) for one in self.listeners]) if ahead else Detail.LOSS)
            if reached >= due:
                break
        return details

    def _steering(self, step: int) -> np.ndarray:
        return np.array(self.rate.steering(self._updates_after(step)))

    def _steerings_ahead(self, count: int) -> np.ndarray:
        """Up to the first step that the schedule fails for. The data may end before it; if not, the error
        comes again when that step is next."""
        steerings = []
        with contextlib.suppress(Exception):
            for step in range(count):
                steerings.append(self._steering(step))
        return np.array(steerings)

    def deliver(self) -> None:
        """Fetches the waiting rows from the device, and tells the listeners."""
        self._unheard_steps = 0
        while self._unheard:
            for decoded in self._unheard.pop(0).steps():
                row, rollbacks = self.count.row(*decoded), self._rollbacks
                if self.count.optimizer is not self.model.optimizer and self.rate.is_driven:
                    raise ValueError(
                        "Callbacks set only the rate of `model.optimizer`, which `train_step` does not use."
                    )
                for listener in self.listeners:
                    listener.hear(row)
                    if self._rollbacks > rollbacks:
                        return
                if row.loss is not None and not row.skipped:
                    self.trend.add(row.loss)
