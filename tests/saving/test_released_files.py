"""Files that earlier releases saved must open whole. Add new ones to `files/`; never replace one.

Each holds a model whose weight started at 1 and was updated on w², twice unless its name says otherwise, and
the optimizer that did so.
"""

import pickle
from pathlib import Path

import keras
import pytest
from numpy.testing import assert_allclose

import keras_gd
from tests import reference

FILES = Path(__file__).parent / "files"
RATES = {"GD": 0.1, "Momentum": 0.1, "AdaptiveGD": 0.1, "AutoGD": 100}


def new_model(name):
    model = keras.Sequential(
        [keras.Input((1,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")]
    )
    model.compile(getattr(keras_gd, name)(RATES[name]), "mse")
    return model


def update(model):
    model.train_on_batch(keras.ops.ones((1, 1)), keras.ops.zeros((1, 1)))


def open_file(name, suffix):
    path, model = FILES / f"{name}.{suffix}", new_model(name)
    if suffix.endswith("keras"):
        return keras.saving.load_model(path)
    if suffix == "model.pickle":
        return pickle.loads(path.read_bytes())
    if suffix == "optimizer.pickle":
        model.set_weights(open_file(name, "keras").get_weights())
        model.compile(pickle.loads(path.read_bytes()), "mse")
    elif suffix == "weights.h5":
        model.load_weights(path)
    elif keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        tf.train.Checkpoint(model=model, optimizer=model.optimizer).read(str(path)).expect_partial()
    else:
        pytest.skip("TensorFlow's format")
    return model


@pytest.mark.parametrize("name", RATES)
@pytest.mark.parametrize("suffix", ["keras", "weights.h5", "model.pickle", "optimizer.pickle", "checkpoint"])
def test_the_third_update_is_right(name, suffix):
    model, expected = open_file(name, suffix), getattr(reference, name)(1.0, RATES[name])
    update(model)
    for _ in range(3):
        expected.apply(2 * expected.w)
    assert_allclose(model.get_weights()[0].item(), expected.w, rtol=1e-4)


def test_auto_gd_finds_the_start_in_its_fourth_slot():
    model, expected = open_file("AutoGD", "five_updates.keras"), reference.AutoGD(1.0, RATES["AutoGD"])
    for _ in range(2):  # The first finds the rate that the second moves by.
        update(model)
    for _ in range(7):
        expected.apply(2 * expected.w)
    assert_allclose(model.get_weights()[0].item(), expected.w, rtol=1e-3)
