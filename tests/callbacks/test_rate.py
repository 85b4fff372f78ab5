"""`Schedule` and `ReduceWhen`. With gradient 1, the weight moves by the rate that was really used."""

import itertools
import math

import keras
import numpy as np
import pytest
from keras.optimizers import SGD, LossScaleOptimizer
from keras.optimizers.schedules import CosineDecay, ExponentialDecay
from numpy.testing import assert_allclose

from keras_gd import GD, AutoGD, NamedSchedule, stop
from keras_gd.callbacks import GradientNorms, ReduceWhen, Rollback, Schedule
from tests.models import fit_ones, fit_rows, parabola, slope, weight

FORMULAS = {
    "cosine": lambda p: (1 + math.cos(math.pi * p)) / 2,
    "linear": lambda p: 1 - p,
    "exponential": lambda p: 0.01**p,
    "step": lambda p: 0.1 ** math.floor(3 * p),
    "inverse_time": lambda p: 1 / (1 + 9 * p),
    "one_cycle": lambda p: (
        0.04 + 0.96 * (1 - math.cos(math.pi * p / 0.3)) / 2
        if p < 0.3
        else (1 + math.cos(math.pi * (p - 0.3) / 0.7)) / 2
    ),
}


def rates(optimizer, *callbacks, per_execution=1, **options):
    model, norms = slope(optimizer, steps_per_execution=per_execution), GradientNorms(every=1)
    fit_ones(model, *callbacks, norms, **options)
    assert_allclose(weight(model), -sum(norms.history["learning_rate"]), rtol=1e-5)
    return norms.history["learning_rate"]


@pytest.mark.parametrize("name", FORMULAS)
def test_named_shapes(name):
    shape = [0.5 * FORMULAS[name](t / 30) for t in range(30)]
    expected = [shape[0] / 2, shape[0], *shape]
    gd = GD(0.5)
    assert_allclose(rates(gd, Schedule(name.upper(), warmup=2), batches=16, epochs=2), expected, atol=1e-6)
    assert gd.get_config()["learning_rate"] == 0.5
    schedule = NamedSchedule(name, 0.5, 32, warmup=2)
    assert_allclose([float(schedule(t)) for t in range(34)], expected + expected[-1:] * 2, atol=1e-6)


