"""`fit` with `AdaptiveGD`. Each value is from a new pair of models. Beside a `fit` without callbacks, 0.91
is a cost of 10%."""

import tempfile

import keras
import numpy as np
from keras import callbacks as theirs

from benchmarks import timing
from benchmarks.speed.models import MODELS
from benchmarks.speed.peers import BACKEND
from keras_gd import AdaptiveGD, find_learning_rate, stop
from keras_gd.callbacks import GradientNorms, ReduceWhen, Rollback, Schedule, StopWhen

FRESH_PAIRS = 2  # Identical models differ steadily by several percent.
folder = tempfile.TemporaryDirectory()


def side_by_side(spec, peer, ours, **options):
    def fitters():
        return [spec.fitter(spec.compiled(AdaptiveGD(), **options), chosen) for chosen in (peer, ours)]

    return [timing.first_and_steady(fitters(), seconds=1.5) for _ in range(FRESH_PAIRS)]


def usual():
    return [StopWhen(), Schedule("cosine"), GradientNorms(folder.name)]


def defaults():
    work = "`StopWhen`, `Schedule` and `GradientNorms` beside none"
    spec = MODELS["small dense"]
    spec.fitter(spec.compiled(AdaptiveGD()), usual)()
    for name, spec in MODELS.items():
        spec = spec._replace(batches=max(spec.batches, 20))  # The first update is always measured.
        timing.report_both(f"{work}, {name}", side_by_side(spec, list, usual), 1 / 1.1, None)
    measures = side_by_side(MODELS["small dense"], list, usual, steps_per_execution=20)
    timing.report_both(f"{work}, small dense, `steps_per_execution=20`", measures, 1 / 1.1, None)


def each():
    def set_rate(callback):
        def on_train_batch_begin(batch, logs=None):
            callback.model.optimizer.learning_rate = 1e-3 * np.cos(batch / 200)

        callback.on_train_batch_begin = on_train_batch_begin
        return callback

    pairs = {
        "`StopWhen` beside `EarlyStopping`": (lambda: theirs.EarlyStopping("loss", mode="min"), StopWhen),
        "`ReduceWhen` beside `ReduceLROnPlateau`": (
            lambda: theirs.ReduceLROnPlateau("loss", mode="min"),
            lambda: ReduceWhen(stop.no_improvement(1e-3)),
        ),
        "`Rollback` beside `TerminateOnNaN`": (theirs.TerminateOnNaN, Rollback),
    }
    if BACKEND != "jax":  # There, a rate that is set within an epoch is lost.
        pairs["`Schedule` beside a callback that sets the rate"] = (
            lambda: set_rate(theirs.Callback()),
            lambda: Schedule("cosine"),
        )
    for work, (peer, ours) in pairs.items():
        measures = side_by_side(MODELS["small dense"], lambda: [peer()], lambda: [ours()])  # noqa: B023
        timing.report_both(f"{work}, small dense", measures, 1)


def finder():
    """The peer is a sweep by hand, on a copy of the model."""
    spec, updates = MODELS["small dense"], 150
    model, (x, y) = spec.compiled(AdaptiveGD()), spec.data(updates)

    def by_hand():
        copy = keras.models.clone_model(model)
        copy.compile(keras.optimizers.Adam(), "mse")
        for rate, *batch in zip(
            np.geomspace(1e-7, 0.01, updates), *(np.split(a, updates) for a in (x, y)), strict=True
        ):
            copy.optimizer.learning_rate = rate
            copy.reset_metrics()
            copy.train_on_batch(*batch)

    times = timing.in_turn([by_hand, lambda: find_learning_rate(model, x, y, highest=0.01)])
    timing.report("`find_learning_rate` beside a loop of `train_on_batch`, small dense", [times], 1)


def watch():
    """The peer measures the same by hand."""
    variables = MODELS["deep dense"].compiled(AdaptiveGD()).trainable_variables
    before = [keras.ops.copy(v) for v in variables]
    own = stop.Watch(stop.absolute_w(0), variables)

    def by_hand():
        now = [keras.ops.copy(v) for v in variables]
        keras.ops.convert_to_numpy(sum(keras.ops.sum((a - b) ** 2) for a, b in zip(now, before, strict=True)))
        before[:] = now

    times = timing.in_turn([by_hand, lambda: own.done(1.0)])
    timing.report("`Watch` of `absolute_w` beside the same by hand, deep dense", [times], 1)


PARTS = [defaults, each, finder, watch]
