import pickle

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from keras_gd import GD, AutoGD, Momentum, stop
from keras_gd.callbacks import GradientNorms, ReduceWhen, Rollback, Schedule, StopWhen
from keras_gd.callbacks.stopping.monitor import direction_of
from tests.models import (
    fit_epochs_of_losses,
    fit_losses,
    fit_ones,
    fit_rows,
    iterations,
    parabola,
    regression,
    slope,
    weight,
)


def logging(name, values):
    return keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update({name: values[epoch]}))


@pytest.mark.parametrize("compile_options", [{}, {"run_eagerly": True}, {"steps_per_execution": 2}], ids=str)
def test_a_rule_sees_batch_losses_not_running_means(compile_options):
    done = StopWhen(stop.absolute_f(0.5), every=1)
    fit_losses([9, 1, 5, 7, 3, 1, 8, 2, 6, 9, 1, 5, 2, 2.25, 9, 9], done, compile_options=compile_options)
    assert done.stopped_at == 14
    assert "= 0.25 < 0.5" in done.message


def test_between_checks_f_is_the_mean_across_epochs():
    done = StopWhen(stop.absolute_f(1.5), every=2)
    fit_losses([9, 1, 3], done, epochs=9)  # Means: 5, 6.
    assert done.stopped_at == 4
    assert "= 1 < 1.5" in done.message


def test_between_checks_the_move_is_whole_and_the_gradient_a_root_mean_square():
    moved, steep = StopWhen(stop.absolute_w(0.1), every=2), StopWhen(stop.gradient_norm(5.1), every=2)
    fit_rows(slope(GD(1)), [1, 1, 5, -5, 1, 1], moved)
    fit_rows(slope(GD(1)), [6, 6, 1, 7, 1, 1], steep)
    assert moved.stopped_at == steep.stopped_at == 4
    assert "= 5 < 5.1" in steep.message


@pytest.mark.parametrize(("per_execution", "expected"), [(1, 13), (4, 14), (32, 20)])
def test_max_iterations(per_execution, expected):
    model, done = (
        parabola(GD(), steps_per_execution=per_execution),
        StopWhen(stop.max_iterations(13), every=1),
    )
    fit_ones(model, done, batches=10, epochs=5)
    assert (done.status, done.stopped_at, iterations(model)) == ("exhausted", expected, expected)
    assert_allclose(weight(model), 0.98**expected, rtol=1e-5)


@pytest.mark.parametrize("kind", [GD, keras.optimizers.SGD])
@pytest.mark.parametrize("every", [1, "epoch"])
def test_accumulation_steps_are_no_updates(kind, every):
    model = parabola(kind(0.1, gradient_accumulation_steps=3))
    done = StopWhen(stop.absolute_w(1e-6) | stop.absolute_f(1e-6) | stop.max_iterations(4), every=every)
    fit_ones(model, done, epochs=50)
    assert (done.status, iterations(model)) == ("exhausted", 4)


def test_steps_skipped_for_overflow_are_no_updates():
    model = slope(keras.optimizers.LossScaleOptimizer(GD(1e-3), initial_scale=2.0**126))
    done = StopWhen(stop.absolute_w(1e-6) | stop.max_iterations(2), every=1)
    fit_rows(model, [32] * 9, done)
    assert (done.status, done.stopped_at) == ("exhausted", 2)
    assert_allclose(weight(model), -0.064, rtol=1e-6)


@pytest.mark.parametrize(("batches", "every"), [(1, "epoch"), (2, "epoch"), (3, 1)])
def test_the_best_weights_are_those_before_the_update(batches, every):
    model, done = (
        parabola(GD(1.1)),
        StopWhen(stop.no_improvement(0, steps=5), every, restore_best_weights=True),
    )
    fit_ones(model, done, batches=batches, epochs=50)
    assert (weight(model), done.status) == (1, "diverged")


