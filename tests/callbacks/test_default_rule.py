"""`StopWhen()` with no arguments."""

import keras
import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from keras_gd import GD, AdaptiveGD, Momentum, stop
from keras_gd.callbacks import GradientNorms, ReduceWhen, Schedule, StopWhen
from keras_gd.callbacks.probe import sample
from keras_gd.callbacks.probe.listener import Listener
from keras_gd.callbacks.stopping import progress
from keras_gd.callbacks.stopping.default_rule import DefaultRule
from tests.models import fit_losses, fit_ones, parabola, regression


def stops_at(values, on_plateau=False, may_overfit=False, chance=np.inf):
    rule = DefaultRule(lambda: on_plateau, lambda: chance, lambda: False, may_overfit)
    return next((number for number, f in enumerate(values, 1) if rule.check(f, values[0])), None)


@pytest.mark.slow("jax", "torch")
def test_sits_out_the_plateau_of_a_deep_sigmoid_network():
    x, y = load_wine(return_X_y=True)
    model = keras.Sequential(
        [*(keras.layers.Dense(16, "sigmoid") for _ in range(5)), keras.layers.Dense(3, "softmax")]
    )
    model.compile(Momentum(0.5), "sparse_categorical_crossentropy")
    losses = model.fit(scale(x), y, epochs=220, callbacks=[StopWhen()], verbose=0).history["loss"]
    assert losses[50] > 1.0
    assert losses[-1] < 0.6


@pytest.mark.checkered
@pytest.mark.parametrize("recompiled", [False, True])
def test_stops_soon_on_a_trained_model(recompiled):
    x = np.random.default_rng(0).normal(size=(64, 3))
    y = x.sum(axis=1) + 0.3 * np.random.default_rng(1).normal(size=64)
    model, done = keras.Sequential([keras.layers.Dense(1)]), StopWhen()
    model.compile(GD(0.1), "mse")
    model.fit(x, y, epochs=20, verbose=0)
    if recompiled:
        model.compile(GD(0.1), "mse")
    model.fit(x, y, epochs=200, callbacks=[done], verbose=0)
    assert done.status == "converged"
    assert done.stopped_at < 60


@pytest.mark.slow("jax")
def test_a_tiny_rate_stalls_soon():
    (model, x, y), done = regression(GD(1e-9)), StopWhen()
    model.fit(x, y, epochs=200, callbacks=[done], verbose=0)
    assert (done.status, done.stopped_at) == ("stalled", 21)


def test_a_model_whose_output_is_not_one_for_each_sample():
    model = keras.Sequential([keras.layers.Dense(1), keras.layers.Lambda(keras.ops.mean, output_shape=())])
    model.compile(GD(0.1), lambda y, mean: (keras.ops.mean(y) - mean) ** 2 + 1)
    done = StopWhen()
    model.fit(np.ones((4, 1)), np.arange(4.0) + 5, epochs=99, callbacks=[done], verbose=0)
    assert done.status == "converged"


def test_watches_the_validation_loss_where_there_is_one():
    done = StopWhen()
    fit_ones(parabola(GD(0.01)), done, epochs=200, validation_data=(np.ones((1, 1)), np.full((1, 1), 0.9)))
    assert done.stopped_at == 25  # 0.98⁵ is nearest to 0.9.
    assert "val_loss" in done.message


@pytest.mark.parametrize("curve", [lambda t: 0.9**t, lambda t: 1 / (1 + t)], ids=["geometric", "harmonic"])
def test_a_fall_towards_zero_ends_once_its_gains_are_negligible(curve):
    end = stops_at([curve(t) for t in range(2000)])
    assert curve(end - 21) - curve(end - 1) < 1e-4 <= curve(end - 22) - curve(end - 2)


def test_a_slow_steady_fall_goes_on():
    assert stops_at([1 - 1e-4 * t for t in range(1000)], may_overfit=True) is None


def test_a_validation_loss_that_turns_up_ends_near_its_best():
    values = [1 + np.log((t + 1) / 80) ** 2 / 10 for t in range(500)]
    end = stops_at(values, may_overfit=True)
    assert end > 80
    assert values[end - 1] < 1.01


def test_a_plateau_does_not_last_for_ever():
    assert 300 < stops_at([1 + 1e-4 * (t % 2) for t in range(999)], on_plateau=True) < 330


def test_a_wild_first_loss_does_not_make_all_gains_negligible():
    curve = [0.9**t for t in range(999)]
    assert stops_at([1e7, *curve], chance=1) == 1 + stops_at(curve)


def test_a_model_that_starts_far_off_trains_to_the_end():
    x, done = np.random.default_rng(0).normal(size=(64, 2)) * [1, 0.1], StopWhen()
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, use_bias=False)])
    model.set_weights([np.array([[1e4], [0.0]])])
    model.compile(GD(0.3), "mse")
    losses = model.fit(x, x[:, 1], epochs=60, callbacks=[done], verbose=0).history["loss"]
    assert (len(losses), done.status) == (60, "exhausted")
    assert losses[-1] < 0.9 * losses[-11]


