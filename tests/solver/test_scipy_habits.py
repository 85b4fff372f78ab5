"""What those who know SciPy write: it works, or the message says what to write."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from keras_gd import minimize, minimize_many


def bowl(x):
    return tf.reduce_sum((x - [2.5, 20.0]) ** 2)


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        (([0, 0], [10, 10]), [2.5, 10]),
        (([0, 0], [np.inf, np.inf]), [2.5, 20]),
        (([0, 1], [0, 1]), [1, 1]),
        (([3, None], [None, 9]), [3, 9]),
        ([(0, 0), (1, 5)], [0, 5]),
        (((0, 0), (10, 10)), [2.5, 10]),
        ([[0, 0], [10, 5]], [2.5, 5]),
        (((0, 2), (5, 9)), [2, 9]),
        ({"a": (0, 2), "b": (0.1, 10)}.values(), [2, 10]),
        (([0, 0], [1, 5]), [1, 5]),
        ([(0, 1)], [1, 1]),
        (zip([3, 0], [4, 5], strict=True), [3, 5]),
    ],
)
def test_two_by_two_bounds_are_read_in_the_way_that_makes_sense(bounds, expected):
    assert_allclose(minimize(bowl, [1, 1], bounds=bounds).x, expected)


@pytest.mark.parametrize(
    ("start", "bounds"),
    [
        ([1, 1], ((0, 0.1), (2, 5))),
        ([1, 1], (np.array([0, 2]), np.array([0.1, 5]))),
        ([np.ones(3), np.ones(3)], ([0, 1], [2, 5])),
    ],
)
def test_bounds_with_two_readings_show_how_to_write_each(start, bounds):
    with pytest.raises(ValueError, match=r"two ways. If these are pairs, write \[\(0"):
        minimize(bowl, start, bounds=bounds)


def test_an_f_that_returns_its_gradient_too_is_told_what_to_do():
    with pytest.raises(TypeError, match="function of its own"):
        minimize(lambda x: (x @ x, 2 * x), [1, 1], gradient="central")
    with pytest.raises(ValueError, match="'central', or a function"):
        minimize(bowl, [1, 1], gradient=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: minimize(bowl, [1, 1], bounds=([0, 1], [5, 9])), r"two ways.*\[\(0, 5\), \(1, 9\)\]"),
        (lambda: minimize(lambda p: p["a"] ** 2, {"a": 1}, bounds={"A": (0, 1)}), r"keys of x, \['a'\]"),
        (lambda: minimize(bowl, [1, 1], bounds=((0, 0), (5, 9))), r"two ways.*\[\(0, 5\), \(0, 9\)\]"),
        (lambda: minimize(lambda x, y: x * y, [1, 1]), "all of x in one argument"),
        (lambda: minimize_many(lambda x: x[0] ** 2, [1, 1]), r"`starts\[0\]` must be a list"),
        (lambda: minimize(bowl, [1, 1], method="BFGS"), "`optimizer`"),
        (lambda: minimize_many(bowl, [[1, 1]], tol=1e-6), "stop.gradient_norm"),
        (lambda: minimize(bowl, [1, 1], (np.ones(9),)), "`args=`"),
        (lambda: minimize(lambda x: (x**2).sum(), [1, 1]), 'gradient="central"'),
        (lambda: minimize(lambda x: x[0] ** 2, 3), r"such as \[3\]"),
        (lambda: minimize(lambda x: x[0] ** 2, 3, gradient="central"), r"such as \[3\]"),
        (lambda: minimize(lambda x: x - 1, [1, 1]), "squares"),
        (lambda: minimize(lambda z: abs(z - 3j) ** 2, 0), "such as `0j`"),
    ],
)
def test_the_message_says_what_to_write(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_result_is_read_by_key_and_counts_active_bounds():
    result = minimize(bowl, [1, 1], bounds=(0, 10))
    assert result["x"] is result.x and dict(result)["success"] and "fun" in result and "hess" not in result
    assert "bounds: 1 of the 2 numbers of x are on a bound" in result.checks


def test_numbers_that_f_never_felt_are_named():
    years = np.arange(2000.0, 2010)
    result = minimize(
        lambda p: tf.reduce_sum((p[0] * tf.sigmoid(p[1] * (years - p[2])) - years) ** 2), [1, 1, 1]
    )
    assert "2 of the 3 numbers of x never moved" in result.message
    assert "never moved" not in minimize(bowl, [1, 1]).message


def test_a_table_of_starts():
    class Table:
        """As much of a DataFrame as matters."""

        shape, assign = (3, 2), None

        def __array__(self, dtype=None, copy=None):
            return np.arange(6).reshape(3, 2)

    assert_allclose([result.x for result in minimize_many(bowl, Table()).results], [[2.5, 20]] * 3)


@pytest.mark.parametrize(
    ("bounds", "row"),
    [
        ([(0, 1), (0, 1)], [1, 1]),
        ([(0, 1), (4, 5)], [1, 4]),
        ([[0, 2], [0, 10]], [2, 3]),
        ([(0, 1), None, (4, 5)], [1, 3, 4]),
        (([0, 0], [1, 2]), [1, 2]),
        ([[0, -1], [1, 5]], [1, 3]),
        ([(0, 0), (2, 2)], [2, 2]),
        ((np.array([0, 1]), np.array([4, 2])), [3, 2]),
    ],
)
def test_bounds_for_the_columns_of_a_matrix(bounds, row):
    result = minimize(lambda x: tf.reduce_sum((x - 3) ** 2), np.ones((3, len(row))), bounds=bounds)
    assert_allclose(result.x, [row] * 3)


@pytest.mark.parametrize("bounds", [((0, 1), (2, 5)), [[0, 1], [2, 5]], np.array([[0, 1], [2, 5]])])
def test_bounds_that_suit_both_the_columns_and_the_corners_are_refused(bounds):
    with pytest.raises(ValueError, match="two ways"):
        minimize(lambda x: tf.reduce_sum(x**2), np.ones((3, 2)), bounds=bounds)
