"""Cuts the learning rate by a rule."""

import math

from keras_gd.callbacks.probe.rate import checked_factor
from keras_gd.callbacks.stopping.rule_callback import RuleCallback
from keras_gd.optimizers.auto_gd import FIRST_DISTANCE, AutoGD
from keras_gd.stop.checker import join
from keras_gd.stop.rules import Rule, checked, is_budget
from keras_gd.support import keras_internals as internals


class ReduceWhen(RuleCallback):
    """Cuts the rate whenever a rule holds, on top of any schedule, and starts the rule afresh.

    Args:
        rule: From `keras_gd.stop`.
        factor: What each cut multiplies the rate by.
        every: Check each "epoch", or each so many updates.
        monitor, mode: As in `StopWhen`.

    >>> import keras, numpy as np
    >>> from keras_gd import GD, stop
    >>> model = keras.Sequential([keras.layers.Dense(1)])
    >>> model.compile(GD(0.25), "mse")
    >>> cuts = ReduceWhen(stop.max_iterations(2))
    >>> model.fit(np.ones((8, 1)), np.ones(8), epochs=3, callbacks=[cuts], verbose=0).history["learning_rate"]
    [0.25, 0.25, 0.125]
    """

    def __init__(
        self,
        rule: Rule,
        factor: float = 0.5,
        every: int | str = "epoch",
        monitor: str | None = None,
        mode: str = "auto",
    ) -> None:
        super().__init__(checked("rule", rule), every, monitor, mode)
        self.factor = checked_factor(factor)

    def begin(self) -> None:
        self.session.rate.may_cut = True

    def restart(self) -> None:
        super().restart()
        self._first_found_rate = self._found_rate()

    def check(self, f: float) -> None:
        if not (reasons := self.reasons(f)):
            return
        if is_budget(reasons) or not self._is_finding_its_rate():
            self.session.cut_rate(self.factor)
            self.say(f"rate times {self.factor:g} after {self.session.count.made} updates. {join(reasons)}.")
        self.restart()

    def _is_finding_its_rate(self) -> bool:
        """`AutoGD`'s first steps are tiny, and cuts would keep them so."""
        rate = self._found_rate()
        return rate <= 2 * FIRST_DISTANCE or rate > 2 * self._first_found_rate

    def _found_rate(self) -> float:
        """NaN for an optimizer that finds none."""
        finders = [one for one in internals.movers(self.session.model.optimizer) if isinstance(one, AutoGD)]
        if not finders:
            return math.nan
        self.session.driver.attach()
        return max(finder.found_rate for finder in finders)  # One for frozen layers finds none.
