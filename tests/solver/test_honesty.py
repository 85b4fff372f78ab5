"""Each status, where other solvers give the wrong one."""

import numpy as np
import pytest
import scipy.optimize
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from keras_gd import GD, AutoGD, LineSearchGD, Momentum, Subgradient, minimize, minimize_many, stop
from tests.solver.problems import START, rosenbrock

METHODS = [None, LineSearchGD(), Subgradient()]


def test_flipping_sign_is_no_success():
    result = minimize(lambda x: x**2, 1, GD(1))
    assert result.status == "stalled" and "smaller `learning_rate`" in result.message


def test_a_tiny_rate_stalls():
    result = minimize(lambda x: (x - 3) ** 2, 0, GD(1e-12), stop=stop.relative_f(1e-8))
    assert result.status == "stalled"
    assert "larger `learning_rate`" in result.message and "relative_f(1e-08)" in result.message


def test_a_great_fall_does_not_hide_a_coordinate_that_has_not_moved():
    result = minimize(
        lambda x: 1e6 * x[0] ** 2 + (x[1] - 3) ** 2, [1000, 0], GD(4e-7), stop=stop.relative_f(1e-5)
    )
    assert result.status == "stalled" and result.fun == pytest.approx(9, rel=1e-3)


def test_a_loose_rule_stalls_the_default_method():
    result = minimize(rosenbrock, START, stop=stop.absolute_f(0.1))
    assert result.status == "stalled" and "tighter `stop`" in result.message


@pytest.mark.parametrize("scale", [1e-12, 1e12, 1e-100, 1e100])
def test_the_scale_of_f_does_not_matter(scale):
    result = minimize(lambda x: scale * (x - 3) ** 2, 0)
    assert result.success and result.x == pytest.approx(3, rel=1e-9)


@given(
    st.lists(st.integers(-8, 8), min_size=2, max_size=4), st.integers(-10, 10), st.sampled_from([0, 1e-3, 5])
)
def test_nor_does_the_scale_of_each_coordinate(powers, power, start):
    units = 10.0 ** np.array(powers)

    def f(x):
        z = x / units - 1
        return 10.0**power * (tf.reduce_sum(z**2) + tf.reduce_sum(z) ** 2)

    result = minimize(f, start * units)
    assert result.success
    assert_allclose(result.x, units, rtol=1e-5)


def test_a_start_where_the_gradients_square_overflows():
    result = minimize(lambda x: tf.exp(x**2), 20)
    assert result.success and abs(result.x) < 1e-6


def test_growth_is_caught_long_before_overflow():
    result = minimize(lambda x: x**2, 1, GD(1.1))
    assert (result.status, result.x, result.fun, result.jac) == ("diverged", 1, 1, 2)
    assert result.nit < 100 and "smaller `learning_rate`" in result.message


def test_variables_hold_the_best_point_after_a_divergence():
    w = tf.Variable([1.0, 1e-3])
    result = minimize(lambda: 0.1 * w[0] ** 2 + w[1] ** 2, w, GD(1.1), trace=True)
    assert result.status == "diverged" and result.fun == result.trace.fun.min() < result.trace.fun[0]
    assert_array_equal(w.numpy(), result.trace.x[result.trace.fun.argmin()])


def test_a_nan_value_with_a_finite_gradient():
    def f(x):
        return x - 10 * tf.math.log(x)

    result = minimize(f, 30, GD(60))
    assert (result.status, result.x) == ("diverged", 30) and "f is nan" in result.message
    for method in METHODS:
        result = minimize(f, 30, method)
        assert result.success and result.x == pytest.approx(10, rel=1e-6)


@pytest.mark.parametrize("optimizer", [*METHODS, GD(0.1)])
def test_a_finite_value_with_a_nan_gradient(optimizer):
    result = minimize(lambda x: tf.sqrt(tf.reduce_sum(x * x)), [0, 0], optimizer)
    assert result.status == "diverged" and "gradient is not finite" in result.message
    assert result.x.tolist() == [0, 0]


