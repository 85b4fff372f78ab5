"""What a stop means, judged by how the training loss went."""

import collections
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from keras_gd.backends.snapshot import size_of
from keras_gd.status import Status
from keras_gd.support.arrays import Variable

REAL_FALL = 0.05  # Of the first loss.
FAR_RISE = 2.0  # Of the first loss.
BURST = 100.0  # Of the first loss. Early losses so high may be a blow-up, and not the start.
NOISE_MARGIN = 4.0  # Standard errors.
OPENING = 8  # The batches that stand for the start.
WINDOW = 32  # The batches that stand for the present, where no epoch is known.


class LossTrend:
    """The first and the latest losses of a run, in constant memory.

    Args:
        period: The batches in which the data comes round once, if known.
    """

    def __init__(self, period: int | None = None) -> None:
        self.period = period
        self.count = 0
        self.head: list[float] = []
        self.tail: collections.deque[float] = collections.deque(maxlen=1024)
        self._sizes: collections.deque[float] = collections.deque(maxlen=1024)
        self._opening: collections.deque[float] = collections.deque(maxlen=OPENING)  # Of the last epoch.
        self._epoch_began_at = 0
        self._first_level = self._last_level = -math.inf  # At the ends of the first and the latest epoch.
        self.best_level = math.inf
        self._dips = self._epochs = 0  # Of the epochs that have ended.

    def begin_epoch(self) -> None:
        if self.count:
            level = self.note_level()
            self._dips += self._has_dipped(level)
            self._first_level = self._first_level if self._epochs else level
            self._last_level = level
            self._epochs += 1
        self._epoch_began_at = self.count

    def note_level(self) -> float:
        level = self.level
        self.best_level = min(self.best_level, level)
        return level

    def _has_dipped(self, level: float) -> bool:
        """Whether this epoch began far below the last one's end and its own `level`, as on data in order."""
        return max(self._opening) < min(self._last_level, level) / 2

    def add(self, loss: float, samples: float = 1) -> None:
        if self.count < self._epoch_began_at + OPENING:
            self._opening.append(loss)
        self._sizes.append(samples)
        self.count += 1
        self.tail.append(loss)
        if len(self.head) < 1024:
            self.head.append(loss)

    def recent(self) -> np.ndarray:
        length = max(1, min(self.period or WINDOW, self.count // 2))
        return np.array(self.tail)[-length:]

    @property
    def level(self) -> float:
        recent = self.recent()
        return float(np.average(recent, weights=list(self._sizes)[-len(recent) :]))

    @property
    def level_in_words(self) -> str:
        count = len(self.recent())
        return f"{self.level:.4g}" + (f" (the mean of the last {count} steps)" if count > 1 else "")

    def fell(self, share: float = REAL_FALL, head: list[float] | None = None) -> bool:
        """Whether the loss is below its start, or another `head`, by that share and beyond its noise."""
        return self.fallen_from(share, head) is not None

    def fallen_from(self, share: float = REAL_FALL, head: list[float] | None = None) -> float | None:
        """The mean of the first 1, 2, 4, ... losses that shows such a fall: short ones see a quick fall, and
        long ones a small fall."""
        recent, least = self.recent(), 0.0
        if len(recent) < min(4, self.period or 4):  # Too few batches to tell their noise.
            last_change = abs(self.tail[-1] - self.tail[-2]) if self.count > 2 else math.nan
            if self.period or not last_change <= 1e-3 * abs(self.tail[-1]):  # Or they may all be one batch.
                share, least = max(share, 0.5), NOISE_MARGIN * last_change / math.sqrt(2)
        calm = self.before_spike(head or self.head)
        for length in (1 << power for power in range(len(calm).bit_length())):
            start = float(np.mean(calm[:length]))
            fall, noise = start - recent.mean(), recent.std() / math.sqrt(length)
            if fall > share * abs(start) + NOISE_MARGIN * noise and not fall < least:
                return start
        return None

    def before_spike(self, head: list[float]) -> list[float]:
        """Up to a loss that is above the first by more than the batches explain. To come down from there is
        no progress."""
        recent = self.recent()
        if not (head and head[0] > 0 and recent.min() > 0):
            return head
        spread = float(recent.max() / recent.min())
        return list(itertools.takewhile(lambda loss: loss <= head[0] * spread * spread, head))

    def relapsed(self) -> bool:
        """Whether the loss has lost half of a large fall, as a bounded one does where another blows up."""
        start, best, recent = self.head[0], self.best_level, self.recent()
        noise = NOISE_MARGIN * recent.std() / math.sqrt(len(recent))
        return is_large_fall(start, best) and self.level - best > (start - best) / 2 + noise

    def is_climbing(self) -> bool:
        """Whether the loss has risen at every step since its lowest, and far. A mean would hide that."""
        losses = np.array(self.tail)
        climb = losses[losses.argmin() :]
        is_far = is_large_fall(climb[-1], climb[0]) and np.ptp(climb) > REAL_FALL * (self.head[0] - climb[0])
        return not self.period and len(climb) > OPENING and is_far and bool(np.all(np.diff(climb) > 0))

    def rose(self) -> bool:
        """Whether the loss is far above its start."""
        start, level = self.head[0], self.tail[-1]
        if self.count < 5 or np.any(np.diff(self.tail) <= 0):
            # Short of a steady climb, it takes more than one easy first batch or one hard last batch.
            opening = self.head[: max(1, min(self.period or OPENING, OPENING, self.count // 2))]
            start = max(self.before_spike(opening) if max(opening) > BURST * start else opening)
            mean = self.level
            if self._dips + self._has_dipped(mean) > self._epochs / 2:  # The first batches are the easy ones.
                start = max(start, self._first_level)
            level = min(mean, level)
        return level - start > FAR_RISE * abs(start)


def is_large_fall(start: float, end: float) -> bool:
    """For a positive loss, whether it has halved."""
    return start - end > max(abs(start), abs(end)) / 2


def not_finite(name: str, value: float, is_validation: bool = False) -> tuple[Status, str]:
    data = "validation data" if is_validation else "data"
    return (
        Status.DIVERGED,
        f"{name} is {value}. Try a smaller learning rate or clipping, and check the {data} for NaN.",
    )


def judge(
    ending: Status,
    reason: str,
    trend: LossTrend,
    variables: Sequence[Variable],
    fell_before: Callable[[], bool] = lambda: False,
    head: list[float] | None = None,
) -> tuple[Status, str]:
    """The status and message of a run.

    Args:
        ending: `CONVERGED` if a rule held, or else how the run ended.
        reason: The same in words.
        trend: The run's losses.
        variables: As the last update left them, which no loss has tested.
        fell_before: Whether the loss fell in an earlier run.
        head: The first losses of an earlier run, if known.
    """
    status, message = _by_losses(ending, reason, trend, fell_before, head)
    if status is not Status.DIVERGED and not math.isfinite(size := size_of(variables)):
        return not_finite("After the last update, the norm of the weights", size)
    return status, message


def _by_losses(
    ending: Status, reason: str, trend: LossTrend, fell_before: Callable[[], bool], head: list[float] | None
) -> tuple[Status, str]:
    if ending is Status.DIVERGED or not trend.count:
        return Status.STALLED if ending is Status.CONVERGED else ending, reason
    if not math.isfinite(trend.tail[-1]):
        return not_finite("The loss", trend.tail[-1])
    course = f"from {trend.head[0]:.4g} to {trend.level_in_words}"
    if trend.rose() and not (head and head is not trend.head and trend.fell(head=head)):
        return Status.DIVERGED, f"{reason}, and the loss rose {course}. Try a smaller learning rate."
    if ending is Status.EXHAUSTED:
        return ending, f"{reason}. The loss went {course}. {_spike(trend) or 'Allow a longer run to go on.'}"
    if ending is not Status.CONVERGED:
        return ending, f"{reason}."
    if setback := _setback(trend):
        return Status.STALLED, f"{reason}, but the loss had reached {setback}. Try a smaller learning rate."
    if (start := trend.fallen_from()) is not None:
        return ending, f"{reason}. The loss fell from {start:.4g} to {trend.level_in_words}."
    if (head and trend.fell(head=head)) or fell_before():
        return ending, f"{reason}. The loss had fallen in earlier training, and is {trend.level_in_words}."
    advice = (
        "Try a larger learning rate or a stricter rule; if the loss jumps about, a smaller rate. If most of "
        "the loss is a constant, take that off."
    )
    return Status.STALLED, f"{reason}, but the loss only went {course}. {_spike(trend) or advice}"


def _setback(trend: LossTrend) -> str:
    """The best loss and the present one, if much of the progress is lost."""
    if trend.is_climbing():
        return f"{min(trend.tail):.4g}, and has climbed to {trend.tail[-1]:.4g}"
    return f"{trend.best_level:.4g}, and is back at {trend.level_in_words}" if trend.relapsed() else ""


def _spike(trend: LossTrend) -> str:
    """Advice for a run that came back from a blow-up, but no further than to where it began."""
    peak = max(trend.head)
    if trend.fell() or not peak > 10 * max(trend.before_spike(trend.head)) > 0:
        return ""
    return f"It reached {peak:.4g} on the way, which can kill units: try a smaller learning rate."