def test_a_plunge_to_a_new_best_is_not_level():
    hump = [6 - t for t in range(5)] + [7.0] * 13 + [5.5, 3.7, 1.7, 1.0]
    assert stops_at(hump, may_overfit=True) is None


def test_waits_for_the_statistics_of_batch_normalization():
    """The moving mean starts at 0 and is ten spreads off for long, so the first epochs validate best."""
    keras.utils.set_random_seed(0)
    x, done = np.random.default_rng(0).normal(10, 1, size=(40, 1)), StopWhen()
    layers = keras.layers.BatchNormalization(), keras.layers.Dense(1, kernel_initializer="zeros")
    model = keras.Sequential(layers)
    model.compile(GD(0.05), "mse")
    history = model.fit(
        x, x - 10, epochs=45, batch_size=40, validation_data=(x, x - 10), callbacks=[done], verbose=0
    )
    assert np.argmin(history.history["val_loss"]) < 3
    assert done.status == "exhausted"


def test_a_fall_still_counts_after_compiling_with_a_tiny_rate():
    (model, x, y), done = regression(GD(0.1)), StopWhen()
    model.fit(x, y, epochs=10, callbacks=[done], verbose=0)
    model.compile(GD(1e-9), "mse")
    model.fit(x, y, epochs=99, callbacks=[done], verbose=0)
    assert done.status == "converged" and "earlier training" in done.message


def test_a_metric_that_rests_on_a_step_waits_for_the_loss():
    resting = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(accuracy=0.5))
    done = StopWhen(monitor="accuracy")
    fit_ones(parabola(GD(0.01)), resting, done, epochs=300)
    # The loss is 0.96ᵗ, whose fall in 20 epochs is below 0.01 from epoch 120 on.
    assert 120 <= done.stopped_at <= 141


def test_a_negative_loss_takes_off_and_keeps_its_sign():
    x, done = np.random.default_rng(0).normal(size=(64, 1)), StopWhen()
    counts = np.random.default_rng(1).poisson(np.exp(4 + 0.3 * x)).astype("float32")
    model = keras.Sequential([keras.layers.Dense(1, "exponential", kernel_initializer="zeros")])
    model.compile(GD(0.01), "poisson")
    losses = model.fit(x, counts, epochs=99, batch_size=64, callbacks=[done], verbose=0).history["loss"]
    assert done.status == "converged" and f"its best, {min(losses):.4g}," in done.message


def test_a_saturated_output_is_named():
    x, done, norms = np.random.default_rng(0).normal(1e3, 1, size=(64, 1)), StopWhen(), GradientNorms()
    model = keras.Sequential([keras.layers.Dense(1, "sigmoid", kernel_initializer="ones")])
    model.compile(GD(0.1), "mse")
    model.fit(x, x > 1e3, epochs=99, callbacks=[done, norms], verbose=0)
    assert done.status == "stalled" and "saturated" in done.message
    assert "saturate" in norms.summary()


def test_the_message_weighs_a_short_last_batch():
    done = StopWhen()
    fit_losses([1, 1, 1, 9], done, epochs=2, batch_size=3)
    assert "from 1 to 3 (" in done.message


@pytest.mark.slow("jax")
def test_padding_that_is_masked_does_not_hide_what_was_learnt():
    rng = np.random.default_rng(0)
    x = rng.integers(1, 6, (64, 6))
    y = np.where(rng.random(x.shape) < 0.15, rng.integers(1, 6, x.shape), x)
    model = keras.Sequential([keras.layers.Embedding(6, 4, mask_zero=True), keras.layers.Dense(6)])
    model.compile(AdaptiveGD(0.1), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    done, padded = StopWhen(), [np.pad(part, [(0, 0), (0, 250)]) for part in (x, y)]
    model.fit(*padded, batch_size=32, epochs=200, callbacks=[done], shuffle=False, verbose=0)
    assert done.status == "converged"


def test_a_trend_is_seen_to_be_learnt_in_data_that_is_in_order():
    x = np.linspace(-1, 1, 4096)[:, None]
    y = 3 * x + np.random.default_rng(0).normal(0, 0.6, x.shape)
    model, done = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]), StopWhen()
    model.compile(GD(0.05), "mse")
    model.fit(x, y, batch_size=256, epochs=100, callbacks=[done], shuffle=False, verbose=0)
    assert done.status == "converged"


