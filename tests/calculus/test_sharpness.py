import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_gd import GD, AdaptiveGD, Momentum, calculus, minimize, stop
from keras_gd.calculus import curvature
from keras_gd.problem import Problem


@settings(max_examples=12)
@given(
    n=st.integers(1, 60), seed=st.integers(0, 99), shift=st.sampled_from([0, -30]), power=st.integers(-9, 9)
)
def test_sharpness_is_the_most_positive_eigenvalue(n, seed, shift, power):
    root = np.random.default_rng(seed).normal(size=(n, n))
    matrix = (root + root.T + shift * np.eye(n)) * 10.0**power
    found = calculus.sharpness(lambda x: tf.reduce_sum(x * tf.linalg.matvec(matrix, x)) / 2, np.ones(n))
    assert found == pytest.approx(np.linalg.eigvalsh(matrix)[-1], abs=1e-10 * 10.0**power)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_one_sharp_direction_among_a_million(dtype):
    curvatures = np.ones(10**6, dtype)
    curvatures[123] = 1.01
    w = tf.Variable(np.ones(10**6, dtype))
    assert calculus.sharpness(lambda: tf.reduce_sum(curvatures * w * w) / 2, w) == pytest.approx(
        1.01, rel=1e-5
    )


def test_crowded_eigenvalues_and_none():
    curvatures = np.linspace(0, 1, 5000)
    found = calculus.sharpness(lambda x: tf.reduce_sum(curvatures * x * x) / 2, np.ones(5000))
    assert found == pytest.approx(1, rel=1e-4)
    assert calculus.sharpness(tf.reduce_sum, np.ones(50)) == 0


@pytest.mark.parametrize("n", [3, 40])
@pytest.mark.parametrize("method", ["forward", "central", np.sinh])
def test_an_f_in_numpy(method, n):
    found = calculus.sharpness(lambda x: np.cosh(x).sum(), np.linspace(0, 2, n), method)
    assert found == pytest.approx(np.cosh(2), rel=1e-3)


def test_no_sharpness_where_f_is_not_smooth():
    with pytest.raises(ValueError, match="Hessian is not finite"):
        calculus.sharpness(lambda x: tf.sqrt(tf.reduce_sum(x * x)), np.zeros(30))
    with pytest.raises(ValueError, match="f is nan"):
        calculus.sharpness(tf.math.log, -1)


@pytest.mark.parametrize("make", [GD, Momentum, lambda rate: Momentum(rate, 0.5, nesterov=True)])
def test_the_stability_limit_parts_falling_from_rising(make):
    limit = curvature.stability_limit(make(1)) / 4

    def end(rate):
        return minimize(
            lambda x: 2 * x**2, 1, make(rate), stop=stop.max_iterations(300), trace=True
        ).trace.fun[-1]

    assert end(0.98 * limit) < 0.01 and end(1.02 * limit) > 100


@pytest.mark.parametrize("method", ["autodiff", "central"])
def test_advice_gives_the_stable_rate(method):
    problem = Problem(lambda x: x[0] ** 2 + 5 * x[1] ** 2, [1, 1], gradient=method)

    def advice(optimizer):
        return curvature.rate_advice(problem, problem.start, optimizer)

    assert "is 10," in advice(GD(1)) and advice(GD(1)).endswith("below 0.2.")
    assert advice(Momentum(9, beta=0.9)).endswith("below 3.8.")
    assert "below 0.2; but" in advice(GD(0.1))
    assert advice(AdaptiveGD()) == ""


def test_advice_stays_inside_the_bounds():
    seen = []
    problem = Problem(lambda x: seen.append(x) or x**2, 1, gradient=lambda x: 2 * x, bounds=(-1, 1))
    assert curvature.rate_advice(problem, problem.start, GD(2)).endswith("below 1.")
    assert max(seen) == 1
