"""Logs the gradients of the real training step."""

import math
import os

import keras

from keras_gd.backends import backend
from keras_gd.callbacks.gradient_summary import Loss, summarize
from keras_gd.callbacks.probe.listener import Listener, checked_every
from keras_gd.callbacks.probe.row import Detail, Row
from keras_gd.stop.verdict import BURST, WINDOW
from keras_gd.support import events
from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Variable
from keras_gd.support.names import distinct, path_of

FITTED = 0.01  # Below this share of the first loss, a gradient of 0 may mean that nothing is left to learn.
EXACT = 1e-6  # The same as a loss, for a `fit` that starts from trained weights.


class GradientNorms(Listener):
    """Records the size of each variable's gradient and move, for TensorBoard and in `history`.

    The tags are `gradient_norm/global`, `gradient_norm/<variable path>`, `update_ratio/<variable path>`
    (‖Δw‖/‖w‖) and `learning_rate`. Gradients are unscaled and summed over replicas, but not clipped.

    Args:
        log_dir: The folder for TensorBoard's events, or None to write none.
        every: Log the first update of a `fit` and each `every`-th; with "epoch", the first of each epoch.

    Attributes:
        history: For each tag a list of values, and under "step" the `optimizer.iterations` of each.

    >>> import keras, numpy as np
    >>> from keras_gd import GD
    >>> model = keras.Sequential([keras.layers.Dense(1)])
    >>> model.compile(GD(0.1), "mse")
    >>> norms = GradientNorms(every=2)
    >>> _ = model.fit(np.ones((8, 1)), np.ones(8), epochs=4, callbacks=[norms], verbose=0)
    >>> norms.history["step"]
    [1, 2, 4]
    """

    can_wait = True

    def __init__(self, log_dir: str | os.PathLike[str] | None = None, every: int | str = 10) -> None:
        super().__init__()
        self.log_dir = None if log_dir is None else events.checked_path(log_dir)
        self.every = checked_every(every)
        self.history: dict[str, list[float]] = {}
        self._log: events.EventLog | None = None

    def begin(self) -> None:
        self._close()  # The last `fit` may have ended in an exception.
        self.history, self._names, self._logged_epoch = {}, dict[int, str](), -1
        self._loss = Loss()
        if self.log_dir is not None and self.session.driver.is_chief:
            self._log = events.EventLog(self.log_dir)

    def before_first_step(self) -> None:
        session = self.session
        if not session.model.built:
            session.build()  # It may create layers, whose order the first step is to note.
        if session.has_stock_step and session.model.built and not session.model.trainable_weights:
            raise ValueError("`GradientNorms` needs a trainable weight. All of this model's are frozen.")
        batch = session.sample[0]
        targets = batch[1] if isinstance(batch, tuple | list) and len(batch) > 1 else None
        self._heads = len(keras.tree.flatten(targets)) or 1

    @property
    def _wants_next(self) -> bool:
        return not self.history or (self.every == "epoch" and self._logged_epoch != self.session.epoch)

    def due(self) -> float:
        count = self.session.count
        if self._wants_next:
            return count.made + 1
        return (
            math.inf if isinstance(self.every, str) else count.made + self.every - count.updates % self.every
        )

    def detail(self, ahead: range) -> Detail:
        is_due = (1 in ahead and self._wants_next) or self._passes_multiple(ahead)
        return Detail.MOVES if is_due else Detail.LOSS

    def _passes_multiple(self, ahead: range) -> bool:
        last = self.session.count.updates + ahead.stop - 1
        return isinstance(self.every, int) and last % self.every < len(ahead)

    def hear(self, row: Row) -> None:
        session = self.session
        if self._loss.lost_at is None and row.loss is not None and not row.skipped:
            self._follow(row.loss)
        if not (row.updates and (self._wants_next or self._passes_multiple(range(1 - row.updates, 1)))):
            return
        if not row.has_moves:
            if session.count.applies_no_optimizer:
                raise ValueError(
                    "`GradientNorms` needs a `train_step` that updates through an optimizer of the model."
                )
            return
        self._logged_epoch = session.epoch
        least = max(EXACT, FITTED * abs(self._first_loss))
        self._loss = self._loss._replace(is_fitted=row.loss is None or abs(row.loss) <= least)
        scalars = self._scalars(row)
        earlier = len(self.history.get("step", []))
        for tag, value in (scalars | {"step": session.count.updates}).items():
            if tag not in self.history:
                self.history[tag] = [0.0] * earlier
            self.history[tag].append(value)
        if self._log:
            self._log.write(session.count.updates, scalars)

    @property
    def _first_loss(self) -> float:
        return (self.session.trend.head or [0])[0]

    def _follow(self, loss: float) -> None:
        """The last finite loss tells a blow-up from NaN in the data."""
        if math.isfinite(loss):
            self._loss = self._loss._replace(has_risen=loss > BURST * abs(self._first_loss) > 0)
        else:
            self._loss = self._loss._replace(lost_at=self.session.count.updates)

    def _scalars(self, row: Row) -> dict[str, float]:
        if any(id(norms.variable) not in self._names for norms in row.norms) or not self._names:
            self._learn_names([norms.variable for norms in row.norms])
        absent = dict.fromkeys(self._names.values(), 0.0)
        norms = absent | {self._names[id(n.variable)]: n.gradient for n in row.norms}
        ratios = absent | {
            self._names[id(n.variable)]: events.update_ratio(n.move or 0.0, n.weight or 0.0)
            for n in row.norms
        }
        return events.gradient_scalars(row.gradient_norm, norms, ratios) | {"learning_rate": row.rate}

    def _learn_names(self, used: list[Variable]) -> None:
        model = self.session.model
        better = backend.names(model)
        paths = {id(v): path_of(v, better) for v in [*model.trainable_variables, *used]}
        self._names |= dict(zip(paths, distinct(paths.values()), strict=True))
        in_order = _merged([*self._names], list(map(id, used)))
        self._trained = {self._names[key]: paths.get(key, self._names[key]) for key in in_order}
        self._frozen = [path_of(variable, better) for variable in _frozen(model)]

    def end(self) -> None:
        trend = self.session.trend
        if trend.count and self._loss.lost_at is None:
            is_level = trend.count >= WINDOW and not trend.fell()
            self._loss = self._loss._replace(has_risen=trend.rose(), is_level=is_level)
        self._close()

    def _close(self) -> None:
        if self._log:
            self._log.close()
            self._log = None

    def summary(self) -> str:
        """A table by layer of the last `fit`, which names unhealthy gradients and what to try."""
        if not self.history:
            raise RuntimeError("There is nothing to summarize yet. Pass this callback to `fit` first.")
        return summarize(self.history, self._trained, self._frozen, self._heads, self._loss)


def _frozen(model: keras.Model) -> list[Variable]:
    """The statistics of a layer that nobody froze do not count."""
    kinds = keras.layers.Normalization, keras.layers.BatchNormalization
    keepers = [layer for layer in internals.layers_of(model) if isinstance(layer, kinds) and layer.trainable]
    statistics = {id(weight) for layer in keepers for weight in layer.weights}
    return [weight for weight in model.non_trainable_weights if id(weight) not in statistics]


def _merged(declared: list[int], used: list[int]) -> list[int]:
    """The used variables in their own order. The others keep their declared places."""
    known, following = set(used), iter(used)
    return [next(following) if key in known else key for key in declared]