def test_a_start_where_f_is_not_finite():
    result = minimize(tf.math.log, -1)
    assert (result.status, result.x, result.nit) == ("diverged", -1, 0) and "`x0`" in result.message


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("offset", [0, 0.1, -0.1])
def test_the_default_rule_ends_gradient_descent(offset, dtype):
    result = minimize(lambda x: x**2 + offset, dtype(1), GD(0.1))
    assert result.success and result.nit <= 500 and abs(result.x) < 1e-3


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "f", [lambda x: x, lambda x: x**3, lambda x: -(x**2), tf.math.log, lambda x: -tf.exp(x)]
)
def test_unbounded_below(f, dtype):
    result = minimize(f, dtype(1.5))
    assert result.status == "diverged" and np.isfinite(result.fun) and np.isfinite(result.x)


@pytest.mark.parametrize("optimizer", [LineSearchGD(), Subgradient(), Momentum(0.1)])
def test_unbounded_below_is_never_a_success(optimizer):
    assert minimize(lambda x: x + 0, 0, optimizer).status in ("diverged", "exhausted")


def saddle(p):
    return p[0] ** 2 - p[1] ** 2 + p[1] ** 4


def test_the_default_method_leaves_a_maximum_and_a_saddle():
    top, ridge = minimize(tf.cos, 0), minimize(saddle, [1, 0])
    assert top.success and top.fun == pytest.approx(-1)
    assert ridge.success and ridge.fun == pytest.approx(-0.25)


@pytest.mark.parametrize("optimizer", [GD(0.1), LineSearchGD()])
def test_other_methods_own_up_to_them(optimizer):
    for result in minimize(tf.cos, 0, optimizer), minimize(saddle, [1, 0], optimizer):
        assert result.status == "stalled" and "saddle" in result.message


def test_a_local_minimum_and_a_flat_valley_are_successes():
    local = minimize(lambda x: (x**2 - 1) ** 2 + 0.3 * x, 2, GD(0.01))
    assert local.success and local.x > 0.9
    assert minimize(lambda x: (x[0] + x[1] - 1) ** 2, [3, 0], GD(0.1)).success


def test_a_start_at_the_minimum_is_a_success():
    result = minimize(rosenbrock, [1, 1])
    assert (result.success, result.nit) == (True, 0)


def test_a_start_where_f_underflows_is_not():
    result = minimize(lambda x: -tf.exp(-((x - 100) ** 2)), 1)
    assert result.status == "stalled" and "flat" in result.message


def test_the_default_method_comes_back_from_the_tail_of_an_exponential():
    t = np.arange(1.0, 9)
    result = minimize(
        lambda b: tf.reduce_sum((b[0] * (1 - tf.exp(-b[1] * t)) - 5 * (1 - np.exp(-t / 3))) ** 2), [1, 90]
    )
    assert_allclose(result.x, [5, 1 / 3], rtol=1e-6)


def test_the_edge_of_the_domain_is_no_success():
    result = minimize(lambda p: 0 * tf.sqrt(1 - p[0] - p[1]) + (p[0] - 3) ** 2 + (p[1] - 1) ** 2, [0, 0])
    assert result.status == "stalled" and "`bounds`" in result.message


@pytest.mark.parametrize("cap", [0, 1, 3])
@pytest.mark.parametrize("optimizer", [*METHODS, Momentum(0.001)])
def test_fun_and_jac_belong_to_x(optimizer, cap):
    result = minimize(rosenbrock, START, optimizer, stop=stop.max_iterations(cap))
    assert (result.status, result.nit) == ("exhausted", cap)
    assert result.fun == pytest.approx(scipy.optimize.rosen(result.x))
    assert_allclose(result.jac, scipy.optimize.rosen_der(result.x))


def test_the_budget_stays_under_another_rule():
    result = minimize(lambda x: x**2, 1, GD(1e-9), stop=stop.gradient_norm(1e-9))
    assert (result.status, result.nit) == ("exhausted", 100_000)