def test_the_best_weights_by_validation_are_those_after_the_epoch():
    model, done = parabola(GD(0.25)), StopWhen(restore_best_weights=True)
    fit_ones(model, done, epochs=6, validation_data=(np.ones((1, 1)), np.full((1, 1), 0.25)))
    assert weight(model) == 0.25


@pytest.mark.parametrize("every", [1, "epoch"])
def test_a_tiny_rate_stalls_in_every_fit(every):
    model, x, y = regression(GD(1e-9))
    model.fit(x, y, verbose=0)
    for _ in range(2):
        done = StopWhen(stop.relative_f(1e-4) | stop.relative_w(1e-6, steps=3), every)
        model.fit(x, y, epochs=9, batch_size=8, callbacks=[done], verbose=0)
        assert done.status == "stalled"
        assert "larger learning rate" in done.message


@pytest.mark.parametrize("every", [1, "epoch"])
def test_nan_ends_the_run_as_diverged(every):
    done = StopWhen(every=every)
    history = fit_losses([1, np.nan, 1], done, epochs=9)
    assert (done.status, len(history["loss"])) == ("diverged", 1)


def test_exhausted_and_interrupted():
    model, done = parabola(GD()), StopWhen(stop.absolute_f(1e-9))
    fit_ones(model, done, epochs=5, initial_epoch=2)
    assert (done.status, done.stopped_at) == ("exhausted", 3)
    assert "is not < 1e-09" in done.message
    fit_ones(model, done, keras.callbacks.EarlyStopping("loss", min_delta=9, mode="min"), epochs=9)
    assert done.status == "interrupted"


def test_says_why_in_one_line_unless_silent(capsys):
    for verbose, lines in (0, 0), (2, 1):
        fit_ones(parabola(GD(0.4)), StopWhen(stop.absolute_f(1e-3)), epochs=9, verbose=verbose)
        assert capsys.readouterr().out.count("StopWhen: converged after 5 epochs. absolute_f(0.001)") == lines


def test_one_object_on_two_models():
    done, outcomes = StopWhen(stop.absolute_f(1e-3, steps=2), restore_best_weights=True), []
    for rate in 0.4, 1e-9, 0.4:
        fit_ones(parabola(GD(rate)), done, epochs=9)
        outcomes.append((done.status, done.stopped_at))
    assert outcomes == [("converged", 6), ("stalled", 3), ("converged", 6)]


@pytest.mark.parametrize(("name", "mode"), [("val_accuracy", "auto"), ("Val_AUC", "auto"), ("mine", "MAX")])
def test_higher_is_better(name, mode):
    done = StopWhen(stop.no_improvement(0, steps=2), monitor=name, mode=mode)
    fit_ones(parabola(GD()), logging(name.lower(), [0.1, 0.2, 0.3, 0.4, 0.3, 0.3, 0, 0]), done, epochs=8)
    assert done.stopped_at == 6


@pytest.mark.parametrize(
    ("direction", "names"),
    [
        ("up", "terrain_dice lossy_psnr mIoU meanAccuracy f1score top5_acc r2_score rewards"),
        ("down", "dice_loss loss_dice jaccard_distance logloss rmse word_errors crossentropy brier_score"),
        (None, "log_score accuracy_error terrain maestro"),
    ],
)
def test_a_name_tells_which_is_better_only_if_its_words_agree(direction, names):
    told = {name: direction_of(name) for name in names.split()}
    assert told == dict.fromkeys(told, direction)


def test_a_metric_between_checks_is_the_mean_of_those_batches():
    done = StopWhen(stop.absolute_f(0.6), every=2, monitor="mae")
    fit_losses(
        [9, 1, 5],
        done,
        epochs=9,
        compile_options={"metrics": ["mae"]},
        validation_data=(np.ones((1, 1)),) * 2,
    )
    assert done.status == "exhausted"  # Means: 5, 7, 3, 5, 7, 3, ...
    assert "|change in f| = 2 " in done.message


