"""One `fit`, as all our callbacks in it see it."""

import math
import weakref
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from keras_gd.backends import backend
from keras_gd.backends.snapshot import Snapshot
from keras_gd.callbacks.probe import plan
from keras_gd.callbacks.probe.averages import Averages
from keras_gd.callbacks.probe.count import Count, require_countable
from keras_gd.callbacks.probe.driver import Output, driver_for
from keras_gd.callbacks.probe.late_builds import LateBuilds
from keras_gd.callbacks.probe.rate import Rate
from keras_gd.callbacks.probe.step import optimizers_of
from keras_gd.stop.verdict import LossTrend
from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Variable

if TYPE_CHECKING:
    from keras_gd.callbacks.probe.listener import Listener

MOST_UNHEARD = 32  # Steps whose rows may wait on the device.
SAMPLE_BATCHES, SAMPLE_SIZE = 8, 256

_sessions: weakref.WeakValueDictionary[int, Session] = weakref.WeakValueDictionary()


class Session:
    """Takes over each execution of `fit`, runs the lightest step that serves the listeners, and tells them.

    Attributes:
        count: The updates that were heard.
        trend: The batch losses.
        sample: The first batches, and one from the middle of the first epoch, as data may be in order.
        batch: Gives that of the row being heard. None unless its step ran singly and guarded.
        is_guarded: Whether a listener undoes blow-ups.
        undone: How many of the updates that were heard it has undone.
        failure: Why a listener gave the run up.
    """

    def __init__(self, model: keras.Model, params: dict[str, Any]) -> None:
        if not isinstance(model.optimizer, keras.Optimizer):
            raise ValueError(
                f"keras_gd's callbacks need a model with an optimizer. Received: {model.optimizer!r}"
            )
        self.model, self.params, self._optimizer = model, params, model.optimizer
        self.fit_call = internals.running_fit()
        self.callbacks = self.fit_call.callbacks if self.fit_call else []
        self.averages = Averages(model, self.callbacks)
        internals.skip_idle_batch_ends()
        self.driver, self.count = driver_for(model), Count(model.optimizer)
        self.rate = Rate(model, self.callbacks)
        self.trend = LossTrend(params.get("steps"))
        self.listeners: list[Listener] = []
        self.sample: list[Any] = []
        self._middle = (params.get("steps") or math.inf) / 2
        self.failure: str | None = None
        self.is_guarded = self._has_stale_metrics = False
        self.steps = self.undone = self._rollbacks = self._place_in_epoch = 0
        self.epoch = self.first_epoch = -1
        self._history = getattr(model, "history", None)
        self.batch: Any = None
        self._unheard: list[Output] = []
        self._late_builds = LateBuilds(model)

    @classmethod
    def join(cls, listener: Listener) -> Session:
        """Keras gives all callbacks of one `fit` the same `params` object."""
        session = _sessions.get(id(listener.params))
        if session is None or listener in session.listeners:
            session = _sessions[id(listener.params)] = cls(listener.model, listener.params)
        session.listeners = sorted([*session.listeners, listener], key=lambda one: not one.hears_first)
        return session

    def leave(self, listener: Listener) -> None:
        self.listeners.remove(listener)
        _sessions.pop(id(self.params), None)
        self.driver.close()

    @property
    def has_stock_step(self) -> bool:
        return type(self.model).train_step is keras.Model.train_step and "train_step" not in vars(self.model)

    def weights(self, trainable: bool = False) -> list[Variable]:
        """The model's weights, current on every backend."""
        self.driver.attach()
        return self.model.trainable_weights if trainable else self.model.weights + backend.buffers(self.model)

    def variables(self) -> list[Variable]:
        """All that a call of the model can change: also its seeds, and a stateful layer's states."""
        self.driver.attach()
        return self.model.variables + internals.recurrent_states(self.model) + backend.buffers(self.model)

    def normalizations(self) -> list[keras.layers.BatchNormalization]:
        layers = internals.layers_of(self.model)
        return [layer for layer in layers if isinstance(layer, keras.layers.BatchNormalization)]

    def statistics(self) -> list[Variable]:
        """Those of `BatchNormalization`, which no training loss tests."""
        self.driver.attach()
        return [weight for layer in self.normalizations() for weight in layer.non_trainable_weights]

    def optimizer_state(self) -> list[Variable]:
        """That of each of the model's optimizers, without the rates."""
        self.driver.attach()
        optimizers = optimizers_of(self.model)
        rates = {id(internals.rate_variable(one)) for own in optimizers for one in internals.movers(own)}
        return [v for optimizer in optimizers for v in optimizer.variables if id(v) not in rates]

    def state(self) -> Snapshot:
        return Snapshot(self.variables() + self.model.metrics_variables)

    def build(self) -> None:
        """Creates the variables that Keras's own first step would create."""
        batch = self.sample[0]
        if self.has_stock_step and not self.model.optimizer.built and batch is not None:
            with backend.scope_of(self.model):
                internals.build_from_batch(self.model, batch)

    def cut_rate(self, factor: float) -> None:
        self.driver.attach()
        self.rate.cut(factor)

    def _follow_compile(self) -> None:
        """A callback may bring a new optimizer, as to unfreeze layers."""
        if self.model.optimizer is self._optimizer:
            return
        self.deliver()
        self.driver.attach()
        self._optimizer = self.model.optimizer
        self.count.follow(self._optimizer)
        if self.steps:
            self.build()
            self._tell_of_growth()

    def stop(self) -> None:
        self.model.stop_training = True

    def roll_back(self) -> None:
        """After a listener has restored earlier weights: the rows not yet heard never happened."""
        self._rollbacks += 1
        self._unheard.clear()
        reached = self.count.updates
        self.count.read_anew()
        self.undone += reached - self.count.updates
        self._has_stale_metrics = True  # Reset at the next step: an epoch that ends first would log zeros.
        for listener in self.listeners:
            listener.rolled_back()

    def begin_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.epoch, self.first_epoch = epoch, self.first_epoch if self.steps else epoch
            self.trend.begin_epoch()
            self.count.read_anew()  # Another callback may have loaded a checkpoint.

    @property
    def ends_epoch(self) -> bool:
        """Whether this execution is known to be the last of its epoch."""
        return self._place_in_epoch + self.model.steps_per_execution >= (self.params.get("steps") or math.inf)

    def arm(self, batch: int) -> None:
        """Stands in for `train_function` for one call, so that no exception can leave the model changed."""
        self._place_in_epoch = batch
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
        self._follow_compile()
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
        if self.ends_epoch:
            for listener in self.listeners:
                listener.end_steps()

    def _advance(self, most: int) -> int:
        """Runs one or more steps, and returns how many."""
        is_sample = self._claim_sample()
        is_single = is_sample or self._has_stale_metrics
        batch = self.driver.next_batch() if is_single else None
        if is_sample:
            self.sample.append(self.driver.whole(batch))
            if not self.steps:
                self._prepare(batch)
        if self._has_stale_metrics:
            self.driver.attach()
            self.model.reset_metrics()
            self._has_stale_metrics = False
        # Nothing can be planned ahead while it is open whether a step is an update.
        is_blind = self.rate.is_steered and self.count.may_skip
        most = most if self.driver.can_loop() and not (is_single or is_blind) else 1
        output = self._run(most, batch)
        count = len(output.decoders)
        self._unheard.append(output)
        self.count.unheard += count
        self.steps += count
        is_due = self.count.expected(0) >= plan.until_due(self.listeners, self.count)
        # The first steps show the batch size, and how many updates a custom step makes.
        is_new = is_sample and (self.steps == 1 or not self.has_stock_step)
        if is_new or is_blind or is_due or self.count.unheard >= MOST_UNHEARD:
            self.deliver()
        return count

    def _prepare(self, batch: Any) -> None:
        if internals.is_several(self.model.optimizer):
            self.build()  # Only then may it know its optimizers.
            require_countable(self.model.optimizer)
        if not self.has_stock_step and self._late_builds.are_pending:
            self.driver.trace_ahead(batch, self.rate.is_steered)
        for listener in self.listeners:
            listener.before_first_step()

    def _tell_of_growth(self) -> None:
        for listener in self.listeners:
            listener.grown()

    def _claim_sample(self) -> bool:
        """Whether the next batch joins the sample."""
        if len(self.sample) < SAMPLE_BATCHES and len(self.sample) * self.count.batch_size < SAMPLE_SIZE:
            return True
        if is_middle := self._place_in_epoch >= self._middle:
            self._middle = math.inf
        return is_middle

    def _run(self, most: int, batch: Any) -> Output:
        """`batch` is the next one, if it was fetched already."""
        count, is_steered = self.count, self.rate.is_steered
        details, steerings = plan.details_ahead(self.listeners, count, most), None
        if is_steered and len(details) > 1:
            steerings = plan.steerings_ahead(self.rate, count, len(details))
            del details[len(steerings) or 1 :]
        if len(details) > 1:
            return self.driver.loop(details, steerings)
        batch = self.driver.next_batch() if batch is None else batch
        steering = np.array(self.rate.steering(count.expected(0))) if is_steered else None
        with self._late_builds.watched(self._tell_of_growth):
            output = self.driver.step(details[0], batch, steering)
        return output if self.is_guarded else output._replace(batch=None)  # Or it would fill the memory.

    def deliver(self) -> None:
        """Fetches the waiting rows from the device, and tells the listeners."""
        self.count.unheard = 0
        while self._unheard:
            output = self._unheard.pop(0)
            self.batch = output.batch
            for decoded in output.steps():
                row, rollbacks = self.count.row(*decoded), self._rollbacks
                if self.count.optimizer is not self._optimizer and self.rate.is_driven:
                    raise ValueError(
                        "Callbacks set only the rate of `model.optimizer`, which `train_step` does not use. "
                        "Pass one of its optimizers to `compile`. To schedule several, give each a "
                        "`NamedSchedule`."
                    )
                for listener in self.listeners:
                    listener.hear(row)
                    if self._rollbacks > rollbacks:
                        return
                if row.loss is not None and not row.skipped:
                    self.trend.add(row.loss, row.samples)
