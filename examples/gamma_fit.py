"""A maximum-likelihood fit of a gamma distribution, whose shape and scale must stay positive."""

import numpy as np
import tensorflow as tf

from keras_gd import minimize

data = np.random.default_rng(0).gamma(shape=2.5, scale=0.4, size=2000)


def negative_log_likelihood(p, data):
    shape, scale = p["shape"], p["scale"]
    density = (shape - 1) * np.log(data) - data / scale - shape * tf.math.log(scale) - tf.math.lgamma(shape)
    return -tf.reduce_sum(density)


# The likelihood is infinite on the bounds themselves, which the line search backs away from.
result = minimize(negative_log_likelihood, {"shape": 1, "scale": 1}, args=(data,), bounds=(0, None))
print(result)
