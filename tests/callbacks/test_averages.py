"""Beside Keras's `SwapEMAWeights`, before it or after it."""

import keras
import pytest

from keras_gd import GD, stop
from keras_gd.callbacks import Rollback, Schedule, StopWhen
from tests.models import fit_ones, parabola, weight

in_both_orders = pytest.mark.parametrize("order", [1, -1])


@in_both_orders
def test_a_rule_on_w_measures_the_trained_weights(order):
    model, done = parabola(GD(0.25, use_ema=True, ema_momentum=0.999)), StopWhen(stop.absolute_w(0.05))
    fit_ones(model, *[keras.callbacks.SwapEMAWeights(True), done][::order], epochs=9)
    assert done.stopped_at == 5  # w halves, so the moves are 1/2, 1/4, ..., 1/32.


@in_both_orders
def test_a_rollback_goes_on_from_the_trained_weights(order):
    model, rates = parabola(GD(use_ema=True, ema_momentum=0.9)), [0.25, 0.25, 0.25, 100, 0, 0]
    callbacks = [keras.callbacks.SwapEMAWeights(True), Rollback()][::order]
    losses = fit_ones(model, *callbacks, Schedule(rates.__getitem__, every="epoch"), epochs=6)["loss"]
    assert losses[-1] == pytest.approx(1 / 64, rel=1e-4)


@in_both_orders
@pytest.mark.parametrize("swap_on_epoch", [False, True])
def test_the_best_weights_are_the_averages_that_were_validated(order, swap_on_epoch):
    model = parabola(GD(0.25, use_ema=True, ema_momentum=0.5))
    done = StopWhen(stop.no_improvement(0, steps=2), monitor="val_loss", restore_best_weights=True)
    callbacks = [keras.callbacks.SwapEMAWeights(swap_on_epoch), done][::order]
    data = keras.ops.ones((1, 1)), keras.ops.full((1, 1), 0.25)
    losses = fit_ones(model, *callbacks, epochs=9, validation_data=data)["val_loss"]
    # w is 1/2, 1/4, 1/8, and its average 1/2, 3/8, 1/4.
    assert losses[:3] == pytest.approx([1 / 16, 1 / 64, 0], abs=1e-6) and weight(model) == pytest.approx(0.25)


@pytest.mark.parametrize("name", ["distance", "val_distance"])
@pytest.mark.parametrize("swap_on_epoch", [None, False, True])
def test_the_best_weights_are_those_that_a_callback_measured(name, swap_on_epoch):
    model = parabola(GD(0.25, use_ema=True, ema_momentum=0.5))
    own = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: logs.update({name: abs(weight(model) - 0.125)})
    )
    done = StopWhen(stop.no_improvement(0, steps=2), monitor=name, restore_best_weights=True)
    swappers = [] if swap_on_epoch is None else [keras.callbacks.SwapEMAWeights(swap_on_epoch)]
    distances = fit_ones(model, *swappers, own, done, epochs=9)[name]
    assert abs(weight(model) - 0.125) == pytest.approx(min(distances), abs=1e-6)
