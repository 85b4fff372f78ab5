"""The rule of `StopWhen()`, for noisy losses."""

import collections
import math
from collections.abc import Callable

import numpy as np

from keras_gd.stop.rules import NoImprovement, Record
from keras_gd.support.arrays import NUMPY

GAIN = 1e-3  # A smaller relative gain on the best value is none.
PATIENCE = 20  # The least checks to wait for a gain,
PATIENCE_SHARE = 0.25  # and the share of the checks up to the best one, as slow runs need longer.
NEGLIGIBLE = 1e-4  # Of an untrained model's loss: the gain over PATIENCE checks, once the loss is near 0.
NEAR_ZERO = 0.01  # Of an untrained model's loss.
LEVEL = 0.01  # Of the best value: the most that a level curve falls, and that its end is above the best.
LEVEL_SHARE = 0.3  # Of the checks, over which it must be level.
LONGEST_PLATEAU = 300
FROZEN = 1e-6  # A relative spread below this is only rounding.


class DefaultRule:
    """`no_improvement` with a patience that grows, an end to a fall towards 0, and a wait for take-off.

    Args:
        is_on_plateau: Whether training has not taken off yet. It may be slow, and is rarely called.
        chance_loss: The loss of a model that has learnt nothing. The same goes for it.
        lags: Whether the value does not show the model's progress yet. It may be slow too.
        may_overfit: Whether waiting makes the value worse, as on validation data.
    """

    def __init__(
        self,
        is_on_plateau: Callable[[], bool],
        chance_loss: Callable[[], float],
        lags: Callable[[], bool],
        may_overfit: bool,
    ) -> None:
        self._is_on_plateau, self._chance_loss, self._lags = is_on_plateau, chance_loss, lags
        self._may_overfit = may_overfit
        self._chance = math.inf
        self._rule = NoImprovement(GAIN, PATIENCE)
        self._state = self._rule.start()
        self._recent: collections.deque[float] = collections.deque(maxlen=1000)
        self._checks = self._resume_at = 0
        self.is_stuck = False

    def check(self, f: float, first_loss: float | None, sign: int = 1) -> str | None:
        """Why to stop, or None. `first_loss` is given where f is a loss, and `sign` times f was logged."""
        previous = self._recent[-1] if self._recent else math.nan
        _, self._state = self._rule.check(NUMPY, Record(self._checks, f, previous), self._state)
        self._recent.append(f)
        self._checks += 1
        idle, best = int(self._state[0]), float(self._state[1])
        if self._checks <= max(PATIENCE, self._resume_at):
            return None
        recent = np.array(self._recent)
        spread = np.ptp(recent[-PATIENCE - 1 :])
        if first_loss is not None and self._has_vanished(f, spread, first_loss):
            scale = f"an untrained model's {min(first_loss, self._chance):.4g}"
            return f"it changed by {spread:.3g} in {PATIENCE} checks, < {NEGLIGIBLE:g} of {scale}"
        shown, best_shown = (f"{sign * value:z.4g}" for value in (f, min(best, recent.min())))
        if idle >= max(PATIENCE, PATIENCE_SHARE * (self._checks - idle)):
            reason = f"no_improvement({GAIN:g}): it did not beat its best, {best_shown}, in {idle} checks"
            reason += f", and is {shown}"
        elif self._may_overfit and _is_level(recent[-max(PATIENCE, int(LEVEL_SHARE * self._checks)) :], best):
            reason = f"it has levelled off at {shown}, within {LEVEL:.0%} of its best, {best_shown}"
        else:
            return None
        if self._lags():
            self._resume_at = self._checks + PATIENCE
            return None
        has_no_hit = sign < 0 and not recent.any()  # As with the recall of a rare class.
        if not has_no_hit and (spread <= FROZEN * abs(f) or not self._is_on_plateau()):
            return reason
        self._resume_at, self.is_stuck = self._checks + PATIENCE, idle >= LONGEST_PLATEAU
        return reason if self.is_stuck else None

    def _has_vanished(self, f: float, spread: float, first_loss: float) -> bool:
        """Wild first weights can give a first loss beside which any other is negligible."""

        def holds() -> bool:
            scale = min(first_loss, self._chance)
            return 0 <= f < NEAR_ZERO * scale and spread < NEGLIGIBLE * scale

        if holds():
            self._chance = self._chance_loss()
        return holds()


def _is_level(values: np.ndarray, best: float) -> bool:
    """Whether the last values are near the best, and a line through all falls by less than their noise."""
    if values[-1] > best + LEVEL * abs(best) or np.median(values[-5:]) > best + 3 * LEVEL * abs(best):
        return False
    place = np.linspace(0, 1, len(values))
    rise, start = np.polyfit(place, values, 1)
    noise = np.std(np.diff(values - (start + rise * place)))
    return bool(-rise < min(LEVEL * abs(best), noise))
