import functools

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from keras_gd import GD, AdaptiveGD, Momentum, stop
from keras_gd.callbacks import Rollback, Schedule, StopWhen
from tests.models import (
    fit_epochs_of_losses,
    fit_ones,
    fit_rows,
    iterations,
    model_of,
    parabola,
    regression,
    slope,
    weight,
)


def test_an_explosion_is_undone_and_the_run_goes_on_at_half_the_rate(capsys):
    model, guard = parabola(GD(1.5)), Rollback()
    losses = fit_ones(model, guard, epochs=6, verbose=2)["loss"]
    assert losses == [1, 4, 1, 1, 0.25, 0.0625]  # The third epoch blew up, to 16, and ended at the start.
    assert (guard.rollbacks, iterations(model), weight(model)) == (1, 3, -0.125)
    assert "Rollback: The loss reached 16" in capsys.readouterr().out


@pytest.mark.parametrize("kind", [Momentum, keras.optimizers.Adam])
def test_the_optimizers_state_goes_back_too(kind):
    rescued, unbroken = parabola(kind(0.1)), parabola(kind(0.05))
    fit_rows(rescued, [1, 1, np.nan, 1, 1], Rollback())
    fit_ones(unbroken, batches=2)
    for ours, expected in zip(
        rescued.weights + rescued.optimizer.variables,
        unbroken.weights + unbroken.optimizer.variables,
        strict=True,
    ):
        assert_allclose(ours.numpy(), expected.numpy(), rtol=1e-6)


def test_goes_back_to_the_last_good_epoch_not_the_start():
    model = parabola(GD())
    fit_ones(model, Schedule(lambda t: 0.25 if t < 2 else 100), Rollback(retries=0), epochs=9)
    assert weight(model) == 0.25


@pytest.mark.parametrize("per_execution", [1, 4])
def test_when_retries_run_out_the_model_is_at_its_last_good_state(per_execution):
    model, guard, done = (
        parabola(GD(1e30), steps_per_execution=per_execution),
        Rollback(retries=2),
        StopWhen(),
    )
    fit_ones(model, done, guard, batches=8, epochs=9)
    assert (weight(model), guard.rollbacks, done.status) == (1, 2, "diverged")
    assert "No retries are left" in done.message


def test_stop_when_leaves_a_blow_up_to_rollback():
    (model, x, y), done = regression(GD(100.0)), StopWhen(stop.no_improvement(0.1, steps=5))
    model.fit(
        x, y, epochs=99, validation_split=0.25, batch_size=16, callbacks=[done, Rollback(0.1, 5)], verbose=0
    )
    assert done.status == "converged"
    assert model.evaluate(x, y, verbose=0) < 0.2


def test_a_last_update_that_overflows_is_undone():
    model = parabola(GD(1e38), start=10.0)
    fit_ones(model, Rollback())
    assert weight(model) == 10


@pytest.mark.parametrize("batch_size", [pytest.param(1, marks=pytest.mark.slow("torch")), 16])
def test_noise_is_no_blow_up(batch_size):
    (model, x, y), guard = regression(AdaptiveGD(0.03)), Rollback()
    model.fit(x, y, epochs=15, batch_size=batch_size, callbacks=[guard], verbose=0)
    assert guard.messages == []


@pytest.mark.parametrize("epochs", [1, 30])
def test_it_does_not_hide_a_validation_loss_that_is_nan(epochs):
    done, validation = StopWhen(), (np.ones((1, 1)), np.full((1, 1), np.nan))
    fit_ones(parabola(GD(0.1)), done, Rollback(), epochs=epochs, validation_data=validation)
    assert (done.status, done.stopped_at) == ("diverged", min(epochs, 2))
    assert "`val_loss` is nan" in done.message and "validation data" in done.message


@pytest.mark.parametrize("per_execution", [1, 4])
def test_an_outlier_costs_at_most_one_cut(per_execution):
    (model, x, y), guard = regression(AdaptiveGD(0.03), steps_per_execution=per_execution), Rollback()
    x, y = np.tile(x, (4, 1)), np.tile(y, (4, 1))
    y[200] = 300
    history = model.fit(x, y, epochs=9, batch_size=16, shuffle=False, callbacks=[guard], verbose=0).history
    assert len(history["loss"]) == 9 and guard.rollbacks <= (per_execution > 1)
    assert "outliers" in guard.messages[-1]


