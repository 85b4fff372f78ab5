"""An f that does more than return a number: it moves statistics, raises, or assigns."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from keras_gd import GD, minimize, minimize_many, stop


@pytest.mark.parametrize(
    "options", [{}, {"optimizer": GD(0.1), "stop": stop.relative_f(1e-3)}], ids=["LBFGS", "GD"]
)
def test_batch_normalization_ends_with_the_statistics_of_the_answer(options):
    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    x = random.normal(size=(60, 3)).astype("float32")
    y = x @ np.float32([[1], [2], [3]]) + random.normal(0, 0.1, (60, 1)).astype("float32")
    dense, norm = keras.layers.Dense(3), keras.layers.BatchNormalization()
    model = keras.Sequential([keras.Input((3,)), dense, norm, keras.layers.Dense(1)])
    result = minimize(
        lambda: tf.reduce_mean((model(x, training=True) - y) ** 2), model.trainable_variables, **options
    )
    assert_allclose(norm.moving_variance.numpy(), np.var(dense(x), 0), rtol=1e-3)
    assert np.mean((model(x) - y) ** 2) == pytest.approx(result.fun, rel=1e-3)
    least = np.linalg.lstsq(np.c_[x, np.ones(60)], y)[1].item() / 60
    assert result.fun > least * (1 - 1e-4)  # Lower is only the rounding of a bias that has drifted off.


def in_tensorflow(x):
    """(x − 1)², but singular from 1.5 on."""
    return (x - 1) ** 2 + 0 * tf.linalg.inv(tf.cast([[x < 1.5]], x.dtype))[0, 0]


def in_numpy(x):
    return (x - 1) ** 2 + 0 * np.linalg.inv([[float(x < 1.5)]]).item()


@pytest.mark.parametrize(("f", "gradient"), [(in_tensorflow, "autodiff"), (in_numpy, "central")])
def test_a_singular_matrix_is_nan_for_that_start_alone(f, gradient):
    many = minimize_many(f, [-30, 2, 0.9], gradient=gradient)
    assert [result.status for result in many.results] == ["converged", "diverged", "converged"]
    assert many.best.x == pytest.approx(1)


def guarded(x):
    return (tf.debugging.check_numerics(x + 0 * tf.sqrt(0.01 - (x - 1) ** 2), "Too far") - 1) ** 2 + 1


def test_an_error_far_from_the_answer_does_not_undo_a_run():
    def f(x):
        return guarded(x[0]) + guarded(1 + tf.round(x[1]))

    assert minimize(f, [1.01, 0.2], GD(0.25)).x[0] == pytest.approx(1)


def test_an_error_among_vectorized_starts_names_its_point():
    with pytest.raises(tf.errors.InvalidArgumentError) as error:
        minimize_many(lambda x: tf.gather(np.ones(2), tf.cast(x, tf.int32)) * x**2, [0.5, 7, 0.25])
    assert error.value.__notes__ == ["At x = [7.]."]


def test_a_guard_may_return_infinity_at_the_first_start():
    many = minimize_many(lambda x: np.inf if x <= 0 else x - tf.math.log(x), [-1, 3])
    assert [result.status for result in many.results] == ["diverged", "converged"]


def test_a_term_that_passes_through_a_variable_is_named():
    w = tf.Variable(np.zeros(2))
    result = minimize(lambda x: tf.reduce_sum((w.assign(x) - 3) ** 2 + 0.1 * x**2), [1, 2])
    assert "`assign`" in result.message


def test_a_run_does_not_crawl_along_the_edge_of_overflow():
    data = np.r_[np.random.default_rng(0).normal(size=20), 4, 4, 4]

    def mixture(p):
        logs = -0.5 * ((data[:, None] - p[:2]) / tf.exp(p[2:])) ** 2 - p[2:]
        return -tf.reduce_sum(tf.reduce_logsumexp(logs, 1))

    result = minimize(mixture, [0, 4, 0, -1])
    assert result.status in ("stalled", "diverged")
    assert result.nfev < 10_000


def test_variables_hold_what_f_makes_of_the_answer():
    w = tf.Variable(np.array([3.0, 4.0]))
    minimize(lambda: (w.assign(w / tf.norm(w)), w[0])[1], w, GD(), stop=stop.max_iterations(1))
    assert np.linalg.norm(w) == pytest.approx(1)


def test_differences_back_away_from_a_singular_matrix():
    result = minimize(lambda x: np.linalg.cholesky([[x - 1]]).item() ** 2, 3, gradient="central")
    assert result.x == pytest.approx(1, abs=1e-3)


def test_an_error_in_the_gradient_function_reaches_its_user():
    with pytest.raises(np.linalg.LinAlgError):
        minimize(lambda x: x @ x, [1, 2], gradient=lambda x: np.linalg.solve(np.zeros((2, 2)), x))


def test_a_counter_in_f_keeps_the_calls_of_the_look_ahead():
    w, as_float, as_int = tf.Variable(3.0), tf.Variable(0.0), tf.Variable(0)
    minimize(lambda: (as_float.assign_add(1), as_int.assign_add(1), (w - 1) ** 2)[2], w)
    assert as_float.numpy() == as_int.numpy() > 0
