"""A run that is saved and resumed equals the unbroken run."""

import pickle
import subprocess
import sys

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from keras_gd import GD, AdaptiveGD, AutoGD, Momentum, NamedSchedule, stop
from keras_gd.callbacks import GradientNorms, ReduceWhen, Rollback, Schedule, StopWhen
from tests.models import regression

OPTIMIZERS = {
    "gd": lambda: GD(NamedSchedule("cosine", 0.1, 20)),
    "momentum": lambda: Momentum(0.1, nesterov=True, lazy=True, gradient_accumulation_steps=3),
    "adaptive": lambda: AdaptiveGD(0.01, weight_decay=0.1, clipnorm=1),
    "auto": AutoGD,
    "scaled": lambda: keras.optimizers.LossScaleOptimizer(AdaptiveGD(0.01, rho=None), dynamic_growth_steps=2),
}


def through_keras_file(model, make, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def through_weights_file(model, make, folder):
    model.save_weights(folder / "model.weights.h5")
    new = regression(make())[0]
    new.load_weights(folder / "model.weights.h5")  # Its optimizer is not built yet.
    return new


def through_pickle(model, make, folder):
    return pickle.loads(pickle.dumps(model))


def through_checkpoint(model, make, folder):
    tf = (
        pytest.importorskip("tensorflow")
        if keras.backend.backend() == "tensorflow"
        else pytest.skip("TensorFlow's")
    )
    path = tf.train.Checkpoint(model=model, optimizer=model.optimizer).save(folder / "checkpoint")
    new = regression(make())[0]
    tf.train.Checkpoint(model=new, optimizer=new.optimizer).restore(path).expect_partial()
    return new


def train(model, x, y, *callbacks, **options):
    model.fit(x[:40], y[:40], batch_size=8, shuffle=False, verbose=0, callbacks=list(callbacks), **options)


@pytest.mark.checkered
@pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer 'loss_scale")
@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
@pytest.mark.parametrize(
    "through", [through_keras_file, through_weights_file, through_pickle, through_checkpoint]
)
def test_five_updates_then_five_more(make, through, tmp_path):
    model, x, y = regression(make())
    train(model, x, y)
    resumed = through(model, make, tmp_path)
    train(model, x, y)
    train(resumed, x, y)
    for unbroken, ours in zip(model.get_weights(), resumed.get_weights(), strict=True):
        assert_array_equal(unbroken, ours)


def callbacks():
    return [
        Schedule("cosine", warmup=2),
        ReduceWhen(stop.max_iterations(5)),
        GradientNorms(every=5),
        Rollback(),
        StopWhen(),
    ]


@pytest.mark.slow("tensorflow", "torch")
def test_in_a_new_process_in_the_middle_of_a_schedule(tmp_path):
    model, x, y = regression(Momentum(0.1))
    train(model, x, y, *callbacks(), keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras"), epochs=4)
    program = """
import sys, keras
from tests.saving.test_resume import *
model, (_, x, y) = keras.saving.load_model(sys.argv[1] + "/2.keras"), regression(GD())
train(model, x, y, *callbacks(), epochs=4, initial_epoch=2)
np.savez(sys.argv[1] + "/weights.npz", *model.get_weights())
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    for unbroken, ours in zip(model.get_weights(), np.load(tmp_path / "weights.npz").values(), strict=True):
        assert_array_equal(unbroken, ours)


@settings(max_examples=10)
@given(
    name=st.sampled_from(["gd", "momentum", "adaptive", "auto"]),
    dtype=st.sampled_from(["float32", "float16"]),
    gradients=st.lists(st.floats(-4, 4, width=16), min_size=2, max_size=6),
    cut=st.integers(0, 5),
)
def test_a_pickled_optimizer_keeps_its_state(name, dtype, gradients, cut):
    results = []
    for is_broken in False, True:
        w, optimizer = keras.Variable([1.0, 2.0], dtype=dtype), OPTIMIZERS[name]()
        for number, g in enumerate(gradients):
            if is_broken and number == cut:
                optimizer = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(optimizer))))
            optimizer.apply([[g, 1.0]], [w])
        results.append(w.numpy())
    assert_array_equal(*results)


def test_state_for_other_variables_is_not_used():
    momentum = Momentum(1, beta=0.5)
    momentum.apply([[1.0, 1.0]], [keras.Variable([0.0, 0.0])])
    copy, w = pickle.loads(pickle.dumps(momentum)), keras.Variable(0.0)
    with pytest.warns(UserWarning, match="for other variables"):
        copy.apply([1.0], [w])
    assert (w.numpy(), copy.iterations.numpy()) == (-0.5, 1)


@pytest.mark.parametrize(("rate", "expected"), [(None, 0.125), (0.5, 0.5), (0.25, 0.25)])
def test_a_rate_set_after_loading_outlasts_state_for_other_variables(rate, expected, tmp_path):
    model, x, y = regression(Momentum(0.25))
    train(model, x, y)
    model.save_weights(tmp_path / "model.weights.h5")
    model.layers[0].trainable = False
    model.compile(Momentum(0.125), "mse")
    model.load_weights(tmp_path / "model.weights.h5")
    if rate:
        model.optimizer.learning_rate = rate
    with pytest.warns(UserWarning, match="for other variables"):
        train(model, x, y)
    assert (model.optimizer.learning_rate.numpy(), model.optimizer.iterations.numpy()) == (expected, 5)


@pytest.mark.parametrize("kind", [keras.optimizers.RMSprop, lambda: AdaptiveGD(beta=0)])
def test_another_optimizers_state_of_the_same_shapes_is_not_used(kind, tmp_path):
    model, x, y = regression(kind())
    train(model, x, y)
    with pytest.warns(UserWarning, match="so 'momentum' does not use it"):
        loaded = through_weights_file(model, Momentum, tmp_path)
    model.compile(Momentum(), "mse")
    train(model, x, y)
    train(loaded, x, y)
    assert_array_equal(loaded.get_weights()[0], model.get_weights()[0])


def test_a_loaded_schedule_that_is_over_is_pointed_out(tmp_path):
    def make():
        return Momentum(keras.optimizers.schedules.CosineDecay(0.1, 5))

    model, x, y = regression(make())
    train(model, x, y)
    with pytest.warns(UserWarning, match="at update 5.*before `compile`"):
        train(through_weights_file(model, make, tmp_path), x, y)


def test_names_stay_excluded_from_weight_decay(tmp_path):
    optimizer = GD(0.5, weight_decay=1)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    loaded = through_keras_file(regression(optimizer)[0], None, tmp_path)
    loaded.set_weights([np.ones(w.shape) for w in loaded.weights])
    loaded.optimizer.apply([np.zeros(w.shape) for w in loaded.weights], loaded.weights)
    assert [w.mean() for w in loaded.get_weights()] == [0.5, 1, 0.5, 1]
    assert GD(**loaded.optimizer.get_config()).get_config() == optimizer.get_config()


def test_a_saved_rate_far_above_the_given_one_is_named(tmp_path):
    model, x, y = regression(Momentum(0.1))
    model.fit(x, y, verbose=0)
    with pytest.warns(UserWarning, match=r"saved rate of 0.1, not at 1e-05"):
        through_weights_file(model, lambda: Momentum(1e-5), tmp_path)


def test_a_second_file_replaces_the_state_that_waits(tmp_path):
    first, x, y = regression(Momentum(0.05))
    first.fit(x, y, verbose=0)
    model = through_weights_file(first, lambda: Momentum(0.1), tmp_path)
    second = regression(keras.optimizers.Adam())[0]
    second.fit(x, y, verbose=0)
    second.save_weights(tmp_path / "adam.weights.h5")
    with pytest.warns(UserWarning, match="does not use it"):
        model.load_weights(tmp_path / "adam.weights.h5")
    model.optimizer.build(model.trainable_variables)
    count, rate, *velocities = (variable.numpy() for variable in model.optimizer.variables)
    assert (count, rate) == (0, pytest.approx(0.1))
    assert not any(velocity.any() for velocity in velocities)
