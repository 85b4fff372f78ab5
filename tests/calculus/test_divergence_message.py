import numpy as np
import pytest
import tensorflow as tf

from keras_gd import GD, Momentum, minimize


@pytest.mark.parametrize("gradient", ["autodiff", "central"])
@pytest.mark.parametrize(("optimizer", "limit"), [(GD(0.3), "0.2"), (Momentum(5, beta=0.9), "3.8")])
def test_a_divergence_gives_the_stable_rate(optimizer, limit, gradient):
    result = minimize(lambda x: x[0] ** 2 + 5 * x[1] ** 2, [1, 1], optimizer, gradient=gradient)
    assert result.status == "diverged" and result.message.endswith(f"`learning_rate` below {limit}.")


def test_variables_keep_the_best_point():
    w, curvatures = tf.Variable(np.ones(50, "float32")), np.linspace(1, 4, 50, dtype="float32")
    result = minimize(lambda: tf.reduce_sum(curvatures * w**2) / 2, w, GD(0.6))
    assert result.message.endswith("below 0.5.") and w.numpy().tolist() == result.x.tolist()


def test_no_rate_is_given_where_none_would_help():
    result = minimize(lambda x: x[0] ** 2 - x[1] ** 2, [1, 1], GD(0.4))
    assert result.status == "diverged" and "sharpness" not in result.message
