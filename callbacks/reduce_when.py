"""Cuts the learning rate by a rule."""

from keras_gd.callbacks.probe.rate import checked_factor
from keras_gd.callbacks.stopping.rule_callback import RuleCallback
from keras_gd.stop.checker import join
from keras_gd.stop.rules import Rule, checked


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

    def check(self, f: float) -> None:
        if reasons := self.reasons(f):
            self.session.cut_rate(self.factor)
            self.say(f"rate times {self.factor:g} after {self.session.count.made} updates. {join(reasons)}.")
            self.restart()