def test_padding_gives_no_skill_to_a_model_that_ignores_its_input():
    class Skill(Listener):
        def end(self):
            self.losses = sample.right_and_wrong(self.session)

    x = (np.arange(4) < np.array([[1], [4], [2], [3]]))[..., None] * 1.0
    model, skill = (
        keras.Sequential([keras.layers.Masking(), keras.layers.Dense(1, kernel_initializer="ones")]),
        Skill(),
    )
    model.compile(GD(0), "mse")
    model.fit(x, 3 * x, batch_size=2, callbacks=[skill], shuffle=False, verbose=0)
    assert skill.losses == pytest.approx((4, 4), rel=1e-5)


@pytest.mark.parametrize(("momentum", "epochs"), [(0.99, 21), (0.9999, 25)])
def test_the_wait_for_statistics_follows_their_momentum(momentum, epochs, monkeypatch):
    monkeypatch.setattr(progress.Progress, "is_on_plateau", lambda self: False)
    monkeypatch.setattr(progress, "FORGOTTEN", 0.1)
    monkeypatch.setattr(sample, "in_both_modes", lambda session: (1, 9))
    model, done = keras.Sequential([keras.layers.BatchNormalization(momentum=momentum)]), StopWhen()
    model.compile(GD(0), "mse")
    fit_ones(model, done, epochs=25, validation_data=(np.ones((1, 1)), np.full((1, 1), 9)))
    assert done.stopped_at == epochs


def test_sits_out_a_warm_up():
    done = StopWhen()
    fit_ones(parabola(GD()), Schedule(lambda t: min(0.1, 1e-12 * 1.5**t)), done, epochs=200)
    assert done.status == "converged"


@pytest.mark.checkered
@pytest.mark.parametrize(("every", "status"), [(2, "stalled"), (30, "converged")])
def test_cuts_that_choke_a_falling_loss_are_no_success(every, status):
    done = StopWhen()
    fit_ones(parabola(GD(0.05)), done, ReduceWhen(stop.max_iterations(every), 0.3), epochs=200)
    assert done.status == status
    assert ("rate fell from 0.05" in done.message) == (status == "stalled")


def test_a_run_that_resumes_at_a_cut_rate_has_trained():
    (model, x, y), done = regression(GD(0.1)), StopWhen()
    model.fit(x, y, epochs=20, verbose=0)
    model.optimizer.learning_rate = 1e-9
    model.fit(x, y, epochs=99, callbacks=[done, ReduceWhen(stop.no_improvement(1e-3))], verbose=0)
    assert done.status == "converged"


def test_a_score_that_never_leaves_zero_is_stuck():
    rule = DefaultRule(lambda: False, lambda: np.inf, lambda: False, may_overfit=True)
    reasons = [rule.check(0.0, None, sign=-1) for _ in range(330)]
    assert not any(reasons[:300])
    assert "its best, 0, " in next(filter(None, reasons))


def test_a_warm_up_ends_within_its_epoch():
    done = StopWhen(stop.absolute_f(1e-3), every=2)
    fit_ones(parabola(GD()), Schedule(lambda t: 1e-9, warmup=6), done, batches=30)
    assert (done.status, done.stopped_at) == ("stalled", 8)


def test_a_score_that_climbs_to_zero_is_not_stuck():
    rule = DefaultRule(lambda: False, lambda: np.inf, lambda: False, may_overfit=False)
    assert any(rule.check(max(0.0, 3.0 - check), None, sign=-1) for check in range(30))


def test_dead_units_are_seen_without_targets():
    class Autoencoder(keras.Sequential):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            return keras.ops.mean((x - y_pred) ** 2)

    dead = keras.layers.Dense(2, "relu", bias_initializer=keras.initializers.Constant(-99))
    model, done = Autoencoder([dead, keras.layers.Dense(1)]), StopWhen(stop.absolute_f(1e-2))
    model.compile(GD(0.4))
    model.fit(np.random.default_rng(0).normal(5, 1, (32, 1)), epochs=20, callbacks=[done], verbose=0)
    assert done.status == "stalled" and "one output" in done.message


def test_an_earlier_fall_does_not_vouch_for_a_ruined_model(monkeypatch):
    model, done = parabola(GD(0.25)), StopWhen(stop.absolute_f(1e-3))
    fit_ones(model, done, epochs=20)
    model.set_weights([np.array([9.0])])
    model.compile(GD(1e-9), "mse")
    monkeypatch.setattr(progress.Progress, "skill", lambda self: 0.1)
    fit_ones(model, done, epochs=20)
    assert done.status == "stalled"


def test_the_entropy_of_soft_targets_hides_no_skill():
    x = np.random.default_rng(0).normal(size=(32, 1))
    model, done = keras.Sequential([keras.layers.Dense(1, "sigmoid", kernel_initializer="zeros")]), StopWhen()
    model.compile(GD(1.0), "binary_crossentropy")
    model.fit(x, 1 / (1 + np.exp(-0.2 * x)), epochs=60, callbacks=[done], verbose=0)
    assert done.status == "converged"
