"""What a stop means, judged by how the training loss went."""

import collections
import math
from collections.abc import Callable

import numpy as np

from keras_gd.status import Status

REAL_FALL = 0.05  # Of the first loss.
FAR_RISE = 2.0  # Of the first loss.
NOISE_MARGIN = 4.0  # Standard errors.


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

    def add(self, loss: float) -> None:
        self.count += 1
        self.tail.append(loss)
        if len(self.head) < 1024:
            self.head.append(loss)

    def recent(self) -> np.ndarray:
        length = max(1, min(self.period or 32, self.count // 2))
        return np.array(self.tail)[-length:]

    @property
    def level(self) -> float:
        return float(self.recent().mean())

    def fell(self, share: float = REAL_FALL, head: list[float] | None = None) -> bool:
        """Whether the loss is below its start, or another `head`, by that share and beyond its noise."""
        recent = self.recent()
        if len(recent) < 4 and (self.period or 0) > len(recent):
            share = max(share, 0.5)  # Too few batches to tell their noise.
        return any(
            start - recent.mean() > share * abs(start) + NOISE_MARGIN * recent.std() / math.sqrt(length)
            for start, length in _starts(head or self.head)
        )

    def rose(self) -> bool:
        """Whether the loss is far above its start."""
        start, level = self.head[0], self.tail[-1]
        if self.count < 5 or np.any(np.diff(self.tail) <= 0):
            # Short of a steady climb, it takes more than one easy first batch or one hard last batch.
            start = max(self.head[: max(1, min(self.period or 8, 8, self.count // 2))])
            level = min(self.level, level)
        return level - start > FAR_RISE * abs(start)


def _starts(head: list[float]) -> list[tuple[float, int]]:
    """The means of the first 1, 2, 4, ... losses: short ones see a quick fall, long ones a small fall."""
    lengths = [1 << power for power in range(len(head).bit_length())]
    return [(float(np.mean(head[:length])), length) for length in lengths]


def not_finite(name: str, value: float) -> tuple[Status, str]:
    return (
        Status.DIVERGED,
        f"{name} is {value}. Try a smaller learning rate or clipping, and check the data for NaN.",
    )


def judge(
    ending: Status,
    reason: str,
    trend: LossTrend,
    fell_before: Callable[[], bool] = lambda: False,
    head: list[float] | None = None,
) -> tuple[Status, str]:
    """The status and message of a run.

    Args:
        ending: `CONVERGED` if a rule held, or else how the run ended.
        reason: The same in words.
        trend: The run's losses.
        fell_before: Whether the loss fell in an earlier run.
        head: The first losses of an earlier run, if known.
    """
    if ending is Status.DIVERGED or not trend.count:
        return Status.STALLED if ending is Status.CONVERGED else ending, reason
    if not math.isfinite(trend.tail[-1]):
        return not_finite("The loss", trend.tail[-1])
    course = f"from {trend.head[0]:.4g} to {trend.level:.4g}"
    if trend.rose() and not (head and trend.fell(head=head)):
        return Status.DIVERGED, f"{reason}, and the loss rose {course}. Try a smaller learning rate."
    if ending is Status.EXHAUSTED:
        return ending, f"{reason}. The loss went {course}; allow a longer run to go on."
    if ending is not Status.CONVERGED:
        return ending, f"{reason}."
    if trend.fell():
        return ending, f"{reason}. The loss fell {course}."
    if (head and trend.fell(head=head)) or fell_before():
        return ending, f"{reason}. The loss had fallen in earlier training, and is {trend.level:.4g}."
    advice = "Try a larger learning rate or a stricter rule; if the loss jumps about, a smaller rate."
    return Status.STALLED, f"{reason}, but the loss only went {course}. {advice}"