def test_a_rule_that_holds_at_the_last_update_is_not_exhaustion():
    rule = stop.gradient_norm(1e-9) | stop.max_iterations(1)
    assert minimize(lambda x: x**2, 1, GD(0.5), stop=rule).success


@pytest.mark.parametrize("wrong", [lambda x: -2 * (x - 3), lambda x: 2 * (x - [3, 2.5]), np.zeros_like])
def test_a_wrong_gradient_function_is_no_success(wrong):
    result = minimize(lambda x: np.sum((x - 3) ** 2), [1, 1], gradient=wrong)
    assert result.status == "stalled" and "`gradient` does not match" in result.message


def test_nor_is_a_part_of_f_that_autodiff_cannot_see():
    result = minimize(lambda x: (x[0] - 1) ** 2 + np.square(x[1] - 2), [0, 0])
    assert result.status == "stalled" and "NumPy" in result.message


@pytest.mark.parametrize("noise", [lambda: tf.random.normal((), dtype="float64"), np.random.normal])
def test_noise_that_stops_a_line_search_is_no_success(noise):
    result = minimize(lambda x: rosenbrock(x) + noise(), START)
    assert result.status == "stalled" and "from call to call" in result.message


def test_a_printed_result_has_each_measure_beside_its_threshold():
    rule = stop.absolute_w(0.3) | stop.gradient_norm(1e-9)
    text = str(minimize(lambda x: x**2, 1, GD(0.25), stop=rule))
    assert "|change in w| = 0.25 < 0.3" in text and "|gradient| = 0.5 is not < 1e-09" in text
    assert "look ahead: gain in f = 0.0625 > 6.25e-06" in text


@pytest.mark.checkered
@pytest.mark.parametrize("optimizer", [None, Subgradient()])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("f", "x0"),
    [
        (lambda x: tf.math.log(abs(x * x - 2)), 1),
        (lambda x: -1 / x**2, 1),
        (lambda x: tf.math.log(x * x), 1),
        (lambda x: tf.math.log(x[1] ** 2) + (x[0] - 2) ** 2 / x[1] ** 2, [1, 1]),
    ],
    ids=["between two floats", "the gradient overflows", "the argument underflows", "a variance collapses"],
)
def test_a_pole_is_no_success(f, x0, dtype, optimizer):
    result = minimize(f, np.array(x0, dtype), optimizer)
    assert not result.success
    assert "pole" in result.message


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("root", [0, 2])
def test_a_cusp_is_no_pole(root, dtype):
    assert minimize(lambda x: abs(x**3 - root) ** 0.5, np.array(1, dtype)).success


@pytest.mark.parametrize("optimizer", [None, Subgradient()])
def test_a_logarithm_that_underflows_at_a_trial_is_no_pole(optimizer):
    """f is log(2·cosh(s)) − s/2 for s = 1e5·x. The last term is 0, but −∞ from s = 745 on."""

    def f(x):
        return tf.reduce_logsumexp([1e5 * x, -1e5 * x]) - 5e4 * x + (tf.math.log(tf.exp(-1e5 * x)) + 1e5 * x)

    result = minimize(f, 0, optimizer)
    assert result.success
    assert_allclose(1e5 * result.x, np.arctanh(0.5), rtol=1e-3)


@pytest.mark.checkered
@pytest.mark.parametrize("x0", [0.3, 1.7])
@pytest.mark.parametrize(
    ("f", "options"),
    [
        (lambda x: tf.math.log(1 - tf.sigmoid(x)), {}),
        (lambda x: tf.math.log(1 - tf.math.erf(x)), {"optimizer": Subgradient()}),
        (lambda x: np.log(np.exp(-x * x)), {"gradient": "central"}),
    ],
)
def test_a_logarithm_that_falls_until_it_underflows(f, options, x0):
    assert minimize(f, x0, **options).status == "diverged"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_start_at_a_minimum_where_terms_cancel(dtype):
    q = np.array([0.1, 0.2, 0.3, 0.4], dtype)

    def divergence(z):
        return tf.reduce_sum(q * (np.log(q) - z + tf.math.log(tf.reduce_sum(tf.exp(z)))))

    assert minimize(divergence, minimize(divergence, 0 * q).x).success


