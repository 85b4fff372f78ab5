"""Each rule against its equation, on any backend."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from numpy.testing import assert_allclose

from keras_gd import GD, AdaptiveGD, Momentum
from tests.reference import MAIN_RULES, RULES, optimizer, reference

ON_JAX = keras.backend.backend() == "jax"
DTYPES = ["float32", "complex64"] + ([] if ON_JAX else ["float64", "complex128"])


def test_momentum_on_a_parabola():
    w, momentum, path = keras.Variable(1.0), Momentum(0.1, beta=0.9), []
    for _ in range(3):
        momentum.apply([w.numpy()], [w])
        path.append(w.numpy().copy())
    assert_allclose(path, [0.99, 0.9711, 0.944379], rtol=1e-6)


@pytest.mark.skipif(ON_JAX, reason="JAX has no float64 by default")
def test_a_float64_variable_gets_a_float64_rate():
    w, gd = keras.Variable(1.0, dtype="float64"), GD(0.1)
    gd.apply([1.0], [w])
    assert abs(w.numpy() - 0.9) < 1e-15
    gd.learning_rate = 0.3
    gd.apply([1.0], [w])
    assert abs(w.numpy() - 0.6) < 1e-15


@pytest.mark.parametrize("rule", RULES)
@given(
    shape=array_shapes(min_dims=0, max_dims=2, max_side=3),
    dtype=st.sampled_from(DTYPES),
    rate=st.floats(1e-4, 1),
    decay=st.sampled_from([0, 0, 0.1]),
    seed=st.integers(0, 1000),
)
def test_equals_numpy(rule, shape, dtype, rate, decay, seed):
    rng = np.random.default_rng(seed)

    def draw():
        imaginary = 1j * rng.normal(size=shape) if "complex" in dtype else 0
        return np.asarray(rng.normal(size=shape) + imaginary, dtype)

    start = draw()
    w = keras.Variable(start, dtype=dtype)
    ours, expected = (
        optimizer(rule, rate, weight_decay=decay),
        reference(rule, start, rate, weight_decay=decay),
    )
    for _ in range(4):
        g = draw()
        ours.apply([g.conj() if ON_JAX else g], [w])
        expected.apply(g)
    assert_allclose(w.numpy(), expected.w, atol=1e-13 if dtype in ("float64", "complex128") else 3e-6, rtol=0)


@pytest.mark.parametrize("rule", MAIN_RULES)
@pytest.mark.parametrize(("dtype", "spacing"), [("float16", 2**-11), ("bfloat16", 2**-8)])
def test_moves_too_small_for_half_precision_add_up(rule, dtype, spacing):
    w, ours, expected = (
        keras.Variable([1.0], dtype=dtype),
        optimizer(rule, 2e-4),
        reference(rule, [1.0], 2e-4),
    )
    for _ in range(100):
        ours.apply([[1.0]], [w])
        expected.apply([1.0])
    assert abs(float(w.numpy()[0]) - expected.w[0]) <= spacing / 2 + 1e-5
    assert {variable.dtype for variable in ours.variables[2:]} == {"float32"}


def test_an_overwritten_half_precision_weight_forgets_its_remainder():
    w, gd = keras.Variable([256.0], dtype="bfloat16"), GD(0.25)
    gd.apply([[1.0]], [w])
    w.assign([0.0])
    gd.apply([[0.0]], [w])
    assert float(w.numpy()[0]) == 0


@pytest.mark.parametrize("rule", ["adam", "rmsprop", "adagrad"])
def test_learning_rates(rule):
    w, ours, expected = keras.Variable([0.0, 0.0]), optimizer(rule), reference(rule, [0.0, 0.0])
    for g in [1.0, 30.0], [-2.0, 0.1]:
        ours.apply([g], [w])
        expected.apply(g)
    assert_allclose(keras.ops.convert_to_numpy(ours.learning_rates(w)), expected.rates, rtol=2e-6)


def test_without_epsilon_a_zero_gradient_moves_nothing():
    w = keras.Variable([1.0, 1.0])
    AdaptiveGD(0.5, epsilon=0).apply([[0.0, 1e-10]], [w])
    assert_allclose(w.numpy(), [1.0, 0.5], rtol=1e-6)


def test_momentum_equals_keras_sgd_at_a_tenth_of_the_rate():
    results = []
    for any_optimizer in Momentum(0.1), keras.optimizers.SGD(0.01, momentum=0.9):
        w = keras.Variable([1.0, -2.0], trainable=False)
        for _ in range(5):
            any_optimizer.apply([keras.ops.sin(w)], [w])
        results.append(w.numpy())
    assert_allclose(*results, rtol=1e-6)