@pytest.mark.checkered
@pytest.mark.parametrize("kind", [GD, SGD])
@pytest.mark.parametrize(("per_execution", "batches_per_update"), [(1, None), (7, None), (1, 3), (7, 3)])
def test_exact_with_executions_and_accumulation(kind, per_execution, batches_per_update):
    model = slope(
        kind(1.0, gradient_accumulation_steps=batches_per_update), steps_per_execution=per_execution
    )
    fit_ones(model, Schedule(lambda t: t * t), batches=18, epochs=2)
    assert weight(model) == -sum(t * t for t in range(36 // (batches_per_update or 1)))


def test_a_skipped_step_does_not_advance_the_schedule():
    model = slope(LossScaleOptimizer(GD(), initial_scale=2.0**120), steps_per_execution=4)
    fit_rows(model, [1] * 9 + [1000, 1, 1], Schedule(lambda t: t))
    assert weight(model) == -sum(range(11))


def test_every():
    assert rates(GD(), Schedule(lambda epoch: epoch + 1, every="Epoch"), batches=2, epochs=2) == [1, 1, 2, 2]
    assert rates(GD(1), Schedule("linear", every=2), batches=4) == [1, 1, 0.5, 0.5]
    assert rates(GD(), Schedule(lambda t: 2, warmup=0.5), batches=8) == [0.5, 1, 1.5] + [2] * 5


def test_a_keras_schedule_that_branches():
    schedule = CosineDecay(0.0, 4, warmup_target=1.0, warmup_steps=2)
    assert_allclose(rates(GD(), Schedule(schedule), batches=5), [0, 0.5, 1, 0.853553, 0.5], rtol=1e-5)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_a_cut_halves_the_schedule_in_any_order(order):
    gd, callbacks = GD(1), [Schedule("linear"), ReduceWhen(stop.max_iterations(3), every=1), Rollback()]
    model = slope(gd, start=1000.0)
    history = fit_ones(model, *(callbacks[i] for i in order), epochs=5)
    assert_allclose(history["learning_rate"], [1, 0.8, 0.6, 0.2, 0.1], rtol=1e-6)
    assert gd.get_config()["learning_rate"] == 0.5


@pytest.mark.parametrize("kind", [GD, SGD])
@pytest.mark.parametrize("in_optimizer", [True, False])
def test_a_cut_halves_a_keras_schedule(kind, in_optimizer):
    schedule, cuts = ExponentialDecay(1.0, 1, 0.9), ReduceWhen(stop.max_iterations(5), every=1)
    optimizer, callbacks = (kind(schedule), [cuts]) if in_optimizer else (kind(), [cuts, Schedule(schedule)])
    used = rates(optimizer, *callbacks, batches=14, per_execution=4)
    assert_allclose(used, [0.9**t * 0.5 ** (t // 5) for t in range(14)], rtol=1e-5)


def test_a_cut_starts_the_rule_afresh():
    history = fit_rows(slope(GD(1)), [0], ReduceWhen(stop.absolute_f(1, steps=2)), epochs=7)
    assert history["learning_rate"] == [1, 1, 1, 0.5, 0.5, 0.5, 0.25]


@pytest.mark.parametrize("bad", [-1, math.nan, math.inf, None])
def test_a_bad_rate_is_refused_before_it_is_used(bad):
    model = slope(GD())
    with pytest.raises(ValueError, match=r"schedule\(2\)"):
        fit_ones(model, Schedule(lambda t: bad if t == 2 else 1), batches=5)
    assert weight(model) == -2


def test_a_schedule_is_not_asked_past_the_end_of_the_data():
    model, table = slope(GD(), steps_per_execution=8), list(range(19))
    fit_ones(model, Schedule(table.__getitem__), batches=19)
    assert weight(model) == -sum(table)


def test_data_of_unknown_length():
    def data():
        return ((np.ones((1, 1)), np.ones((1, 1))) for _ in range(99))

    model = slope(GD(1))
    with pytest.raises(ValueError, match="steps_per_epoch"):
        model.fit(data(), callbacks=[Schedule("linear")], verbose=0, shuffle=False)
    model.fit(data(), callbacks=[Schedule("linear")], steps_per_epoch=4, verbose=0, shuffle=False)
    assert weight(model) == -2.5


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"'cosine', 'linear'.*'one_cycle'.*'cos'"):
        Schedule("cos")
    with pytest.raises(ValueError, match="warmup=-1"):
        Schedule("cosine", warmup=-1)
    with pytest.raises(ValueError, match="factor=2"):
        ReduceWhen(stop.absolute_f(1), factor=2)
    with pytest.raises(ValueError, match="one `Schedule`"):
        fit_ones(slope(GD()), Schedule("cosine"), Schedule("linear"))
    with pytest.raises(ValueError, match="at most the run's length"):
        fit_ones(slope(keras.optimizers.Adam()), Schedule("cosine", warmup=2))


def test_a_function_for_keras_scheduler_is_refused():
    with pytest.raises(ValueError, match="a function of one number"):
        Schedule(lambda epoch, rate: rate / 2)


def test_a_new_optimizer_late_in_a_named_schedule_is_pointed_out():
    with pytest.warns(UserWarning, match="drop `initial_epoch`"):
        history = fit_ones(slope(GD(1.0)), Schedule("linear"), epochs=4, initial_epoch=3)
    assert history["learning_rate"] == [0.25]


def test_a_rate_callback_that_a_function_overrides_is_named():
    with pytest.warns(UserWarning, match="`ReduceLROnPlateau` has no effect"):
        fit_ones(slope(GD()), Schedule(lambda t: 0.1), keras.callbacks.ReduceLROnPlateau("loss"))


def test_no_cuts_while_auto_gd_finds_its_rate():
    model = parabola(AutoGD(), start=10.0)
    fit_ones(model, ReduceWhen(stop.no_improvement(1e-3, steps=3)), epochs=40)
    assert abs(weight(model)) < 9


@pytest.mark.parametrize("first", [False, True])
def test_a_schedule_goes_on_with_an_optimizer_that_a_callback_brings(first):
    model = slope(GD(1.0))

    def swap(epoch, logs):
        model.optimizer = GD(10.0)
        model.optimizer.build(model.trainable_variables)
        model.make_train_function(force=True)

    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=swap), Schedule("linear")]
    fit_ones(model, *callbacks[:: 1 if first else -1], batches=2, epochs=2)
    assert weight(model) == pytest.approx(-(1 + 0.75) - 10 * (0.5 + 0.25))


class Following(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, rate):
        self.rate = lambda: rate

    def __call__(self, step):
        return self.rate() * keras.ops.ones_like(step, "float32")


@pytest.mark.parametrize("kind", [Following, lambda rate: ExponentialDecay(rate, 10, 1.0)])
def test_a_schedule_follows_a_variable_that_a_callback_changes(kind):
    rate = keras.Variable(0.5)
    halve = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: rate.assign(rate / 2))
    model = slope(GD())
    fit_ones(model, Schedule(kind(rate)), halve, epochs=3)
    assert weight(model) == -(0.5 + 0.25 + 0.125)
