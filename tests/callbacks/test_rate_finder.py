import contextlib
import functools

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from keras_gd import GD, AdaptiveGD, find_learning_rate
from keras_gd.callbacks import rate_finder
from keras_gd.callbacks.rate_finder import RateCurve
from tests.models import parabola, regression
from tests.replicas import two_replicas

X = np.random.default_rng(0).normal(size=(640, 3)).astype("float32")


def trained_model():
    layers = [
        keras.layers.Dense(4),
        keras.layers.BatchNormalization(),
        keras.layers.Dropout(0.1),
        keras.layers.Dense(1),
    ]
    model = keras.Sequential(layers)
    model.compile(AdaptiveGD(0.003), "mse")
    model.fit(X, X[:, 0], verbose=0)
    return model


def state(model):
    return [variable.numpy().copy() for variable in model.variables + model.optimizer.variables]


def test_the_sweep_and_its_suggestion_on_a_parabola():
    curve = find_learning_rate(
        parabola(GD()), np.ones((50, 1)), np.zeros((50, 1)), batch_size=1, lowest=1e-4, updates=101
    )
    rates = np.geomspace(1e-4, 10, 101)
    assert_allclose(curve.rates, rates[: len(curve.rates)], rtol=1e-6)
    assert_allclose(curve.losses[1:60], np.cumprod((1 - 2 * rates[:59]) ** 2), rtol=1e-4)
    assert 0.01 < curve.suggestion < 1  # GD is stable below 1.
    assert curve.plot().get_xscale() == "log"


@pytest.mark.checkered
@pytest.mark.parametrize("error", [None, KeyboardInterrupt])
def test_leaves_the_model_as_it_was(monkeypatch, error):
    model = trained_model()
    before, history, hear = state(model), model.history, rate_finder._Sweep.hear

    def hear_then_fail(self, row):
        hear(self, row)
        if error and len(self.rates) == 100:
            raise error

    monkeypatch.setattr(rate_finder._Sweep, "hear", hear_then_fail)
    if error:
        with pytest.raises(error):
            find_learning_rate(model, X, X[:, 0])
    else:
        assert 1e-4 < find_learning_rate(model, X, X[:, 0]).suggestion < 0.3
    for old, new in zip(before, state(model), strict=True):
        assert_array_equal(old, new)
    assert model.history is history


@pytest.mark.slow("jax")
def test_an_unbuilt_model_trains_at_the_suggestion():
    model = keras.Sequential([keras.layers.Dense(16, "relu"), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(1.0, 9)), "mse")
    model.compile(GD(find_learning_rate(model, X, 5 * X[:, 0]).suggestion), "mse")
    losses = model.fit(X, 5 * X[:, 0], epochs=5, verbose=0).history["loss"]
    assert losses[0] > 3
    assert losses[-1] < 1


def test_bad_input():
    with pytest.raises(ValueError, match="compiled"):
        find_learning_rate(keras.Sequential([keras.layers.Dense(1)]), X, X)
    with pytest.raises(ValueError, match="highest=1e-09"):
        find_learning_rate(parabola(GD()), X[:, :1], X[:, :1], highest=1e-9)
    with pytest.raises(ValueError, match="did not fall"):
        _ = find_learning_rate(parabola(GD()), X[:, :1], X[:, :1], updates=20).suggestion


def test_noise_is_seldom_taken_for_a_fall_and_hides_no_clear_one():
    rates, suggestions = np.geomspace(1e-7, 10, 150), []
    dip = 1 - 0.6 * np.exp(-(np.log(rates / 0.1) ** 2) / 8)
    for noise in np.random.default_rng(0).normal(1, 0.2, size=(100, 150)):
        assert 1e-3 < RateCurve(rates, noise * dip).suggestion < 0.1
        with contextlib.suppress(ValueError):
            suggestions.append(RateCurve(rates, noise).suggestion)
    assert len(suggestions) < 20


