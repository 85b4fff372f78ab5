"""An f that leaves TensorFlow for a part of its result."""

import math

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from keras_gd import calculus

CALLS = [calculus.gradient, calculus.jacobian, calculus.hessian, calculus.sharpness]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x[0] * np.exp(x[1]),
        lambda x: math.exp(x[0]) + x[1] ** 2,
        lambda x: x[0] ** 2 + tf.numpy_function(np.exp, [x[1]], x.dtype),
        tf.function(lambda x: x[0] ** 2 + tf.numpy_function(np.exp, [x[1]], x.dtype), autograph=False),
    ],
    ids=["numpy", "math", "numpy_function", "the same in a tf.function"],
)
def test_it_is_refused(call, dtype, f):
    with pytest.raises(ValueError, match=r'outside TensorFlow.*"central"'):
        call(f, np.array([1, 2], dtype))


def test_curvature_that_a_gradient_of_zero_hides():
    with pytest.raises(ValueError, match="outside TensorFlow"):
        calculus.hessian(lambda x: math.cos(x[0]) + x[1] ** 2, [0, 0])


@pytest.mark.parametrize(
    ("f", "x", "slope", "curvature"),
    [
        (lambda x: x * tf.stop_gradient(x) + x**2, 3, 9, 2),
        (lambda x: x**4 + 0 * float(x), 0, 0, 0),
        (lambda x: tf.nn.relu(x) + 0 * float(x), 0, 0, 0),
        (lambda x: x**2 if x > 1 else 7 + x, 1, 1, 0),
        (lambda x: x**2 + 0 * math.sqrt(1 - x), 1, 2, 2),
        (lambda x: x**2 + np.random.normal(), 1, 2, 2),
    ],
    ids=["stop_gradient", "flat", "kink", "jump", "edge", "noise"],
)
def test_other_gaps_are_no_fault(f, x, slope, curvature):
    assert_allclose([calculus.gradient(f, x), calculus.hessian(f, x).item()], [slope, curvature])


@pytest.mark.parametrize("call", [calculus.hessian, calculus.sharpness])
@pytest.mark.parametrize(
    ("f", "x"),
    [
        (tf.linalg.det, np.eye(2)),
        (lambda x: tf.norm(x - 1) ** 2 + tf.reduce_sum(x * x), [1, 1]),
        (lambda x: tf.norm(x) ** 2, [0, 0]),
    ],
    ids=["determinant", "norm", "only a norm"],
)
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["plain", "tf.function"])
def test_a_point_where_tensorflows_second_derivative_fails(call, f, x, wrap):
    with pytest.raises(ValueError, match=r'a norm.*determinant.*"central"'):
        call(wrap(f), x)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("x", [np.float32([10, 1]), [1000, 1], [1, 1e-5]], ids=str)
def test_a_larger_coordinate_does_not_hide_it(call, x):
    with pytest.raises(ValueError, match="outside TensorFlow"):
        call(lambda x: x[0] ** 2 + np.exp(x[1]), x)


def test_no_derivative_where_f_has_no_value():
    assert np.isnan(calculus.gradient(tf.math.log, -1))
    assert np.isnan(calculus.hessian(tf.math.log, -1)).all()
    assert_allclose(calculus.jacobian(tf.math.log, [-1, 2]), [[np.nan, np.nan], [0, 0.5]])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_coordinate_without_slope_may_be_near_a_kink_or_an_edge(dtype):
    def f(x):
        assert x[1] < 1
        return (x[0] - 1) ** 2 + 100 * max(0, x[2] - 1) ** 2

    x = np.array([3, 0.99999, 0.9999], dtype)
    assert_allclose(calculus.gradient(f, x), [4, 0, 0])