def test_a_start_among_rounding_errors_is_no_success():
    def f(x):
        return (tf.math.lgamma(tf.exp(x) + 3) - tf.math.lgamma(tf.exp(x))) - 3 * x + 1e-3 * (x - 38) ** 2

    assert not any(minimize(f, x0).success for x0 in np.linspace(37, 39, 7))


@pytest.mark.parametrize("seed", [pytest.param(6, marks=pytest.mark.slow), 8, 10])
def test_a_dip_of_rounding_errors_is_no_success(seed):
    """A negative binomial for counts that vary too little: r runs off, and the log-gammas cancel."""
    k, lgamma, log = np.random.default_rng(seed).binomial(8, 0.5, 40) * 1.0, tf.math.lgamma, tf.math.log

    def f(p):
        m, r = tf.exp(p[0]), tf.exp(p[1])
        return -tf.reduce_sum(
            lgamma(k + r) - lgamma(r) - lgamma(k + 1) + r * log(r / (r + m)) + k * log(m / (r + m))
        )

    result = minimize(f, [0, 0])
    assert not result.success or result.fun > 0  # No probability is above 1.


def test_large_terms_that_cancel_hide_no_other_coordinate():
    result = minimize(lambda p: p[0] ** 2 - 2e9 * p[0] + 1e18 + (p[1] - 1) ** 2, [1e9 + 30, 3])
    assert not result.success or result.x[1] == pytest.approx(1, abs=0.01)


def test_auto_gd_that_has_left_its_best_point_is_told_to_slow_down():
    start = np.random.default_rng(0).normal(size=(5, 3))
    first, second = np.triu_indices(5, 1)

    def energy(x):
        inverse = tf.reduce_sum((tf.gather(x, first) - tf.gather(x, second)) ** 2, 1) ** -3
        return 4 * tf.reduce_sum(inverse**2 - inverse)

    assert "larger `learning_rate`" not in minimize(energy, start, AutoGD(10)).message


def test_a_run_off_to_infinity_does_not_claim_that_f_has_no_bound():
    result = minimize(lambda x: 1 / x, 1)
    assert result.status == "diverged" and "as long as x grows" in result.message


@pytest.mark.parametrize(("start", "rate"), [([1, 0], 0.1), ([1, 0], 0.01), ([1, -1], 0.01)])
def test_a_step_that_throws_x_onto_a_plateau_is_no_success(start, rate):
    t = np.linspace(0, 10, 21)

    def f(p):
        return tf.reduce_sum((p[0] * tf.exp(-p[1] * t) - 5 * np.exp(-0.3 * t)) ** 2)

    result = minimize(f, start, GD(rate))
    assert result.x[1] > 100 and result.status == "stalled" and "smaller `learning_rate`" in result.message


def test_a_minimum_above_the_start_is_no_success():
    def f(x):
        return tf.minimum(x**2, (x + 9) ** 2 / 100 + 2)

    result = minimize(f, 1, GD(5))
    assert result.x == pytest.approx(-9) and result.status == "stalled"
    assert "f rose from 1 to 2" in result.message
    assert minimize_many(f, [1, -8], GD(5)).results[1].success


def test_a_budget_that_ends_a_rise_names_it():
    result = minimize(lambda x: x**2, 1, GD(1.1), stop=stop.max_iterations(20))
    assert result.status == "exhausted" and f"f rose from 1 to {1.2**40:.6g}" in result.message


def test_a_norm_that_would_underflow_is_no_way_down():
    def f(x):
        return (x[3] - 1000) ** 2 + 1000 - tf.reduce_sum(x[:3] * [1, 2, 3]) / tf.norm(x[:3])

    result = minimize(f, np.ones(4, "float32"))
    assert result.success and result.fun == pytest.approx(1000 - 14**0.5, abs=0.05)
