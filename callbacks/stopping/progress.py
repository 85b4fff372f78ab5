"""Has this model learnt anything yet? The losses of one `fit` cannot tell a plateau from a minimum."""

import math
import weakref
from typing import NamedTuple

import keras

from keras_gd.callbacks.probe import sample
from keras_gd.callbacks.probe.session import Session
from keras_gd.stop.verdict import FAR_RISE

CHANCE = 0.05  # A skill below this is none.
UNMISTAKABLE = 0.5  # A skill that random weights hardly ever have.
LEAST_TRAINING = 0.03  # Rate times updates; less than this trains nothing.
FORGOTTEN = 10  # Time constants after which a moving mean has forgotten its start.
USUAL_MOMENTUM = 0.99


class _Start(NamedTuple):
    losses: list[float]
    is_fresh: bool  # Its optimizer had made no update.


_starts: weakref.WeakKeyDictionary[keras.Model, dict[int, _Start]] = weakref.WeakKeyDictionary()
# The last fall that was seen: from which loss, and to which.
_falls: weakref.WeakKeyDictionary[keras.Model, tuple[float, float]] = weakref.WeakKeyDictionary()


class Progress:
    """What is known of a model's training, in this `fit` and before it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        # Another `compile` may bring another loss, whose values do not compare.
        known, key = _starts.get(session.model, {}), id(session.model.optimizer)
        start = known.get(key) if session.count.updates else None
        self._start = start or _Start(session.trend.head, is_fresh=not session.count.updates)
        _starts[session.model] = {key: self._start}

    @property
    def first_losses(self) -> list[float]:
        return self._start.losses

    def close(self) -> None:
        trend = self._session.trend
        if trend.count and math.isfinite(trend.level) and (start := trend.fallen_from()) is not None:
            _falls[self._session.model] = start, trend.level

    def fell_unseen(self) -> bool:
        """Whether the loss must have fallen before `first_losses`."""
        session = self._session
        was_seen = session.model in _falls
        has_trained = session.count.last_rate * session.count.updates >= LEAST_TRAINING
        may_be_cut = session.rate.may_vary and not self._start.is_fresh  # Earlier rates are then unknown.
        skill = self.skill() if was_seen or has_trained or may_be_cut else None
        if was_seen and (self._is_where_it_fell() if skill is None else skill > self._least_skill()):
            return True
        if not has_trained:
            return may_be_cut and skill is not None and skill > UNMISTAKABLE
        if self._start.is_fresh:
            return skill is not None and skill > UNMISTAKABLE
        return skill is None or skill > CHANCE

    def _least_skill(self) -> float:
        """A loss far above where the last fall began may be another loss, or a ruined model."""
        start, trend = _falls[self._session.model][0], self._session.trend
        return UNMISTAKABLE if trend.count and trend.level - start > FAR_RISE * abs(start) else CHANCE

    def _is_where_it_fell(self) -> bool:
        """The weights may have been reset since, or the loss changed."""
        (start, end), trend = _falls[self._session.model], self._session.trend
        return bool(trend.count) and abs(trend.level - end) < (start - end) / 2

    def is_on_plateau(self) -> bool:
        """Whether training has not taken off yet."""
        trend = self._session.trend
        if trend.count and trend.rose():
            return False
        if (skill := self.skill()) is not None:
            return skill < CHANCE
        return not (trend.count and trend.fell(0.2, self.first_losses)) and not self.fell_unseen()

    def lags(self) -> bool:
        """Whether the model does far worse out of training, as batch normalization does at first."""
        session = self._session
        momentum = max(
            [USUAL_MOMENTUM, *(one.momentum for one in session.normalizations() if one.momentum < 1)]
        )
        is_past = session.steps * (1 - momentum) > FORGOTTEN
        if is_past or not session.model.non_trainable_weights or not self.first_losses:
            return False
        training, inference = sample.in_both_modes(session) or (0, 0)
        return inference - training > abs(training) + CHANCE * abs(self.first_losses[0])

    def skill(self) -> float | None:
        """How much lower the loss is with the right targets than with those of other samples, as a share:
        0 at chance. It costs a forward pass over the first batches. None if there are no such targets."""
        right, wrong = sample.right_and_wrong(self._session) or (0, 0)
        # A loss may have a constant in it, such as the entropy of soft targets.
        if right != wrong and (least := sample.least_loss(self._session)) is not None and least < right:
            right, wrong = right - least, wrong - least
        return None if wrong == right else (wrong - right) / max(abs(wrong), abs(right))

    def chance_loss(self) -> float:
        """The loss on mismatched targets, or infinity if there are none."""
        return (sample.right_and_wrong(self._session) or (0, math.inf))[1]
