"""Tells a blow-up from noise, for `Rollback`."""

import collections
import inspect
import math
import statistics
from typing import Any

import keras

from keras_gd.backends.snapshot import Snapshot, size_of
from keras_gd.callbacks.probe import sample
from keras_gd.callbacks.probe.row import Row
from keras_gd.callbacks.probe.session import Session
from keras_gd.callbacks.probe.step import optimizers_of
from keras_gd.stop.verdict import BURST, is_large_fall
from keras_gd.support import keras_internals as internals

MANY_TIMES = 10
LOST_GAIN = 0.1  # A blow-up also loses this share of the fall so far. Near 0, losses jump by themselves.
LEAST_SAMPLES = 16  # Smaller batches are judged together.
STEADY_WINDOWS = 10  # The loss has settled if a window's mean is above none of so many before it.
DRAWS = 5  # Of the random layers, to tell if one was unlucky.
LEAP = 2  # Weights that grow so many times in an epoch are tried on the first batch.


class Judge:
    """Holds each loss against the best window of losses so far.

    Attributes:
        first: The first loss.
        level: The highest loss of the best window.
        window: The sound losses since the last window was closed.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self.first = self.level = math.nan
        self._best_mean = math.inf
        self._last_means = collections.deque([-math.inf] * STEADY_WINDOWS, STEADY_WINDOWS)
        self._steady_level = -math.inf  # The highest loss of the last window, if the loss has settled.
        self._size = size_of(session.weights(trainable=True))
        self._highest = _highest_loss(session)
        is_single = session.model.steps_per_execution == 1 and session.sample[0] is not None
        self._can_retry = session.has_stock_step and is_single  # A batch, at the last good weights.
        self.forget_window()

    def forget_window(self) -> None:
        self.window: list[float] = []
        self._pool: list[tuple[Row, Any]] = []  # With their batches.

    def close_window(self) -> None:
        mean = sum(self.window) / len(self.window)
        if mean < self._best_mean:
            self._best_mean, self.level = mean, max(self.window)
        self._steady_level = max(self.window) if mean <= min(self._last_means) else -math.inf
        self._last_means.append(mean)
        self.window = []

    def pooled(self, row: Row, good: Snapshot) -> float | None:
        """The mean loss of this row and those before it, once they are enough to judge."""
        self._pool.append((row, self._session.batch))
        samples = sum(one.samples for one, _ in self._pool)
        loss = sum(one.samples * (one.loss or 0) for one, _ in self._pool) / samples
        is_enough = samples >= LEAST_SAMPLES or len(self._pool) == self._session.params.get("steps")
        if math.isfinite(loss) and not is_enough:
            return None
        self._batches = [batch for _, batch in self._pool]
        if math.isnan(self.first):
            finite = [one for one in (loss, self._start(good)) if one is not None and math.isfinite(one)]
            self.first = self.level = min(finite, default=math.nan)
        self._pool = []
        return loss

    def _start(self, good: Snapshot) -> float | None:
        """The loss before the first update, as the later of several batches may hold a blow-up already."""
        opening, *later = (row.loss or 0 for row, _ in self._pool)
        start = self._loss_at(good) if later else None
        # A custom step's batches cannot be tried again.
        return opening if start is None and 0 < BURST * opening < min(later, default=0) else start

    def _loss_at(self, state: Snapshot) -> float | None:
        return sample.loss_at(self._session, state, [batch and batch() for batch in self._batches])

    def is_sound(self, loss: float) -> bool:
        """Whether its weights are worth returning to. The loss may have settled higher, on harder data."""
        return loss <= max(self.level, self._steady_level)

    def is_usual(self, loss: float) -> bool:
        return math.isfinite(loss) and loss <= self._ceiling(self.level)

    def excuses(self, loss: float, good: Snapshot, has_cut: bool) -> bool:
        """Whether the last pooled loss is high at any weights, so that no cut of the rate would help."""
        if not math.isfinite(loss):
            return False
        if (before := self._loss_at(good)) is not None:
            is_outlier = before - self.level > (loss - self.level) / 3 or self._was_unlucky(loss, before)
        else:  # The batch is gone. Once a cut has not helped, the first batch tells if the weights are sound.
            usual = sample.first_loss(self._session) if has_cut else None
            is_outlier = usual is not None and usual <= self.first + (loss - self.first) / MANY_TIMES**2
        self.level = max(self.level, loss) if is_outlier else self.level
        return is_outlier

    def _was_unlucky(self, loss: float, before: float) -> bool:
        """One draw of dropout can make a rare sample's loss many times what the others give."""
        draws = sample.draws(self._session, [batch() for batch in self._batches], DRAWS) or []
        usual = max(self.level, before)
        return len(set(draws)) > 1 and statistics.median(draws) - usual < (loss - usual) / MANY_TIMES

    def allow_setback(self, loss: float, left: Snapshot) -> None:
        """Takes a high loss as usual if the weights that the last update `left` do well on its batch. Then
        another callback has pruned them since, or drawn them anew."""
        if len(self._batches) == 1 and not self.is_usual(loss) and loss <= self._ceiling(self.first):
            before = self._loss_at(left)
            if before is not None and before - self.level < (loss - self.level) / MANY_TIMES:
                self.level, self._best_mean = loss, math.inf

    def fault_of_weights(self) -> str | None:
        """For weights that no loss has tested yet."""
        size = size_of(self._session.weights(trainable=True))
        if math.isfinite(self._size) and not math.isfinite(size):
            return "The weights were not finite"
        sums = [total for one in optimizers_of(self._session.model) for total in internals.accumulators(one)]
        if not math.isfinite(size_of(self._session.statistics() + sums)):
            return "The accumulated gradients or the statistics of `BatchNormalization` were not finite"
        loss = sample.first_loss(self._session) if size > LEAP * self._size else None
        if loss is not None and (math.isnan(loss) or loss > self._ceiling(max(self.first, self.level))):
            return f"The loss on the first batch reached {loss:.4g}"
        self._size = size
        return None

    def _ceiling(self, level: float) -> float:
        fall, noise = self.first - level, self.level - self._best_mean  # A loss may pass through 0.
        rise = max((MANY_TIMES - 1) * max(abs(level), noise), LOST_GAIN * fall)
        # A bounded loss, such as a cosine or Dice, cannot rise so far.
        if self._can_retry and is_large_fall(self.first, level) and fall > 3 * noise:
            rise = min(rise, fall)
        if self.first < 0.7 * self._highest:
            rise = min(rise, (self._highest - level) / 3)
        return level + rise


def _highest_loss(session: Session) -> float:
    """A mean of clipped cross-entropies ends near 16, however far the weights have blown up."""
    loss, batch = session.model.loss, session.sample[0]
    is_unweighted = isinstance(batch, tuple | list) and len(batch) == 2
    is_mean = is_unweighted and getattr(loss, "reduction", None) != "sum"
    return -math.log(keras.config.epsilon()) if is_mean and _clips_probabilities(loss) else math.inf


def _clips_probabilities(loss: Any) -> bool:
    """Keras's own cross-entropies do, except on TensorFlow, where they find the logits."""
    if keras.backend.backend() == "tensorflow" or getattr(loss, "from_logits", False):
        return False
    if isinstance(loss, str):
        return "crossentropy" in loss.lower()
    kind = loss if inspect.isfunction(loss) else type(loss)
    return kind.__module__.startswith("keras.") and "crossentropy" in kind.__name__.lower()
