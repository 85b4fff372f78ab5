"""Median regression, which outliers do not sway. Its loss has a kink at each data point."""

import numpy as np
import tensorflow as tf

from keras_gd import Subgradient, minimize

random = np.random.default_rng(0)
x = random.uniform(0, 10, 200)
y = 2 * x + 1 + random.normal(0, 0.3, 200)
y[:20] += 40  # A tenth of the readings are far off.


def residuals(line):
    return y - (line["slope"] * x + line["intercept"])


start = {"slope": 0, "intercept": 0}
median = minimize(lambda line: tf.reduce_mean(abs(residuals(line))), start, Subgradient())
mean = minimize(lambda line: tf.reduce_mean(residuals(line) ** 2), start)

print("truth:         y = 2.00 x + 1.00")
for name, result in ("median:       ", median), ("least squares:", mean):
    print(f"{name} y = {result.x['slope']:.2f} x + {result.x['intercept']:.2f} ({result.status})")