@pytest.mark.checkered
@pytest.mark.parametrize("batch_size", [8, 32])
def test_a_rare_class_is_no_blow_up_and_the_run_is_as_without_rollback(batch_size):
    x = np.random.default_rng(0).normal(size=(640, 2)).astype("float32")
    x[:32] = -abs(x[:32])  # The first batches miss the class.
    y, guard, weights = np.float32(x.sum(axis=1) > 3), Rollback(), []
    for callbacks in [], [guard]:
        keras.utils.set_random_seed(0)
        prior = keras.initializers.Constant(-5)
        model = keras.Sequential([keras.layers.Dense(1, "sigmoid", bias_initializer=prior)])
        model.compile(AdaptiveGD(), "binary_crossentropy")
        options = {"class_weight": {0: 1, 1: 50}, "shuffle": False, "verbose": 0}
        model.fit(x, y, batch_size, epochs=2, callbacks=callbacks, **options)
        weights.append(model.get_weights()[0])
    assert guard.rollbacks == 0 and guard.messages
    assert_allclose(*weights, rtol=1e-5)


class Unlucky(keras.layers.Layer):
    """Like `Dropout`, it gives another output at each call. That of the twentieth is far off."""

    def build(self, shape):
        self.calls = self.add_weight(shape=(), initializer="zeros", trainable=False)

    def call(self, x):
        self.calls.assign_add(1.0)
        return x + keras.ops.where(self.calls == 20, 10.0, self.calls / 1000)


def test_one_unlucky_draw_of_a_random_layer_is_no_blow_up():
    model, guard = (
        keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones"), Unlucky()]),
        Rollback(),
    )
    model.compile(GD(1e-4), "mse")
    fit_rows(model, [1] * 16 * 24, guard, batch_size=16)
    assert guard.rollbacks == 0 and "to blame" in guard.messages[0]


def test_a_blow_up_is_seen_though_keras_clips_the_cross_entropy():
    x = np.random.default_rng(0).normal(size=(256, 4)).astype("float32")
    y, guard = np.arange(256) % 10, Rollback(factor=1e-5)
    model = keras.Sequential([keras.layers.Dense(10, "softmax")])
    model.compile(GD(1e4), "sparse_categorical_crossentropy")
    model.fit(x, y.astype("int32"), epochs=2, callbacks=[guard], verbose=0)
    assert guard.rollbacks == 1 and model.evaluate(x, y, verbose=0) < 3


def test_a_bounded_loss_that_is_back_above_its_start_has_blown_up():
    model = model_of([1.0], GD(), lambda y, y_pred: keras.ops.tanh(y_pred**2) + 0.2)
    guard, rates = Rollback(retries=0), Schedule(lambda t: 0.3 if t < 8 else 1e4)
    fit_ones(model, rates, guard, epochs=12)
    assert "The loss reached 1.2" in guard.messages[0] and abs(weight(model)) < 0.1


def test_noise_is_no_blow_up_where_the_highest_loss_is_near_zero():
    guard = Rollback()
    fit_epochs_of_losses([0.5, 0.4, 0.01, -0.6, 0.2, -0.7], guard, steps=2, batch_size=16)
    assert not guard.messages


def test_a_cut_lasts_under_kerass_scheduler():
    model, guard = parabola(GD()), Rollback()
    fit_ones(model, keras.callbacks.LearningRateScheduler(lambda epoch: 1.5), guard, epochs=6)
    assert (guard.rollbacks, weight(model)) == (1, -0.125)


def test_a_run_that_is_rolled_back_in_each_epoch_is_no_success():
    done = StopWhen()
    fit_rows(parabola(GD(0.1)), [1, np.nan, 1, 1], done, Rollback(retries=99), epochs=50)
    assert done.status == "exhausted"


def test_what_is_left_of_a_rolled_back_epoch_is_no_best_value():
    (model, x, y), done = regression(AdaptiveGD(0.03)), StopWhen(stop.no_improvement(0, steps=3))
    y[40] = 300
    model.fit(x, y, epochs=9, batch_size=16, shuffle=False, callbacks=[done, Rollback()], verbose=0)
    assert done.status == "exhausted"


@pytest.mark.parametrize("order", [1, -1])
def test_a_rollback_at_the_last_step_is_no_divergence(order):
    done = StopWhen()
    fit_rows(parabola(GD(0.1)), [1, np.nan], *[done, Rollback()][::order])
    assert done.status == "exhausted"


