"""Each method, gradient and kind of bound, against independent answers."""

import keras
import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from keras_gd import GD, LBFGS, AdaptiveGD, AutoGD, LineSearchGD, Momentum, Subgradient, minimize, stop
from keras_gd.problem import Problem
from keras_gd.solver.arrays import ONE
from keras_gd.solver.methods import history
from tests.solver.problems import START, least_squares, regression, rosenbrock

seeds = st.integers(0, 10**6)


@given(seeds, st.integers(1, 4), st.integers(1, 9))
def test_the_history_equals_the_dense_bfgs_formula(seed, memory, count):
    random = np.random.default_rng(seed)
    root = random.normal(size=(5, 5))
    pairs = [(s, (root @ root.T + np.eye(5)) @ s) for s in random.normal(size=(count, 5))]
    diagonal, g = random.uniform(0.5, 2, 5), random.normal(size=5)
    kept, dense = history.empty(ONE, g, memory), np.diag(diagonal)
    for s, y in pairs:
        kept = history.with_pair(ONE, kept, s, y, s @ y)
    for s, y in pairs[-memory:]:
        left = np.eye(5) - np.outer(s, y) / (s @ y)
        dense = left @ dense @ left.T + np.outer(s, s) / (s @ y)
    assert_allclose(history.applied(ONE, kept, diagonal, g), dense @ g, rtol=1e-8, atol=1e-10)


@given(seeds, st.integers(1, 8), st.sampled_from([None, LBFGS(1), LineSearchGD()]))
def test_least_squares(seed, size, method):
    a, b = regression(seed, 20, size)
    result = minimize(least_squares(a, b), np.zeros(size), method)
    assert result.success
    assert_allclose(result.x, np.linalg.lstsq(a, b, rcond=None)[0], atol=1e-6)


def test_line_search_gd_moves_along_the_gradient_and_never_uphill():
    trace = minimize(rosenbrock, START, LineSearchGD(), stop=stop.max_iterations(30), trace=True).trace
    moves, gradients = np.diff(trace.x, axis=0), np.array([scipy.optimize.rosen_der(x) for x in trace.x[:-1]])
    unit = [v / np.linalg.norm(v, axis=1, keepdims=True) for v in (moves, -gradients)]
    assert_allclose(*unit, atol=1e-9)
    assert np.all(np.diff(trace.fun) < 0)


def test_subgradient_matches_a_linear_program_and_returns_its_best_point():
    a, b = regression(1, 60, 3)
    costs, equations = np.r_[np.zeros(3), np.ones(120)], np.c_[a, np.eye(60), -np.eye(60)]
    exact = scipy.optimize.linprog(
        costs, A_eq=equations, b_eq=b, bounds=[(None, None)] * 3 + [(0, None)] * 120
    )
    result = minimize(
        lambda w: tf.reduce_sum(abs(tf.linalg.matvec(a, w) - b)), [0, 0, 0], Subgradient(), trace=True
    )
    assert result.success and result.fun == result.trace.fun.min()
    assert_allclose(result.x, exact.x[:3], atol=1e-6)


def test_momentum_by_hand():
    result = minimize(lambda w: w**2 / 2, 1, Momentum(0.1, beta=0.9), stop=stop.max_iterations(3), trace=True)
    assert_allclose(result.trace.x, [1, 0.99, 0.9711, 0.944379], rtol=1e-14)


