"""Work is reused across calls that differ only in their data, and never where the answer would change."""

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies
from numpy.testing import assert_allclose

from keras_gd import GD, Momentum, minimize, minimize_many, stop
from keras_gd.problem import Problem

NUMBERS = strategies.sampled_from([-2.0, 0.0, 0.5, 1.0, 2.0, 3.0]) | strategies.floats(-9, 9)


@hypothesis.given(
    NUMBERS, NUMBERS, strategies.lists(NUMBERS, min_size=3, max_size=3), strategies.integers(1, 4)
)
def test_each_call_sees_its_own_constants(scale, shift, data, power):
    data, x = np.array(data), np.array([0.3, 1.7, -1.1])
    small = tf.constant(shift, tf.float64)
    value, gradient = Problem(lambda x: scale * tf.reduce_sum(data * x**power) + small * x[0], x).evaluate(x)
    assert value == pytest.approx(scale * data @ x**power + shift * x[0], abs=1e-9)
    assert_allclose(gradient, scale * data * power * x ** (power - 1) + [shift, 0, 0], atol=1e-9)


def test_one_graph_serves_other_data():
    def graph(seed):
        rng = np.random.default_rng(seed)
        t, ids, weight, small = (
            rng.random(300),
            rng.integers(2, size=300),
            rng.random(),
            tf.constant(rng.random(2)),
        )
        problem = Problem(lambda x: tf.reduce_sum((tf.gather(x * small, ids) - t) ** 2) * weight, [1, 1])
        assert problem.evaluate(np.ones(2))[0] == pytest.approx(
            np.sum((small.numpy()[ids] - t) ** 2) * weight
        )
        return problem.traced.graph

    assert graph(0) is graph(1)


def test_a_compiled_run_and_many_starts_follow_their_data():
    def f(x, data):
        return tf.reduce_mean((x - data) ** 2)

    for data in np.random.default_rng(0).normal(size=(2, 50)):
        result = minimize(f, 0, GD(0.1), args=(data,), stop=stop.max_iterations(1000))
        assert "compiled" in result.ran and result.x == pytest.approx(data.mean())
        assert minimize_many(f, [0, 1], args=(data,)).best.x == pytest.approx(data.mean())


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_equal_values_with_another_custom_gradient(wrap):
    def slope(factor):
        f = wrap(tf.custom_gradient(lambda x: (x * x, lambda upstream: upstream * factor)))
        return Problem(lambda x: f(x) + x, 1).evaluate(np.ones(1))[1]

    assert [slope(7.0), slope(9.0)] == [8, 10]


def test_equal_operations_with_another_result():
    answers = [minimize(lambda x, k=k: [(x - 1) ** 2, (x - 2) ** 2][k], 0).x for k in (0, 1)]
    assert_allclose(answers, [1, 2])


def test_equal_operations_along_another_axis():
    def slopes(axis):
        return Problem(lambda x: tf.reduce_sum(x, axis)[0], np.ones((2, 2))).evaluate(np.ones(4))[1].tolist()

    assert [slopes(tf.constant(0)), slopes(tf.constant(1))] == [[1, 0, 1, 0], [1, 1, 0, 0]]


def test_one_tf_function_with_other_variables():
    a, b = tf.Variable(0.0), tf.Variable(0.0)
    f = tf.function(lambda: (a - 1) ** 2 + (b - 2) ** 2)
    minimize(f, a)
    assert_allclose([a, b], [1, 0], atol=1e-5)
    minimize(f, b)
    assert_allclose([a, b], [1, 2], atol=1e-5)


def test_new_optimizers_bring_no_new_names():
    """TensorFlow would keep a kernel for each."""
    assert Momentum().variables[0].value.name == Momentum().variables[0].value.name


def test_data_that_decides_a_shape():
    def f(x, data):
        return tf.reduce_mean(tf.boolean_mask((x - data) ** 2, tf.greater(data, 0)))

    for data in np.random.default_rng(0).normal(size=(3, 50)):
        result = minimize(f, 0, GD(0.1), args=(data,), stop=stop.max_iterations(1000))
        assert (result.x, result.fun) == pytest.approx((data[data > 0].mean(), data[data > 0].var()))