@pytest.mark.parametrize("rate", [1e4, 1e38])
@pytest.mark.parametrize("per_execution", [1, 2])
def test_a_blow_up_by_an_epochs_last_update_reaches_no_checkpoint(rate, per_execution):
    model, guard, saved = parabola(GD(), 8.0, steps_per_execution=per_execution), Rollback(), []
    saver = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: saved.append(weight(model)))
    schedule = Schedule(lambda t: rate if t == 31 else 0.01)
    fit_ones(model, saver, schedule, guard, batches=16, epochs=2)
    assert_allclose(saved, [8 * 0.98**16] * 2, rtol=1e-5)
    assert guard.rollbacks == 1


def test_the_last_update_is_judged_where_the_data_does_not_know_its_length():
    model, batch = parabola(GD(1e4)), (np.ones((16, 1), "float32"), np.zeros((16, 1), "float32"))
    model.fit((batch for _ in range(1)), callbacks=[Rollback()], shuffle=False, verbose=0)
    assert weight(model) == 1


def test_weights_that_grow_fast_towards_a_minimum_are_no_blow_up():
    model, guard = parabola(GD(0.25), start=0.001), Rollback()
    model.fit(np.ones((16, 1)), np.full((16, 1), 1000.0), epochs=3, callbacks=[guard], verbose=0)
    assert guard.messages == []


@pytest.mark.parametrize("batches", [3, 20])
def test_a_blow_up_within_the_first_small_batches(batches):
    model, guard = parabola(GD(2.0)), Rollback(retries=0)
    fit_ones(model, guard, batches=batches)
    assert weight(model) == 1 and "No retries are left" in guard.messages[0]


@pytest.mark.parametrize("order", [1, -1])
def test_the_best_weights_outlast_a_failure(order):
    model, done = parabola(GD()), StopWhen(monitor="val_loss", restore_best_weights=True)
    schedule, halves = Schedule(lambda t: 0.25 if t < 4 else 100), (np.ones((1, 1)), np.full((1, 1), 0.5))
    fit_ones(model, schedule, *[done, Rollback(retries=0)][::order], epochs=9, validation_data=halves)
    assert (done.status, weight(model)) == ("diverged", 0.5)


def test_the_copy_is_renewed_where_the_loss_has_settled_higher():
    guard, sizes = Rollback(), [1, 1, *[3] * 14, np.nan, 3]
    batches = ((np.full((1, 1), size, float), np.zeros((1, 1))) for size in sizes)
    model = slope(GD(0), start=1.0)
    model.fit(batches, steps_per_epoch=1, epochs=len(sizes), callbacks=[guard], shuffle=False, verbose=0)
    assert "Back at update 15," in guard.messages[0]


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="Only PyTorch's modules have buffers")
def test_the_buffers_of_a_module_go_back_too():
    import torch

    norm = torch.nn.BatchNorm1d(1)
    layer = keras.layers.TorchModuleWrapper(norm, output_shape=(None, 1))
    model = keras.Sequential([keras.Input((1,)), layer])
    model.compile(GD(), "mse")
    fit_rows(model, [1, 2, np.nan, 4], Rollback(retries=0), batch_size=2)
    assert (float(norm.running_mean), float(norm.running_var)) == (0, 1)


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="Keras keeps no recurrent state in JAX's `fit`")
def test_the_state_of_a_stateful_layer_goes_back_too():
    layers = [keras.Input(batch_shape=(1, 1, 1)), keras.layers.SimpleRNN(1, stateful=True)]
    model, guard = keras.Sequential(layers), Rollback()
    model.compile(GD(), "mse")
    x = np.reshape([1, np.nan, 1, 1], (4, 1, 1))
    model.fit(x, np.zeros(4), batch_size=1, shuffle=False, callbacks=[guard], verbose=0)
    assert guard.rollbacks == 1
    assert np.isfinite(model.predict(x[:1], verbose=0)).all()


@pytest.mark.slow("jax")
def test_a_healthy_run_with_dropout_is_as_without_it():
    def weights(*callbacks):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(8), keras.layers.Dropout(0.5)])
        model.compile(GD(), "mse")
        fit_ones(model, *callbacks, batches=32, batch_size=4)
        return model.get_weights()[0]

    assert_allclose(weights(Rollback()), weights(), rtol=1e-6)


