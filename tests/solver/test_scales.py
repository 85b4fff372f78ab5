"""Problems that are far from 0, very near it, or large."""

import numpy as np
import pytest
import scipy.optimize
import tensorflow as tf

from keras_gd import GD, calculus, minimize, minimize_many, stop
from keras_gd.problem import Problem


def test_an_early_stop_far_from_zero_is_no_success():
    result = minimize(lambda x: (x - 1e6 - 3) ** 2, 1e6, GD(0.01), stop=stop.relative_w(1e-6))
    assert (result.nit, result.status) == (1, "stalled")


@pytest.mark.parametrize("optimizer", [None, GD(0.1)])
def test_a_restart_from_the_answer_is_a_success(optimizer):
    def f(x):
        return (x - 1e3) ** 2

    assert minimize(f, minimize(f, 0.0, optimizer).x, optimizer).success


@pytest.mark.parametrize("x", [1e-9, -1e-7, 1e-5])
@pytest.mark.parametrize(("method", "tolerance"), [("forward", 1e-6), ("central", 1e-8)])
def test_differences_where_f_passes_through_zero(x, method, tolerance):
    assert calculus.gradient(lambda x: np.exp(x) - 1, x, method) == pytest.approx(np.exp(x), rel=tolerance)


def test_a_function_that_captures_a_variable_is_recognized_again():
    centre = tf.Variable(1.0, dtype="float64")
    f = tf.function(lambda x: (x - centre) ** 2)
    graphs = [Problem(f, 0.0).traced.graph for _ in range(3)]
    assert graphs[1] is graphs[2]
    centre.assign(5)
    assert minimize(f, 0.0).x == pytest.approx(5)
    assert minimize(f, np.zeros(1)).x == pytest.approx([5])


def test_a_large_run_compiles_f_alone():
    centre = np.linspace(1, 2, 200_000)
    result = minimize(lambda x: tf.reduce_sum(centre * (x - centre) ** 2 + (x - centre) ** 4), 0 * centre)
    assert result.success
    assert "compiles f alone" in result.ran
    np.testing.assert_allclose(result.x, centre, atol=1e-7)


@pytest.mark.parametrize("start", [[0, 0], [1, 1], [-7, 30]])
@pytest.mark.parametrize(("method", "offset"), [("forward", 1e6), ("forward", 1e10), ("central", -1e12)])
def test_differences_beside_a_large_constant(start, method, offset):
    result = minimize(lambda x: offset + np.sum((x - 2) ** 2), start, gradient=method)
    assert result.success
    np.testing.assert_allclose(result.x, 2, atol=0.03)


@pytest.mark.parametrize("gradient", ["forward", "central"])
@pytest.mark.parametrize(("units", "start"), [((1e-24, 1), 0), ((1e-34, 1e-19), 1), ((1e14, 1), 1)])
def test_differences_fit_a_line_in_si_units(units, start, gradient):
    t = np.linspace(1, 5, 12)
    y = 2 * t + 0.5 + np.random.default_rng(0).normal(0, 0.05, 12)
    result = minimize(lambda p: np.sum((np.polyval(p / units, t) - y) ** 2), [start] * 2, gradient=gradient)
    assert result.success and result.x / units == pytest.approx(np.polyfit(t, y, 1), rel=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_an_overflow_far_beyond_a_tiny_number_is_no_edge(seed):
    t = np.linspace(0, 3e17, 25)
    y = 0.03 * np.exp(-0.8e-17 * t) + np.random.default_rng(seed).normal(0, 1e-4, 25)
    result = minimize(
        lambda p: np.sum((1e-9 * p[0] * np.exp(-p[1] * t) - y) ** 2), [2e7, 1e-17], gradient="central"
    )
    assert result.success and result.x / [1e7, 1e-17] == pytest.approx([3, 0.8], rel=0.01)


@pytest.mark.parametrize(("offset", "status"), [(0, "converged"), (1.7e9, "stalled")])
def test_a_float32_constant_must_not_round_a_date_away(offset, status):
    times = offset + np.random.default_rng(0).normal(500, 60, 200)

    def f(p):
        return tf.reduce_sum(
            tf.math.log(2 * np.pi) / 2 + tf.math.log(p[1]) + ((times - p[0]) / p[1]) ** 2 / 2
        )

    result = minimize(f, [times[0], 30])
    assert result.status == status and ("too few digits" in result.message) == bool(offset)


@pytest.mark.parametrize(("constant", "status"), [(tf.math.log, "stalled"), (np.log, "converged")])
def test_a_float32_constant_that_costs_standard_errors_is_named(constant, status):
    latitudes = np.random.default_rng(0).normal(48.85837, 5e-5, 10_000)

    def f(p):
        return tf.reduce_sum(
            constant(2 * np.pi) / 2 + tf.math.log(p[1]) + ((latitudes - p[0]) / p[1]) ** 2 / 2
        )

    result = minimize(f, [49, 1], bounds=(0, None))
    assert result.status == status and ("float32" in str(result.checks)) == (status == "stalled")
    assert (abs(float(result.x[0]) - latitudes.mean()) < 1e-8) == result.success


@pytest.mark.parametrize(("start", "status"), [([1, 1], "stalled"), ([100, 0.01], "converged")])
def test_a_fit_that_runs_off_to_a_limit_is_no_success(start, status):
    doses = np.geomspace(1e-3, 0.1, 20)
    rates = 120 * doses / (0.02 + doses) + np.random.default_rng(0).normal(0, 2, 20)

    def f(p):
        return tf.reduce_sum((p[0] * doses / (p[1] + doses) - rates) ** 2)

    result = minimize(f, start)
    assert minimize_many(f, [start, [90, 0.03]]).results[0].status == status
    assert result.status == status and ("run off" in result.message) == (abs(result.x[0]) > 1e6)


@pytest.mark.parametrize(
    "f",
    [lambda x: (x / 1e9 - 1) ** 2, lambda x: 1e9 / x + x / 1e9 + 1e5, lambda x: tf.maximum(1e9 - x, 0) ** 2],
)
def test_a_minimum_far_from_the_start_has_not_run_off(f):
    result = minimize(f, 1)
    assert result.success and result.x > 0.999e9


def test_differences_go_on_once_their_steps_suit_the_end():
    t = np.linspace(0, 3600, 60)
    y = 60 * np.exp(-t / 1000) + 20 + np.random.default_rng(0).normal(0, 0.5, 60)

    def residuals(p):
        return p[0] * np.exp(-p[1] * t) + p[2] - y

    result = minimize(lambda p: np.sum(residuals(p) ** 2), [1, 1, 1], gradient="central")
    expected = scipy.optimize.least_squares(residuals, [60, 1e-3, 20], method="lm", ftol=1e-14).x
    np.testing.assert_allclose(result.x, expected, rtol=1e-6)
