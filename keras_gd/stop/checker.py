"""One run's checks of a rule, on the host."""

import math
from collections.abc import Sequence

import numpy as np

from keras_gd.backends.snapshot import Snapshot
from keras_gd.stop.rules import Reading, Record, Rule
from keras_gd.support.arrays import NUMPY, Variable


class Checker:
    """Holds what a rule needs to remember between checks."""

    def __init__(self, rule: Rule, variables: Sequence[Variable]) -> None:
        self.rule = rule
        self._state = rule.start()
        self._record, self._state_before = Record(0), self._state
        self._weights = Snapshot(variables if "w" in rule.needs else [])
        self.has_seen_no_move = "w" in rule.needs

    def check(
        self, iteration: int, f: float, gradient_norm: float, variables: Sequence[Variable]
    ) -> list[Reading]:
        """The reasons why the rule holds now; none if it does not."""
        move_norm = weight_norm = math.nan
        if "w" in self.rule.needs:
            before, self._weights = self._weights, Snapshot(variables)
            if len(before.values) == len(variables):  # Not so if the model was built in between.
                move_norm, weight_norm = self._weights.distance(before), before.norm()
        self.has_seen_no_move &= move_norm == 0
        self._record = Record(iteration, f, self._record.f, move_norm, weight_norm, gradient_norm)
        self._state_before = self._state
        with np.errstate(all="ignore"):
            holds, self._state = self.rule.check(NUMPY, self._record, self._state)
            return self.rule.reasons(self._record, self._state_before) if holds else []

    def describe(self) -> str:
        """Each measure of the last check beside its threshold."""
        with np.errstate(all="ignore"):
            return join(self.rule.readings(self._record, self._state_before))


def join(readings: list[Reading]) -> str:
    return "; ".join(reading.text for reading in readings)
