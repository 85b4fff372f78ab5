import math

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import rosen, rosen_der

from keras_gd.calculus import check_gradient

points = st.lists(st.floats(-3, 3), min_size=2, max_size=5)


@given(x=points, scale=st.sampled_from([1e-12, 1, 1e12]), dtype=st.sampled_from(["float32", "float64"]))
def test_a_right_gradient_passes(x, scale, dtype):
    report = check_gradient(lambda x: scale * rosen(x), lambda x: scale * rosen_der(x), np.array(x, dtype))
    assert report.ok and report, report


@given(seed=st.integers(0, 999), j=st.integers(0, 4), scale=st.sampled_from([1e-12, 1, 1e12]))
def test_a_slip_of_one_in_a_thousand_is_found(seed, j, scale):
    x, factors = np.random.default_rng(seed).normal(size=5), scale * (1 + 1e-3 * np.eye(5)[j])
    report = check_gradient(lambda x: scale * rosen(x), lambda x: factors * rosen_der(x), x)
    assert not report and report.worst == j and f"wrong. Worst coordinate: x[{j}]" in str(report)


@pytest.mark.parametrize(
    ("f", "gradient", "x"),
    [
        (rosen, rosen_der, [1, 1]),
        (lambda x: x**3, lambda x: 3 * x**2, 0),
        (lambda x: np.sin(1000 * x), lambda x: 1000 * np.cos(1000 * x), 5),
        (lambda x: 1e9 + x**2, lambda x: 2 * x, 1),
        (lambda x: abs(x) + x**2, lambda x: np.sign(x) + 2 * x, 1e-7),
        (lambda x: 5 + abs(x - 1), lambda x: np.sign(x - 1), np.float32(1.002)),
        (np.log, lambda x: 1 / x, 1e-9),
        (lambda x: x[0] ** 2, lambda x: [2 * x[0], 0], [1, 1]),
    ],
)
def test_hard_places_raise_no_false_alarm(f, gradient, x):
    assert check_gradient(f, gradient, x).ok
    assert not check_gradient(f, lambda x: 1.1 * np.array(gradient(x)) + 0.1, x).ok


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("seed", range(12))
def test_a_network_with_kinks(seed, dtype):
    rng = np.random.default_rng(seed)
    data, y, w, v = (rng.normal(size=shape).astype(dtype) for shape in [(64, 5), 64, (5, 8), 8])

    def errors(w):
        return np.maximum(data @ w, 0) @ v - y

    def gradient(w):
        return 2 * data.T @ (np.outer(errors(w), v) * (data @ w > 0))

    assert check_gradient(lambda w: errors(w) @ errors(w), gradient, w).ok
    assert not check_gradient(lambda w: errors(w) @ errors(w), lambda w: 1.05 * gradient(w), w).ok


def test_a_small_coordinate_is_not_hidden_by_a_large_one():
    report = check_gradient(lambda x: 1e6 * x[0] ** 2 + x[1] ** 2, lambda x: [2e6 * x[0], x[1]], [1, 1])
    assert (report.ok, report.worst) == (False, 1) and report.expected == pytest.approx(2)


def test_what_cannot_be_seen_is_not_passed():
    report = check_gradient(lambda x: 1e17 + x**2, lambda x: 3 * x, 1)
    assert not report.ok and "cannot be checked" in report.message
    assert not check_gradient(np.square, lambda x: np.nan, 1).ok


def test_variables_are_named_and_kept():
    w = tf.Variable([[1.0, 2.0], [3.0, 4.0]], name="kernel")
    report = check_gradient(lambda: tf.reduce_sum(w**2), lambda: 2 * w * [[1, 1], [-1, 1]], w)
    assert report.coordinate == "kernel[1, 0]" and w.numpy().tolist() == [[1, 2], [3, 4]]


def test_the_gradient_must_be_a_function():
    with pytest.raises(TypeError, match="`gradient` must be a function"):
        check_gradient(np.square, [2.0], 1)


def test_an_f_that_raises_outside_its_domain():
    assert "is wrong" in check_gradient(lambda x: math.log(x[0]), lambda x: 2 / x, [0.5]).message
    with pytest.raises(ValueError, match="positive"):
        check_gradient(lambda x: math.log(x[0]), lambda x: 1 / x, [-1])
