"""Several steps in one call give what one step at a time gives."""

import itertools

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from keras_gd import GD, stop
from keras_gd.callbacks import GradientNorms, ReduceWhen, Schedule
from tests.models import fit_rows, slope, weight
from tests.replicas import two_replicas

ROWS = np.random.default_rng(0).uniform(1, 2, 47)  # In batches of 2, the last of 24 is short.
GRADIENTS = np.tile([np.mean(ROWS[first : first + 2]) for first in range(0, 47, 2)], 2)


@pytest.mark.checkered
@pytest.mark.parametrize(("every", "logged"), [(4, [1, *range(4, 49, 4)]), ("epoch", [1, 25])])
@pytest.mark.parametrize("per_execution", [5, 30])
def test_measures_rates_and_cuts_fall_on_the_right_updates(every, logged, per_execution):
    model, norms = slope(GD(1), steps_per_execution=per_execution), GradientNorms(every=every)
    callbacks = norms, Schedule("linear"), ReduceWhen(stop.max_iterations(13), every=13)
    fit_rows(model, ROWS, *callbacks, batch_size=2, epochs=2)
    rates, places = (1 - np.arange(48) / 48) * 0.5 ** (np.arange(48) // 13), np.array(logged) - 1
    assert norms.history["step"] == logged
    assert_allclose(norms.history["gradient_norm/global"], GRADIENTS[places], rtol=1e-5)
    assert_allclose(norms.history["learning_rate"], rates[places], rtol=1e-5)
    assert_allclose(weight(model), -rates @ GRADIENTS, rtol=1e-5)


def test_on_two_replicas():
    norms = GradientNorms(every=7)
    with two_replicas():
        model = slope(GD(1), steps_per_execution=10)
        fit_rows(model, ROWS[:40], norms, batch_size=2)
    assert_allclose(norms.history["gradient_norm/global"], GRADIENTS[[0, 6, 13]], rtol=1e-5)
    assert_allclose(weight(model), -GRADIENTS[:20].sum(), rtol=1e-5)


def test_each_outputs_loss_weights_all_batches_alike():
    x = keras.Input((1,))
    model = keras.Model(x, [keras.layers.Dense(1, name=name)(x) for name in "pq"])
    model.compile(GD(0), ["mse", "mse"], steps_per_execution=4)
    y = np.repeat([1.0, 0.0], [32, 65])[:, None]
    logs = model.fit(
        0 * y, [y, y], batch_size=4, shuffle=False, verbose=0, callbacks=[GradientNorms()]
    ).history
    assert_allclose(logs["p_loss"], 32 / 97, atol=0.011)


def test_a_schedule_spans_the_whole_executions_of_endless_data():
    model, data = slope(GD(1), steps_per_execution=4), itertools.repeat((np.ones((1, 1)),) * 2)
    options = {"steps_per_epoch": 10, "epochs": 2, "shuffle": False, "verbose": 0}
    model.fit((batch for batch in data), callbacks=[Schedule("linear")], **options)
    assert_allclose(weight(model), -np.sum(1 - np.arange(24) / 24), rtol=1e-5)


@pytest.mark.parametrize(("per_execution", "batches", "updates"), [(4, 100, 36), (4, 18, 30), (1, 15, 25)])
def test_a_schedule_spans_epochs_that_take_a_part_of_the_data(per_execution, batches, updates):
    model = slope(GD(1), steps_per_execution=per_execution)
    fit_rows(model, [1.0] * batches, Schedule("linear"), steps_per_epoch=10, epochs=3)
    assert_allclose(weight(model), -np.sum(1 - np.arange(updates) / updates), rtol=1e-5)


@pytest.mark.parametrize("hook", ["on_batch_end", "on_train_batch_end"])
def test_other_callbacks_still_hear_each_batch(hook):
    heard, other = [], keras.callbacks.Callback()
    setattr(other, hook, lambda batch, logs: heard.append(logs["loss"]))
    fit_rows(slope(GD(0), start=1.0), [2, 4], GradientNorms(), other)
    assert heard == [2, 3]