def test_another_callbacks_evaluation_stays_out_of_a_watched_metric():
    def evaluate(*_):
        other.model.evaluate(np.full((1, 1), 100.0), np.zeros((1, 1)), verbose=0)

    other = keras.callbacks.LambdaCallback(on_epoch_end=evaluate)
    done = StopWhen(stop.absolute_f(0.6), every=2, monitor="mae")
    fit_losses([9, 1, 5], other, done, epochs=2, compile_options={"metrics": ["mae"]})
    assert "|change in f| = 4 " in done.message  # Means: 5, 7, 3.


@pytest.mark.parametrize(("later", "status"), [([1] * 8 + [20] * 8, "exhausted"), ([20] * 16, "diverged")])
def test_an_easy_start_of_each_epoch_is_no_rise(later, status):
    done = StopWhen()
    fit_epochs_of_losses([1] * 8 + [20] * 8 + later, done, steps=16)
    assert done.status == status


def test_a_loss_that_blew_up_and_came_down_a_little_has_diverged():
    done = StopWhen()
    fit_losses([1] * 8 + [2, 1e4, 100, 5] + [1, 900] * 16, done)
    assert done.status == "diverged"


@pytest.mark.parametrize(("last", "status"), [(-0.8, "converged"), (-0.3, "stalled")])
def test_a_loss_that_lost_most_of_its_fall_has_not_converged(last, status):
    done = StopWhen(stop.no_improvement(0, steps=9))
    fit_epochs_of_losses([0, -0.5] + [-0.9] * 4 + [last] * 9, done, steps=1)
    assert done.status == status


def test_an_end_far_above_the_best_value_names_restore_best_weights():
    done = StopWhen(stop.no_improvement(0, steps=2), monitor="val_error")
    fit_ones(parabola(GD(0.25)), logging("val_error", [3, 1, 2, 2]), done, epochs=4)
    assert done.status == "converged" and "restore_best_weights" in done.message


@pytest.mark.parametrize(("budget", "status"), [(99, "converged"), (5, "stalled")])
def test_a_rule_waits_out_auto_gds_tiny_steps_but_not_past_a_budget(budget, status):
    done = StopWhen(stop.absolute_f(1e-2) | stop.max_iterations(budget))
    fit_ones(parabola(AutoGD()), done, epochs=99)
    assert done.status == status and 5 <= done.stopped_at <= budget


def test_a_watched_metric_starts_afresh_after_a_rollback():
    done = StopWhen(stop.absolute_f(0.1), every=2, monitor="mae")
    fit_losses([1, 1, 2, 2, np.nan, 3, 3, 5, 5], done, Rollback(), compile_options={"metrics": ["mae"]})
    assert "|change in f| = 2 " in done.message


@pytest.mark.parametrize(("monitor", "split"), [("val_los", 0.5), ("nonsense", 0.5), ("val_loss", 0)])
def test_an_unknown_monitor_is_refused_before_the_first_update(monitor, split):
    model = parabola(GD(), metrics=["mae"])
    with pytest.raises(ValueError, match=rf"'loss', 'mae'.*monitor='{monitor}'"):
        fit_ones(model, StopWhen(monitor=monitor), batches=2, validation_split=split)
    assert weight(model) == 1


def test_monitors_that_only_an_epoch_can_settle():
    with pytest.raises(ValueError, match=r"'loss', 'mine'"):
        fit_ones(parabola(GD()), logging("mine", [1]), StopWhen(monitor="yours"))
    with pytest.raises(ValueError, match='mode="min"'):
        fit_ones(parabola(GD()), logging("mine", [1]), StopWhen(monitor="mine"))


def test_epochs_without_validation_are_not_checked():
    done = StopWhen(stop.absolute_f(9), monitor="val_loss")
    fit_ones(parabola(Momentum()), done, batches=2, validation_split=0.5, validation_freq=3, epochs=9)
    assert done.stopped_at == 6


