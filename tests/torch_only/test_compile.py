"""`jit_compile=True`. PyTorch's own compiler is slow, so most of these run its graphs as they are."""

import shutil
import signal

import keras
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from keras_gd import GD, AdaptiveGD, AutoGD, Momentum
from keras_gd.callbacks import GradientNorms, Schedule, StopWhen
from keras_gd.schedules import NamedSchedule
from tests.models import fit_ones, iterations, regression


@pytest.fixture(autouse=True)
def without_earlier_graphs():
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("make", "callbacks", "count"),
    [
        (lambda: Momentum(0.1, weight_decay=0.1, global_clipnorm=1, use_ema=True), list, 1),
        (lambda: GD(NamedSchedule("cosine", 0.1, 9), clipnorm=1), list, 1),
        pytest.param(AutoGD, list, 1, marks=pytest.mark.slow),
        (AdaptiveGD, lambda: [StopWhen(), Schedule("cosine"), GradientNorms(every=3)], 2),
    ],
)
def test_a_step_is_one_graph_and_equals_the_eager_one(make, callbacks, count):
    graphs, weights = [], []
    for jit_compile in False, True:
        model, x, y = regression(make(), jit_compile=jit_compile)
        with torch.compiler.set_stance(force_backend=lambda graph, _: graphs.append(graph) or graph):
            model.fit(x, y, batch_size=16, epochs=2, shuffle=False, verbose=0, callbacks=callbacks())
        weights.append(np.concatenate([w.ravel() for w in model.get_weights()]))
    assert len(graphs) == count  # With `GradientNorms`, one that measures and one that does not.
    assert_allclose(*weights, atol=1e-6)


@pytest.mark.skipif(not shutil.which("g++"), reason="PyTorch's compiler needs one for C++")
@pytest.mark.parametrize("dtype", ["float16", pytest.param("bfloat16", marks=pytest.mark.slow)])
def test_moves_too_small_for_half_precision_add_up(dtype):
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones", dtype=dtype)
    model = keras.Sequential([keras.Input((1,)), layer])
    model.compile(GD(2**-13), "mae", jit_compile=True)
    fit_ones(model, batches=2**7)
    assert layer.kernel.value.item() == 1 - 2**-6


class Interrupting(torch.fx.Interpreter):
    def call_method(self, target, *arguments):
        result = super().call_method(target, *arguments)
        if target == "copy_" and arguments[0][0].ndim:
            signal.raise_signal(signal.SIGINT)
        return result


@pytest.mark.parametrize(
    "batches", [1, pytest.param(2, marks=pytest.mark.slow)], ids=["one graph", "several"]
)
def test_ctrl_c_waits_for_the_end_of_an_update(batches):
    model, x, y = regression(GD(0.1, gradient_accumulation_steps=batches), jit_compile=True)
    before = model.get_weights()
    with torch.compiler.set_stance(force_backend=lambda graph, _: lambda *x: Interrupting(graph).run(*x)):
        for _ in range(batches):
            with pytest.raises(KeyboardInterrupt):
                model.train_on_batch(x, y)
    assert iterations(model) == 1
    assert all((old != new).all() for old, new in zip(before, model.get_weights(), strict=True))
