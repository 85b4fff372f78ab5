"""A value also stands still if the rate is tiny: in a warm-up, or after too many cuts."""

import math

from keras_gd.callbacks.stopping.default_rule import GAIN, NEAR_ZERO

COLLAPSED = 0.01  # Of the highest rate.
LEAST_CHECKS = 3


class RateCourse:
    """Follows the rate from check to check, beside the watched value."""

    def __init__(self) -> None:
        self._rate = self.peak = self._f = self._first_f = math.nan
        self._rose_in = -1
        self._falls: list[bool] = []  # For each check since the peak, until the rate has collapsed.

    def add(self, rate: float, f: float, epoch: int) -> None:
        if math.isnan(self.peak):
            self.peak, self._first_f = rate, f
        if rate > self.peak:
            self.peak, self._rose_in, self._falls = rate, epoch, []
        elif COLLAPSED * self.peak <= rate < self.peak:
            least = GAIN * max(abs(f), NEAR_ZERO * abs(self._first_f))
            self._falls.append(self._f - f > least * rate / self.peak)
        self._rate, self._f = rate, f

    def is_warming_up(self, epoch: int) -> bool:
        return self._rose_in == epoch and self._rate == self.peak

    @property
    def was_choked(self) -> bool:
        """Whether the rate has collapsed while the value never failed to fall, at a pace that would count as
        a gain at the peak rate."""
        has_collapsed = self._rate < COLLAPSED * self.peak
        return has_collapsed and len(self._falls) >= LEAST_CHECKS and all(self._falls)
