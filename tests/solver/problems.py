"""Test functions that several files share."""

import numpy as np
import tensorflow as tf

START = [-1.2, 1.0]


def rosenbrock(x):
    return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


def himmelblau(p):
    x, y = p
    return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2


def least_squares(a, b):
    return lambda w: tf.reduce_sum((tf.linalg.matvec(a, w) - b) ** 2)


def regression(seed, rows, columns):
    random = np.random.default_rng(seed)
    return random.normal(size=(rows, columns)), 3 * random.normal(size=rows)
