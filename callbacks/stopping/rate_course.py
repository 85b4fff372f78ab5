"""A value also stands still if the rate is tiny: in a warm-up, or after too many cuts."""

import math

from keras_gd.callbacks.stopping.default_rule import GAIN, NEAR_ZERO

COLLAPSED = 0.01  # Of the highest rate.
LEAST_CHECKS = 3


class RateCourse:
    """Follows the rate from check to check, beside the watched value."""

    def __init__(self) -> None:
        self.rate = self.peak = self._f = self._first_f = math.nan
        self._held = self._stair = 0  # Checks since the peak, and between it and the one before.
        self._falls: list[bool] = []  # For each check since the peak, until the rate has collapsed.

    def add(self, rate: float, f: float) -> None:
        if math.isnan(self.peak):
            self.peak, self._first_f = rate, f
        if rate > self.peak:
            self.peak, self._falls = rate, []
            self._stair, self._held = self._held, 0
        elif COLLAPSED * self.peak <= rate < self.peak:
            least = GAIN * max(abs(f), NEAR_ZERO * abs(self._first_f))
            self._falls.append(self._f - f > least * rate / self.peak)
        self.rate, self._f, self._held = rate, f, self._held + 1

    @property
    def is_warming_up(self) -> bool:
        """Checks may come more often than the rate changes."""
        return self.rate == self.peak and self._held <= self._stair

    @property
    def was_choked(self) -> bool:
        """Whether the rate has collapsed while the value never failed to fall, at a pace that would count as
        a gain at the peak rate."""
        has_collapsed = self.rate < COLLAPSED * self.peak
        return has_collapsed and len(self._falls) >= LEAST_CHECKS and all(self._falls)
