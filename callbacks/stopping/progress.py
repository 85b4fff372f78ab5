"""Has this model learnt anything yet? The losses of one `fit` cannot tell a plateau from a minimum."""

import weakref
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_gd.backends.snapshot import Snapshot
from keras_gd.callbacks.probe.session import Session

CHANCE = 0.05  # A skill below this is none.
UNMISTAKABLE = 0.5  # A skill that random weights hardly ever have.
LEAST_TRAINING = 0.03  # Rate times updates; less than this trains nothing.


class _Start(NamedTuple):
    losses: list[float]
    is_fresh: bool  # Its optimizer had made no update.


_starts: "weakref.WeakKeyDictionary[keras.Model, dict[int, _Start]]" = weakref.WeakKeyDictionary()


class Progress:
    """What is known of a model's training, in this `fit` and before it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        # Another `compile` may bring another loss, whose values do not compare.
        known, key = _starts.get(session.model, {}), id(session.model.optimizer)
        self._start = known.get(key) if session.count.updates else None
        if self._start is None:
            self._start = _Start(session.trend.head, is_fresh=not session.count.updates)
            _starts[session.model] = {key: self._start}

    @property
    def first_losses(self) -> list[float]:
        assert self._start is not None
        return self._start.losses

    def fell_unseen(self) -> bool:
        """Whether the loss must have fallen in training that no `StopWhen` watched."""
        session = self._session
        assert self._start is not None
        if not session.count.last_rate * session.count.updates >= LEAST_TRAINING:
            return False
        skill = self.skill()
        if self._start.is_fresh:
            return skill is not None and skill > UNMISTAKABLE
        return skill is None or skill > CHANCE

    def is_on_plateau(self) -> bool:
        """Whether training has not taken off yet."""
        trend = self._session.trend
        if trend.count and trend.rose():
            return False
        if (skill := self.skill()) is not None:
            return skill < CHANCE
        return not (trend.count and trend.fell(0.2, self.first_losses)) and not self.fell_unseen()

    def skill(self) -> float | None:
        """How much lower the loss is with the right targets than with those of other samples, as a share:
        0 at chance. It costs a forward pass over the first batches. None if there are no such targets."""
        session, model = self._session, self._session.model
        if not session.has_stock_step or not session.sample or session.sample[0] is None:
            return None
        session.weights()
        state = Snapshot(model.variables + model.metrics_variables)
        try:
            return _skill(model, list(map(keras.utils.unpack_x_y_sample_weight, session.sample)))
        except (
            Exception
        ):  # Samples that cannot be joined or swapped, such as ragged ones, must not end a run.
            return None
        finally:
            state.restore()


def _skill(model: keras.Model, batches: list[Any]) -> float | None:
    batches = [batch for batch in batches if _shapes(batch) == _shapes(batches[0])]
    x, y, weights = _joined(batches)
    if y is None or _are_constant(y):
        return None
    predictions = _joined([model(batch[0], training=False) for batch in batches])

    def loss(shift: int) -> float:
        targets = keras.tree.map_structure(lambda part: keras.ops.roll(part, shift, axis=0), y)
        value = model.compute_loss(x=x, y=targets, y_pred=predictions, sample_weight=weights)
        return float(keras.ops.convert_to_numpy(value))

    size = len(keras.tree.flatten(y)[0])
    right, wrong = loss(0), np.mean([loss(shift) for shift in {1, max(1, size // 3), size // 2}])
    return None if wrong == right else float((wrong - right) / max(abs(wrong), abs(right)))


def _are_constant(y: Any) -> bool:
    return all(bool(keras.ops.all(part == part[:1])) for part in keras.tree.flatten(y))


def _shapes(batch: Any) -> list[Any]:
    return [tuple(part.shape[1:]) for part in keras.tree.flatten(batch) if part is not None]


def _joined(batches: list[Any]) -> Any:
    return keras.tree.map_structure(
        lambda *parts: None if parts[0] is None else keras.ops.concatenate(parts), *batches
    )