class Steps(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.02 if int(step) < 4 else 0.01

    def get_config(self):
        return {}


def excluding(optimizer, **which):
    optimizer.exclude_from_weight_decay(**which)
    return optimizer


OPTIMIZERS = [
    lambda _: Momentum(0.05, nesterov=True),
    lambda _: AdaptiveGD(0.05, rho=None, beta=0),
    lambda _: AutoGD(),
    lambda _: AdaptiveGD(keras.optimizers.schedules.ExponentialDecay(0.05, 3, 0.5)),
    lambda _: GD(Steps()),
    lambda _: GD(lambda: 0.02),
    lambda _: Momentum(0.05, clipnorm=0.5),
    lambda w: excluding(GD(0.02, weight_decay=0.5), var_list=[w[0]]),
    lambda _: excluding(keras.optimizers.AdamW(0.05, weight_decay=0.5), var_names=["bias"]),
    lambda _: keras.optimizers.RMSprop(keras.optimizers.schedules.CosineDecay(0.05, 10)),
]


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_a_keras_optimizer_moves_as_in_a_tape_loop_and_is_left_untouched(make):
    def variables():
        return [
            keras.Variable(np.array(v), dtype="float64", name=n) for v, n in [([1.0, -2], "w"), (3.0, "bias")]
        ]

    def f(w, bias):
        return tf.reduce_sum((w * bias - 1) ** 2)

    expected, ours = variables(), variables()
    looped, given = make(expected), make(ours)
    for _ in range(8):
        with tf.GradientTape() as tape:
            value = f(*expected)
        looped.apply(tape.gradient(value, expected), expected)
    minimize(f, ours, given, args=tuple(ours), stop=stop.max_iterations(8))
    for own, other in zip(ours, expected, strict=True):
        assert_allclose(own.numpy(), other.numpy(), rtol=1e-7)  # Keras's schedules are in float32.
    assert not given.built and int(given.iterations) == 0


@pytest.mark.parametrize(
    "optimizer",
    [
        GD(0.25, gradient_accumulation_steps=3),
        GD(0.25, loss_scale_factor=64),
        keras.optimizers.LossScaleOptimizer(GD(0.25)),
    ],
)
def test_accumulation_and_loss_scaling_change_nothing(optimizer):
    assert minimize(lambda x: x**2, 1, optimizer, stop=stop.max_iterations(2)).x == 0.25


@pytest.mark.parametrize(
    ("gradient", "tolerance"), [("forward", 1e-4), ("Central", 1e-7), (scipy.optimize.rosen_der, 1e-9)]
)
def test_an_f_in_numpy(gradient, tolerance):
    calls = []
    result = minimize(lambda x: calls.append(x) or scipy.optimize.rosen(x), START, gradient=gradient)
    assert result.success and result.nfev == len(calls) and isinstance(calls[0], np.ndarray)
    assert_allclose(result.x, 1, atol=tolerance)


@pytest.mark.parametrize(("method", "tolerance"), [("forward", 1e-5), ("central", 1e-7)])
@given(st.integers(-12, 6))
def test_differences_follow_the_size_of_x(method, tolerance, power):
    x = 10.0**power
    for f, slope in (np.log, 1 / x), (lambda x: (x - 2) ** 2, 2 * (x - 2)):
        problem = Problem(f, x, gradient=method)
        assert problem.evaluate(problem.start)[1] == pytest.approx(slope, rel=tolerance)


BOUNDED = [None, LineSearchGD(), Subgradient(), Momentum(0.02), keras.optimizers.SGD(0.01)]


@pytest.mark.parametrize("optimizer", BOUNDED)
def test_every_method_keeps_within_bounds(optimizer):
    (a, b), seen = regression(3, 20, 4), []

    def f(w):
        seen.append(w)
        return np.sum((a @ w - b) ** 2)

    result = minimize(
        f, [5, -5, 0, 0], optimizer, bounds=(-0.3, 0.3), gradient=lambda w: 2 * a.T @ (a @ w - b)
    )
    expected = scipy.optimize.lsq_linear(a, b, (-0.3, 0.3), method="bvls").x
    assert result.success and np.abs(seen).max() <= 0.3 == np.abs(expected).max()
    assert_allclose(result.x, expected, atol=1e-5)


@settings(max_examples=15)
@given(seeds, st.sampled_from(["autodiff", "forward", "central"]))
def test_non_negative_least_squares(seed, gradient):
    a, b = regression(seed, 12, 5)

    def in_numpy(w):
        assert np.all(w >= 0)
        return np.sum((a @ w - b) ** 2)

    f = least_squares(a, b) if gradient == "autodiff" else in_numpy
    result = minimize(f, np.ones(5), bounds=[(0, None)] * 5, gradient=gradient)
    assert result.success
    assert_allclose(result.x, scipy.optimize.nnls(a, b)[0], atol=1e-5)


def test_a_likelihood_that_is_infinite_on_its_bound():
    data = np.random.default_rng(0).gamma(0.4, 0.05, 300)

    def f(p):
        k, scale = p
        return -tf.reduce_sum(
            (k - 1) * np.log(data) - data / scale - k * tf.math.log(scale) - tf.math.lgamma(k)
        )

    result = minimize(f, [1, 1], bounds=(0, None))
    assert result.success
    assert_allclose(result.x, scipy.stats.gamma.fit(data, floc=0)[::2], rtol=1e-7)


def test_a_blocked_move_stores_no_speed():
    targets = iter([-9.0] * 3 + [9.0] * 9)
    options = {"bounds": (0, None), "stop": stop.max_iterations(4), "gradient": lambda x: -next(targets)}
    assert minimize(lambda x: 1 + x, 0, Momentum(1, beta=0.5), **options).x == 4.5


def test_gradient_norm_ignores_what_presses_against_a_bound():
    result = minimize(lambda x: (x + 1) ** 2, 1, GD(0.4), bounds=(0, None), stop=stop.gradient_norm(1e-9))
    assert (result.success, result.x, result.nit, result.jac) == (True, 0, 1, 2)


def total(x):
    return sum(tf.reduce_sum((leaf - 9) ** 2) for leaf in tf.nest.flatten(x))


@pytest.mark.parametrize(
    ("start", "bounds", "expected"),
    [
        (0, (None, 1), [1]),
        (0, [(None, 1)], [1]),
        ([0, 0], [(0, 1), (2, 3)], [1, 3]),
        ([0, 0], np.array([[0, 1], [2, np.inf]]), [1, 9]),
        ([0, 0], [(1, 1), None], [1, 9]),
        ([0, 0], (np.zeros(2), np.array([2, 3])), [2, 3]),
        ([0, 0], [(1, 1), (2, 2)], [1, 2]),
        ([0, 0], scipy.optimize.Bounds([0, 2], [1, 3]), [1, 3]),
        ([0, 0, 0], scipy.optimize.Bounds(0, 1), [1, 1, 1]),
        ([0, 0, 0], (0, [1, 2, 3]), [1, 2, 3]),
        ({"b": [0, 0], "a": 0}, {"a": (0, 1), "b": [(0, 2), (0, 3)]}, [1, 2, 3]),
        ({"b": [0, 0], "a": 0}, {"b": (None, 2)}, [9, 2, 2]),
        ({"b": [0, 0], "a": 0}, (0, 1), [1, 1, 1]),
        ({"b": [0, 0], "a": 0}, ({"a": 10, "b": [0, 1]}, {"b": [2, 3]}), [10, 2, 3]),
        ({"b": [0, 0], "a": 0}, (None, {"a": 1}), [1, 9, 9]),
        ([np.zeros(2), np.zeros(1)], [(0, 1), (0, 2)], [1, 1, 2]),
        ({"b": {"c": 0, "d": 0}, "a": 0}, {"b": (0, 2)}, [9, 2, 2]),
        ([np.zeros(2), np.zeros(1)], ([0, 0], [2, 5]), [2, 2, 5]),
        ([np.zeros(2), np.zeros(1)], ([0, 1], [0, 2]), [1, 1, 2]),
        ([np.zeros(2), np.zeros(1)], ([(0, 1), (0, 2)], [(3, 4)]), [1, 2, 4]),
        ([np.zeros(2), np.zeros(1)], (np.zeros(3), np.array([1, 2, 3])), [1, 2, 3]),
        ([np.zeros(2), np.zeros(1), np.zeros(1)], ([0, 0, None], [1, 2, 3]), [1, 1, 2, 3]),
        ([np.zeros(2), np.zeros(1)], [None, (0, 2)], [9, 9, 2]),
    ],
)
def test_the_forms_of_bounds(start, bounds, expected):
    result = minimize(total, start, bounds=bounds)
    assert result.success
    assert_allclose(np.concatenate([np.ravel(leaf) for leaf in tf.nest.flatten(result.x)]), expected)


def test_a_dict_takes_no_list_whose_order_would_be_a_guess():
    with pytest.raises(ValueError, match="structure of x"):
        minimize(total, {"b": 0, "a": 0}, bounds=[(0, 1), (0, 2)])
    with pytest.raises(ValueError, match="structure"):
        minimize(total, {"b": 0, "a": 0}, gradient=lambda x: [x["b"], x["a"]])


def test_float32_stays_inside_a_bound_that_it_cannot_hold():
    assert 0.0999999 < float(minimize(total, np.float32(0), bounds=(0, 0.1)).x) <= 0.1


@pytest.mark.parametrize("bounds", [(1, 0), (0, np.nan), [(0, 1)] * 2, [(0, 1)] * 4, 3, "01", {"x": (0, 1)}])
def test_bad_bounds(bounds):
    w = tf.Variable([5.0, 6, 7])
    with pytest.raises(ValueError, match="`bounds` must be"):
        minimize(lambda: total(w), w, bounds=bounds)
    assert_array_equal(w.numpy(), [5, 6, 7])


def test_few_calls_end_and_test_a_run_on_a_smooth_f():
    result = minimize(
        lambda x: 5 + (x[0] - 1) ** 2 + 3 * (x[1] + 2) ** 2 + x[0] * x[1], [3.0, 3.0], progress=False
    )
    np.testing.assert_allclose(result.x, np.linalg.solve([[2, 1], [1, 6]], [2, -12]), rtol=1e-7)
    assert result.success
    assert result.nfev < 38