def test_an_early_outlier_is_no_fall():
    rates, flat = np.geomspace(1e-7, 10, 150), np.random.default_rng(0).uniform(0.99, 1.01, 150)
    falling = flat * (1 - 0.9 * np.exp(-(np.log10(rates / 0.1) ** 2)))
    for place in range(18):
        spike = 1e4 * (np.arange(150) == place)
        assert RateCurve(rates, falling + spike).suggestion == pytest.approx(0.01, rel=0.3)
        with pytest.raises(ValueError, match="did not fall"):
            _ = RateCurve(rates, flat + spike).suggestion


def test_an_easy_first_batch_is_no_fall():
    with pytest.raises(ValueError, match="did not fall"):
        _ = RateCurve(np.geomspace(1e-7, 10, 150), np.r_[0.5, np.ones(149)]).suggestion


def test_a_sweep_that_ends_in_nan_says_so():
    with pytest.raises(ValueError, match="check the data for NaN"):
        _ = RateCurve(np.geomspace(1e-7, 1e-6, 12), np.r_[np.ones(11), np.nan]).suggestion


@pytest.mark.slow("tensorflow")
def test_a_model_on_two_replicas_is_swept_as_on_one():
    one, x, y = regression(GD())
    with two_replicas():
        two = regression(GD())[0]
        curve = functools.partial(find_learning_rate, x=x, y=y, updates=30, batch_size=4, shuffle=False)
        inside = curve(two)
    outside = curve(two) if keras.backend.backend() == "tensorflow" else inside
    assert_allclose(outside.losses[:20], curve(one).losses[:20], rtol=1e-4)


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="Only PyTorch's modules have buffers")
def test_buffers_that_are_replaced_or_expanded_are_restored():
    import torch

    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))
            self.register_buffer("ones", torch.ones(1).expand(3))

        def forward(self, x):
            self.calls = self.calls + 1
            return x * self.ones

    counter, (_, x, y) = Counter(), regression(GD())
    wrapped = keras.layers.TorchModuleWrapper(counter, output_shape=(None, 3))
    model = keras.Sequential([keras.Input((3,)), wrapped, keras.layers.Dense(1)])
    model.compile(GD(), "mse")
    model.fit(x, y, verbose=0)
    before = float(counter.calls)
    find_learning_rate(model, x, y, updates=20)
    assert float(counter.calls) == before


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="A stateless step has only `model.optimizer`.")
def test_a_step_that_has_its_own_name_for_the_optimizer():
    model, x, y = regression(GD())
    expected = find_learning_rate(model, x, y, updates=30, shuffle=False).losses
    model.own = model.optimizer

    def train_step(batch):
        assert model.own is model.optimizer
        return keras.Model.train_step(model, batch)

    model.train_step = train_step
    np.testing.assert_allclose(
        find_learning_rate(model, x, y, updates=30, shuffle=False).losses, expected, rtol=1e-4
    )


@pytest.mark.parametrize(("leaps", "best"), [([0.3, 1, 20], 40), ([20], 100), ([], 100)])
def test_a_fall_after_a_collapse_is_not_chosen(leaps, best):
    """Large targets give a brief dip, which ends in dead units. Easy batches or an outlier are none."""
    rates, paces = np.geomspace(1e-7, 10, 120), np.full(120, 1e-3)
    losses = np.interp(range(120), [0, 80, 100, 119], [1, 1, 0.1, 1]) + 0.02 * np.cos(2 * np.arange(120))
    losses[40:43], paces[40 : 40 + len(leaps)] = 0.1, leaps
    assert RateCurve(rates, losses, paces).suggestion == pytest.approx(rates[best] / 10, rel=0.3)


def test_a_sweep_measures_how_far_the_weights_move():
    curve = find_learning_rate(parabola(GD()), np.full((1, 1), 20), np.zeros((1, 1)), lowest=1e-5, updates=40)
    assert_allclose(curve.paces[1:10], 800 * curve.rates[1:10], rtol=1e-3)
