"""The grid: optimizers × modes, with all callbacks, against one run in NumPy."""

import contextlib

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_gd
from keras_gd import stop
from keras_gd.callbacks import GradientNorms, ReduceWhen, Rollback, Schedule, StopWhen
from tests import reference
from tests.replicas import two_replicas

BACKEND = keras.backend.backend()
RATES = {"GD": 0.05, "Momentum": 0.1, "AdaptiveGD": 0.1, "AutoGD": 10.0}
rng = np.random.default_rng(0)
X = rng.normal(size=(16 * 6, 3)).astype("float32")
Y = X @ np.array([[1.0], [-2.0], [0.5]], "float32")
EPOCHS, CLIP, CUT_AFTER, GOAL = 12, 3.0, 10, 2.0


@contextlib.contextmanager
def on_gpu():
    if BACKEND == "torch":
        import torch

        is_there = torch.cuda.is_available()
    else:
        is_there = any("gpu" in name.lower() for name in keras.distribution.list_devices())
    if not is_there:
        pytest.skip("no GPU")
    with keras.device("gpu:0"):
        yield


MODES = {
    "graph": {},
    "eager": {"run_eagerly": True},
    "executions": {"steps_per_execution": 2},
    "accumulation": {"accumulate": 2},
    "float16": {"policy": "mixed_float16"},
    "bfloat16": {"policy": "mixed_bfloat16"},
    "replicas": {"scope": two_replicas},
    "replicas, executions": {"scope": two_replicas, "steps_per_execution": 2},
    "replicas, accumulation": {"scope": two_replicas, "accumulate": 2},
    "replicas, float16": {"scope": two_replicas, "policy": "mixed_float16"},
} | ({"xla": {"jit_compile": True}} if BACKEND == "tensorflow" else {})
GPU_MODES = [
    pytest.param(mode | {"scope": on_gpu}, id=f"gpu, {name}", marks=pytest.mark.gpu)
    for name, mode in (MODES | ({"compiled": {"jit_compile": True}} if BACKEND == "torch" else {})).items()
    if "replicas" not in name
]


def in_numpy(name):
    """The weights and the gradient norms, until three norms in a row are below GOAL."""
    optimizer, norms = getattr(reference, name)(np.zeros((3, 1)), 0), []
    while len(norms) < 3 or max(norms[-3:]) >= GOAL:
        t = len(norms)
        assert t < 6 * EPOCHS
        x, y = (data[t % 6 * 16 :][:16] for data in (X, Y))
        g = 2 * x.T @ (x @ optimizer.w - y) / 16
        norms.append(np.linalg.norm(g))
        optimizer.rate = RATES[name] * (1 - t / (6 * EPOCHS)) * 0.5 ** (t // CUT_AFTER)
        optimizer.apply(g * min(1, CLIP / norms[-1]))
    return optimizer.w, norms


def in_keras(name, scope=contextlib.nullcontext, policy="float32", accumulate=1, **compile_options):
    callbacks = [GradientNorms(every=1), StopWhen(stop.gradient_norm(GOAL, steps=3), every=1), Rollback()]
    callbacks += [Schedule("linear"), ReduceWhen(stop.max_iterations(CUT_AFTER), every=1)]
    with scope():
        layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros", dtype=policy)
        model = keras.Sequential([keras.Input((3,)), layer])
        optimizer = getattr(keras_gd, name)(
            RATES[name], global_clipnorm=CLIP, gradient_accumulation_steps=accumulate
        )
        if policy == "mixed_float16":
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=2.0**10)
        model.compile(optimizer, "mse", **compile_options)
        model.fit(
            X, Y, batch_size=16 // accumulate, epochs=EPOCHS, shuffle=False, verbose=0, callbacks=callbacks
        )
    return model.get_weights()[0], callbacks[0].history["gradient_norm/global"], callbacks[1].stopped_at


@pytest.mark.checkered
@pytest.mark.parametrize("name", RATES)
@pytest.mark.parametrize("mode", [*(pytest.param(mode, id=name) for name, mode in MODES.items()), *GPU_MODES])
def test_weights_norms_and_stopping_point(name, mode):
    (expected_w, expected_norms), (w, norms, stopped_at) = in_numpy(name), in_keras(name, **mode)
    tolerance, updates = 0.05 if "policy" in mode else 1e-3, len(expected_norms)
    assert stopped_at == updates + -updates % mode.get("steps_per_execution", 1)
    assert_allclose(norms[:updates], expected_norms, atol=tolerance)
    if stopped_at == updates:
        assert_allclose(w, expected_w, atol=tolerance)


def test_two_replicas_with_opposite_gradients():
    norms = GradientNorms()
    with two_replicas():
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(), "mse")
        model.fit(np.ones((2, 1)), np.array([1.0, -1.0]), batch_size=2, callbacks=[norms], verbose=0)
    assert norms.history["gradient_norm/global"] == [0]


def test_an_overflow_on_the_second_replica_never_reaches_the_weights():
    with two_replicas():
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(keras.optimizers.LossScaleOptimizer(keras_gd.GD(), initial_scale=2.0**120), "mse")
        model.fit(np.ones((2, 1)), np.array([1.0, 1e6]), batch_size=2, shuffle=False, verbose=0)
    assert not any(weights.any() for weights in model.get_weights())
    assert model.optimizer.dynamic_scale.numpy() == 2.0**119