@pytest.mark.parametrize("hook", ["on_epoch_begin", "on_epoch_end"])
@pytest.mark.parametrize(("value", "rollbacks"), [(1.0, 0), (100.0, 1)])
def test_weights_that_a_callback_sets_are_a_new_start_within_reason(hook, value, rollbacks):
    model, guard = parabola(GD(0.25)), Rollback()

    def reset(epoch, logs):
        if epoch == 4:
            model.set_weights([np.float32([value])])

    fit_ones(model, guard, keras.callbacks.LambdaCallback(**{hook: reset}), epochs=7)
    assert guard.rollbacks == rollbacks


@pytest.mark.parametrize("steps_per_execution", [1, 3])
def test_terminate_on_nan_lets_a_repaired_run_go_on(steps_per_execution):
    model = parabola(GD(1e25), steps_per_execution=steps_per_execution)
    history = fit_ones(model, Rollback(1e-26), keras.callbacks.TerminateOnNaN(), epochs=4)
    assert len(history["loss"]) == 4 and abs(weight(model)) < 1


def test_a_callback_that_clips_each_batch_hides_no_blow_up():
    class Clip(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            model.set_weights([np.clip(model.get_weights()[0], -2, 2)])

    model, guard = parabola(GD()), Rollback(1e-3)
    fit_ones(model, guard, Clip(), Schedule(lambda n: 0.25 if n < 4 else 100), epochs=7)
    assert guard.rollbacks == 1 and abs(weight(model)) < 0.5


@pytest.mark.parametrize(("steps", "bad"), [(10, 9), (205, 199)])
def test_a_nan_that_waits_in_the_accumulator_is_not_copied(steps, bad):
    """The root's slope is infinite where the loss is 0."""
    model = model_of([1.0], GD(1e-4, gradient_accumulation_steps=3), lambda y, p: keras.ops.sqrt(p[:, 0]))
    rows = (np.full((16, 1), step != bad, "float32") for step in range(2 * steps))
    guard = Rollback()
    model.fit(
        ((x, x) for x in rows), steps_per_epoch=steps, epochs=2, callbacks=[guard], shuffle=False, verbose=0
    )
    assert guard.rollbacks == 1 and "accumulated" in guard.messages[0] and 0.9 < weight(model) < 1


@pytest.mark.parametrize(("guards", "status"), [([], "diverged"), ([Rollback()], "exhausted")])
def test_statistics_that_no_training_loss_tests(guards, status):
    norm, done = keras.layers.BatchNormalization(), StopWhen()
    model = keras.Sequential([keras.Input((1,)), norm])
    model.compile(GD(), "mse")
    spoil = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, _: epoch and norm.moving_variance.assign([np.inf])
    )
    fit_rows(model, range(16), spoil, *guards, done, batch_size=16, epochs=2)
    assert done.status == status and np.isfinite(norm.moving_variance.numpy()) == bool(guards)


def test_the_verdict_counts_the_updates_that_were_undone():
    done = StopWhen()
    fit_rows(parabola(GD(0.1)), [1, 1, np.nan], Rollback(), done)
    assert "undid 3 of the 3 updates" in done.message


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="Keras cannot compile within a `fit` there.")
def test_cuts_follow_an_optimizer_that_a_callback_brings():
    model, guard = parabola(Momentum(0.1)), Rollback(factor=0.01)

    def compile_anew(epoch, logs):
        if epoch == 1:
            model.compile(Momentum(100.0), "mse")
            model.make_train_function(force=True)

    fit_ones(
        model,
        keras.callbacks.LambdaCallback(on_epoch_begin=compile_anew),
        guard,
        batches=16,
        batch_size=16,
        epochs=4,
    )
    assert guard.rollbacks == 1 and float(model.optimizer.learning_rate) == pytest.approx(1)
    assert iterations(model) == 2 and weight(model) == pytest.approx(0.98 * 0.46)


def test_a_small_batch_from_the_short_end_of_an_epoch_is_judged_in_the_next():
    model, guard = slope(GD(0), start=1.0, steps_per_execution=2), Rollback()
    fit_rows(model, [1] * 32 + [1e4] * 4, guard, batch_size=4, epochs=2)
    assert guard.messages and weight(model) == 1


def test_a_custom_step_that_blows_up_within_its_first_pool_of_batches():
    model, guard = slope(GD(0), start=1.0), Rollback()
    model.train_step = functools.partial(keras.Model.train_step, model)
    fit_rows(model, [1] + [1e4] * 15, guard)
    assert guard.rollbacks == 1
