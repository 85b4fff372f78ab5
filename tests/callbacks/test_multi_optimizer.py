"""Keras's `MultiOptimizer`, which gives each group of variables its own optimizer."""

import keras
import numpy as np
import pytest

from keras_gd import GD, find_learning_rate, stop
from keras_gd.callbacks import GradientNorms, ReduceWhen, Rollback, Schedule, StopWhen
from tests.models import Weights, fit_ones, sample_sum


def two_slopes(first, second, by_function=False, loss=sample_sum):
    """The output is x·a + x·b, so both gradients are x."""
    x = keras.Input((1,))
    model = keras.Model(x, Weights([1.0], name="a")(x) + Weights([1.0], name="b")(x))
    chosen = keras.optimizers.OptimizerMap(first, {"b/w": second})
    model.compile(keras.optimizers.MultiOptimizer((lambda v: chosen(v)) if by_function else chosen), loss)
    return model


def weights(model):
    return np.ravel(model.get_weights()).tolist()


@pytest.mark.parametrize("by_function", [False, True])
def test_a_schedule_and_cuts_scale_each_rate(by_function):
    model, norms, done = (
        two_slopes(GD(1), keras.optimizers.SGD(4.0), by_function),
        GradientNorms(),
        StopWhen(),
    )
    fit_ones(model, Schedule("linear"), ReduceWhen(stop.max_iterations(2), every=1), norms, done, batches=4)
    total = 1 + 0.75 + 0.5 * (0.5 + 0.25)
    assert weights(model) == pytest.approx([1 - total, 1 - 4 * total])
    assert norms.history["learning_rate"] == [1 if by_function else 4]  # A map lists its default last.
    assert norms.history["update_ratio/b/w"] == [4]
    assert done.status == "exhausted"


def test_a_cut_reaches_a_rate_that_is_a_schedule():
    model = two_slopes(GD(1), GD(keras.optimizers.schedules.ExponentialDecay(4.0, 1, 1.0)))
    fit_ones(model, ReduceWhen(stop.max_iterations(1), every=1), batches=2)
    assert weights(model) == pytest.approx([-0.5, -5])


def test_the_cuts_of_two_rollbacks_add_up():
    first, second, guard = GD(4), GD(8), Rollback(0.2)
    fit_ones(two_slopes(first, second, loss="mse"), guard, batches=30)
    assert guard.rollbacks == 2
    assert [one.learning_rate.numpy() for one in (first, second)] == pytest.approx([0.16, 0.32])


def test_two_of_one_class_have_a_state_tree():
    model = two_slopes(GD(1), GD(4))
    fit_ones(model)
    state = model.get_state_tree("numpy_array")["optimizer_variables"]
    assert (state["gd"]["learning_rate"], state["gd_1"]["learning_rate"]) in [(1, 4), (4, 1)]


@pytest.mark.parametrize(
    ("options", "call"),
    [
        ({}, lambda model: find_learning_rate(model, np.ones((8, 1)), np.ones(8))),
        ({}, lambda model: fit_ones(model, Schedule(lambda t: 0.1))),
        ({"gradient_accumulation_steps": 2}, lambda model: fit_ones(model, StopWhen(), batches=2)),
    ],
)
def test_what_needs_one_rate_or_one_count_is_refused(options, call):
    model = two_slopes(GD(1), GD(4, **options))
    with pytest.raises(ValueError, match="MultiOptimizer"):
        call(model)
    assert weights(model) == [1, 1]