@pytest.mark.parametrize(
    "options", [{"rule": 1e-4}, {"every": 0}, {"every": "batch"}, {"monitor": 3}], ids=str
)
def test_bad_arguments(options):
    with pytest.raises((ValueError, TypeError), match=f"{next(iter(options))}="):
        StopWhen(**options)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_coming_down_from_a_spike_is_no_fall(noise):
    level = 1.7 + noise * np.random.default_rng(0).uniform(-1, 1, size=99)
    done = StopWhen(stop.no_improvement(1e-3, steps=80), every=1)
    fit_losses([1.7, 2e4, 300, 9, *level], done)
    assert done.status == "stalled"
    assert "It reached 2e+04 on the way" in done.message


def test_a_resumed_run_counts_all_its_epochs():
    done = StopWhen()
    fit_ones(parabola(GD(0.1)), done, epochs=5, initial_epoch=3)
    assert done.stopped_at == 2
    assert done.message.startswith("The 5 epochs ran out")


@pytest.mark.parametrize("rule", [None, stop.absolute_f(1e9)], ids=str)
def test_a_last_update_that_spoils_the_weights_is_divergence(rule):
    model, done = parabola(GD(0.25), 8.0), StopWhen(rule)
    fit_ones(model, done, Schedule(lambda t: 1e38 if t else 0.25), epochs=2)
    assert done.status == "diverged"
    assert "After the last update" in done.message


class Level(keras.layers.Layer):
    """Has no use for its input."""

    def build(self, shape):
        self.level = self.add_weight(shape=(1,), initializer="zeros")

    def call(self, x):
        return 0 * x[:, :1] + self.level


@pytest.mark.parametrize("status", ["stalled", "converged"])
def test_one_output_for_all_inputs_is_a_failure_unless_the_model_is_made_so(status):
    dead = keras.layers.Dense(8, "relu", bias_initializer=keras.initializers.Constant(-99))
    model = keras.Sequential([dead, keras.layers.Dense(1)] if status == "stalled" else [Level()])
    model.compile(GD(0.25), "mse")
    x, done = regression(GD())[1], StopWhen(stop.absolute_f(1e-4))
    model.fit(x, x[:, :1] + 5, batch_size=64, epochs=30, callbacks=[done], verbose=0)
    assert done.status == status
    assert ("one output for all inputs" in done.message) == (status == "stalled")
    assert_allclose(model.predict(x, verbose=0), x[:, 0].mean() + 5, atol=0.02)


def test_a_frozen_base_that_saturates_is_a_failure():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Dense(8, "tanh", trainable=False), keras.layers.Dense(1)])
    model.compile(GD(0.05), "mse")
    x, done = regression(GD())[1], StopWhen(stop.absolute_f(1e-4), restore_best_weights=True)
    model.fit(x + 5000, x[:, :1] + 5, batch_size=50, epochs=99, shuffle=False, callbacks=[done], verbose=0)
    assert done.status == "stalled"
    assert "one output for all inputs" in done.message and done.message.endswith("weights are restored.")


def test_a_dead_network_is_not_told_to_run_longer():
    (model, x, y), done = regression(GD(0.05)), StopWhen()
    model.layers[0].bias.assign(np.full(8, 1e4))
    model.fit(x, y, batch_size=64, epochs=15, callbacks=[done], verbose=0)
    assert done.status == "exhausted"
    assert "one output for all inputs" in done.message


def test_before_any_check_the_trained_weights_stay():
    model, done = parabola(GD(0.25)), StopWhen(every=100, restore_best_weights=True)
    fit_ones(model, done, epochs=3)
    assert weight(model) == 0.5**3


def test_callbacks_can_be_pickled_after_a_fit(tmp_path):
    callbacks = [
        StopWhen(restore_best_weights=True),
        Schedule("cosine"),
        ReduceWhen(stop.absolute_w(1e-9)),
        Rollback(),
        GradientNorms(tmp_path),
    ]
    fit_ones(parabola(GD(0.25)), *callbacks, epochs=2)
    for callback in callbacks:
        callback.set_model(None)  # Its layer is not registered.
    done, *_, norms = pickle.loads(pickle.dumps(callbacks))
    assert (done.status, norms.history["step"]) == ("exhausted", [1])


