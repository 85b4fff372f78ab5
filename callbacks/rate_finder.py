"""Finds a learning rate by one short sweep."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_gd.backends import backend
from keras_gd.backends.snapshot import Snapshot
from keras_gd.callbacks.probe.listener import Listener
from keras_gd.callbacks.probe.row import Detail, Row
from keras_gd.callbacks.probe.step import patched
from keras_gd.callbacks.schedule import Schedule
from keras_gd.stop.verdict import NOISE_MARGIN, is_large_fall
from keras_gd.support import arguments, extras
from keras_gd.support import keras_internals as internals

SMOOTHING = 9  # Updates.
LEAP = 0.2  # Of the weights' norm, in one update.
LARGE_LOSS = 100  # Only from such a start are leaps likely enough to repay measuring the moves.
BLOW_UP = 4  # Times the first loss.
SAFETY = 10  # The suggestion is so many times below the rate at which the loss turns up.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RateCurve:
    """The loss before each update of a sweep, and that update's rate and, if measured, ‖Δw‖/‖w‖."""

    rates: np.ndarray
    losses: np.ndarray
    paces: Sequence[float] = ()

    @property
    def smoothed(self) -> np.ndarray:
        """A centred running mean, which has no lag."""
        padded = np.pad(np.nan_to_num(self.losses, nan=np.inf, posinf=np.inf), SMOOTHING // 2, "reflect")
        return np.lib.stride_tricks.sliding_window_view(padded, SMOOTHING).mean(axis=1)

    @property
    def suggestion(self) -> float:
        """A tenth of the rate at which the loss was lowest; of the first such rate, if it stays as low."""
        smoothed = self.smoothed
        first = np.sort(self.losses[: 2 * SMOOTHING])[:-1]  # Without an outlier, whose end is no fall.
        lowest, start = smoothed.min(), min(np.median(smoothed[: 2 * SMOOTHING]), first.mean())
        best = int(np.argmax(smoothed <= lowest + 0.01 * (start - lowest)))
        least_fall = max(1e-3 * abs(start), NOISE_MARGIN * self._noise(int(smoothed.argmin())))
        if best > SMOOTHING // 2 and lowest < start - least_fall:
            return float(self.rates[self._collapse(best, start)]) / SAFETY
        advice = (
            "Check the loss, standardize the data, raise `batch_size`, or change `lowest` and `highest`"
            if np.isfinite(self.losses[-1])
            else f"At the last it was {self.losses[-1]}: check the data for NaN, or lower `lowest`"
        )
        raise ValueError(
            f"The loss did not fall beyond its noise at any rate from {self.rates[0]:.3g} to "
            f"{self.rates[-1]:.3g}. {advice}. `AutoGD` finds its rate itself, and needs no sweep."
        )

    def _collapse(self, best: int, start: float) -> int:
        """Where the weights leap and then stand still with nothing gained, if before `best`. Large targets
        kill the units so, and the later fall is only that of the last bias."""
        for end in range(2 * SMOOTHING, min(best, len(self.paces))):
            leap, later = np.median(self.paces[end - 3 : end]), slice(end, end + SMOOTHING)
            is_still = leap > LEAP and np.median(self.paces[later]) < leap / 4
            if is_still and not is_large_fall(start, float(np.median(self.losses[later]))):
                return end - 3
        return best

    def _noise(self, end: int) -> float:
        """The standard error of a smoothed loss, from the differences between the losses up to `end`."""
        losses = self.losses[max(0, end - 2 * SMOOTHING) : max(end, SMOOTHING) + 1]
        return float(np.std(np.diff(losses))) / math.sqrt(2 * SMOOTHING)

    def plot(self, ax: Any = None) -> Any:
        """Draws the loss against the rate, and returns the Matplotlib axes."""
        ax = ax or extras.required("matplotlib.pyplot", "plots").subplots(layout="constrained")[1]
        smoothed = self.smoothed
        ax.semilogx(self.rates, self.losses, color="0.75", linewidth=1, label="each update")
        ax.semilogx(self.rates, smoothed, color="#0072B2", label="smoothed")
        if (fall := smoothed[0] - smoothed.min()) > 0:
            ax.set_ylim(smoothed.min() - 0.15 * fall, smoothed[0] + 0.5 * fall)
        with contextlib.suppress(ValueError):
            ax.axvline(
                self.suggestion, color="#D55E00", linestyle="--", label=f"suggestion {self.suggestion:.2g}"
            )
        ax.set(xlabel="learning rate", ylabel="loss")
        ax.legend()
        return ax

    def __repr__(self) -> str:
        return f"RateCurve({len(self.rates)} rates from {self.rates[0]:.3g} to {self.rates[-1]:.3g})"


class _Sweep(Listener):
    def __init__(self, updates: int) -> None:
        super().__init__()
        self.updates = updates
        self.rates: list[float] = []
        self.losses: list[float] = []
        self.paces: list[float] = []
        self.start: Snapshot | None = None
        self._batch_losses: list[float] = []
        self._steps_before_epoch = 0

    def before_first_step(self) -> None:
        self.session.build()
        self.start = self.session.state()
        self.grown()

    def grown(self) -> None:
        assert self.start is not None
        own = set(map(id, self.model.optimizer.variables))  # It is a copy. A GAN's second optimizer is not.
        others = [variable for variable in self.session.optimizer_state() if id(variable) not in own]
        self.start.extend(self.session.variables() + others)

    def due(self) -> float:
        return self.session.count.made + 1

    def detail(self, ahead: range) -> Detail:
        may_leap = self.session.has_stock_step and self.losses and self.losses[0] > LARGE_LOSS
        return Detail.MOVES if may_leap else Detail.LOSS

    def hear(self, row: Row) -> None:
        if row.loss is None:
            raise ValueError("`find_learning_rate` needs a `train_step` that logs a value named `loss`.")
        if self.session.model.stop_training:
            return
        self._batch_losses.append(row.loss)
        if row.updates or not math.isfinite(row.loss):
            self.rates.append(row.rate)
            self.losses.append(float(np.mean(self._batch_losses)))
            self.paces.append(_pace(row))
            self._batch_losses.clear()
            start = np.mean(self.losses[:SMOOTHING])
            has_blown_up = not np.median(self.losses[-SMOOTHING:]) <= start + (BLOW_UP - 1) * abs(start)
            if has_blown_up or not math.isfinite(row.loss) or len(self.rates) >= self.updates:
                self.session.stop()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.session.steps == self._steps_before_epoch:
            advice = "Let it repeat, or lower `updates`" if self.session.steps else "It has no batch at all"
            raise ValueError(
                f"The data ran out after {self.session.count.made} of the sweep's {self.updates} updates. "
                f"{advice}."
            )
        self._steps_before_epoch = self.session.steps


def _pace(row: Row) -> float:
    size = math.hypot(*(norms.weight or 0 for norms in row.norms))
    return math.hypot(*(norms.move or 0 for norms in row.norms)) / size if size else 0.0


def _fresh_optimizer(model: keras.Model) -> keras.Optimizer:
    given, variables = model.optimizer, model.trainable_variables
    copy = internals.fresh_copy(
        internals.inner(given), zip(variables, variables, strict=True), learning_rate=1.0
    )
    if internals.inner(given) is given:
        return copy
    return keras.optimizers.LossScaleOptimizer(copy, given.initial_scale, given.dynamic_growth_steps)


def find_learning_rate(
    model: keras.Model,
    x: Any,
    y: Any = None,
    *,
    lowest: float = 1e-7,
    highest: float = 10.0,
    updates: int = 150,
    **fit_options: Any,
) -> RateCurve:
    """Trains at rising rates until the loss blows up, and leaves the model and its optimizer as they were.

    Args:
        model: A compiled model. The sweep uses a fresh copy of its optimizer.
        x, y: The data, as `fit` takes it.
        lowest, highest, updates: The rates rise from `lowest` to `highest` by one factor in each update.
        **fit_options: `batch_size`, `sample_weight`, `class_weight`, `shuffle` and `steps_per_epoch`.

    Returns:
        The curve, with a `.suggestion` and a `.plot()`.

    >>> from keras_gd import GD
    >>> model = keras.Sequential([keras.layers.Dense(1)])
    >>> model.compile(GD(), "mse")
    >>> x = np.random.default_rng(0).normal(size=(320, 4))
    >>> 0.005 < find_learning_rate(model, x, x.sum(axis=1)).suggestion < 0.5
    True
    """
    lowest, updates = arguments.positive("lowest", lowest), arguments.count("updates", updates, 2 * SMOOTHING)
    highest = arguments.number("highest", highest, f"above `lowest`, {lowest:g}", lambda rate: rate > lowest)
    if not isinstance(getattr(model, "optimizer", None), keras.Optimizer):
        raise ValueError(
            "`find_learning_rate` needs a compiled model. Call `model.compile(optimizer, loss)` first."
        )
    for name in fit_options:
        arguments.choice(
            "option", name, ["batch_size", "sample_weight", "class_weight", "shuffle", "steps_per_epoch"]
        )
    sweep = _Sweep(updates)
    schedule = Schedule(lambda t: lowest * (highest / lowest) ** min(1, t / (updates - 1)))
    with backend.scope_of(model):
        optimizer = _fresh_optimizer(model)
    copies = {
        id(internals.inner(model.optimizer)): internals.inner(optimizer),
        id(model.optimizer): optimizer,
    }
    shadows = {name: copies[id(value)] for name, value in vars(model).items() if id(value) in copies}
    shadows |= {"train_function": None, "history": None, "stop_training": False}
    try:
        with backend.keeping_randomness(), patched([(model, name, value) for name, value in shadows.items()]):
            model.fit(x, y, epochs=1000 * updates, verbose=0, callbacks=[schedule, sweep], **fit_options)
    finally:
        if sweep.start:
            sweep.start.restore()
    if not math.isfinite(sweep.losses[0]):
        raise ValueError(f"The loss is {sweep.losses[0]} before the first update. Check the data for NaN.")
    return RateCurve(np.array(sweep.rates), np.array(sweep.losses), sweep.paces)