def test_a_fall_without_targets_is_remembered_across_compile():
    class Bowl(keras.Model):
        def __init__(self):
            super().__init__()
            self.w = self.add_weight(shape=(), initializer="ones")

        def call(self, x):
            self.add_loss(self.w**2 + 1)
            return x

    model, done = Bowl(), StopWhen(stop.absolute_f(1e-4))

    def status(rate):
        model.compile(GD(rate))
        model.fit(np.ones((2, 1)), epochs=50, callbacks=[done], verbose=0)
        return done.status

    assert (status(0.25), status(0.01)) == ("converged", "converged")
    model.w.assign(1)
    assert status(1e-7) == "stalled"


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="The other backends take some of the variables.")
def test_an_optimizer_for_other_variables_is_named():
    model, x, y = regression(GD())
    model.optimizer.build(model.trainable_variables)
    model.layers[0].trainable = False
    model.compile(model.optimizer, "mse")
    with pytest.raises(ValueError, match="built with 4 variables"):
        model.fit(x, y, callbacks=[StopWhen()], verbose=0)


def test_a_value_made_from_the_training_loss_restores_no_blow_up():
    own = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(rmse=logs["loss"] ** 0.5))
    model, done = parabola(GD()), StopWhen(stop.absolute_f(0), monitor="rmse", restore_best_weights=True)
    fit_ones(model, own, done, Schedule(lambda n: 0.25 if n < 2 else 100), epochs=5)
    assert done.status == "diverged" and weight(model) == 0.25


def test_a_value_that_a_callback_adds_only_in_some_epochs():
    scores = {0: 1, 2: 3, 4: 2, 6: 2, 8: 9}
    scorer = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: logs.update({"score": scores[epoch]} if epoch in scores else {})
    )
    model = slope(GD(1))
    done = StopWhen(stop.no_improvement(0, steps=2), monitor="score", restore_best_weights=True)
    fit_ones(model, scorer, done, epochs=10)
    assert (done.stopped_at, weight(model)) == (7, -3)


def test_a_blow_up_at_the_second_update_is_not_the_start():
    done = StopWhen()
    fit_epochs_of_losses([1, *np.geomspace(1e7, 1e5, 59)], done, steps=20)
    assert done.status == "diverged"


def test_one_easy_first_batch_is_not_the_start():
    done = StopWhen()
    fit_epochs_of_losses([0.1, *np.geomspace(1, 0.6, 59)], done, steps=60)
    assert done.status == "exhausted"


def test_a_metric_of_one_of_several_outputs_is_found():
    x = keras.Input((1,))
    heads = {
        name: keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")(x) for name in ("acc", "b")
    }
    model, done = keras.Model(x, heads), StopWhen(stop.no_improvement(0.5, steps=1), 2, monitor="acc_mse")
    model.compile(GD(0.1), "mse", metrics={"acc": ["mse"]})
    model.fit(np.ones((8, 1)), dict.fromkeys(heads, np.zeros((8, 1))), 1, callbacks=[done], verbose=0)
    assert done.status == "exhausted"  # It falls by 1 − 0.8⁴ a check, and its running mean by far less.


def test_a_monitored_array_must_hold_one_number():
    done = StopWhen(stop.absolute_f(0.1), monitor="f1")
    fit_ones(parabola(GD()), logging("f1", np.float32([[0], [0.5], [0.5], [1]])), done, epochs=4)
    assert done.stopped_at == 3
    with pytest.raises(ValueError, match=r'average="macro".*\(2,\)'):
        fit_ones(parabola(GD()), logging("f1", np.ones((1, 2))), done)


def test_the_loss_breaks_a_tie_for_the_best_weights():
    model, done = parabola(GD(0.25)), StopWhen(monitor="val_acc", restore_best_weights=True)
    validation = np.ones((1, 1)), np.full((1, 1), 0.25)
    fit_ones(model, logging("val_acc", [1, 1, 1, 0]), done, epochs=4, validation_data=validation)
    assert weight(model) == 0.25
