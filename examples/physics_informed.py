"""A network learns to solve u'' = −π²·sin(πx) with u(0) = u(1) = 0 from the equation alone.

`AdaptiveGD` brings it near the solution, sin(πx), and `LBFGS` finishes.
"""

import keras
import numpy as np
import tensorflow as tf

from keras_gd import AdaptiveGD, minimize, stop

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((1,), dtype="float64"),
        keras.layers.Dense(12, "tanh", dtype="float64"),  # In float32, L-BFGS soon meets the rounding of f.
        keras.layers.Dense(12, "tanh", dtype="float64"),
        keras.layers.Dense(1, dtype="float64"),
    ]
)
points = tf.constant(np.linspace(0, 1, 40)[:, None])
ends = tf.constant(np.array([[0.0], [1.0]]))


def loss():
    with tf.GradientTape() as outer:
        outer.watch(points)
        with tf.GradientTape() as inner:
            inner.watch(points)
            u = model(points)
        slope = inner.gradient(u, points)
    residual = outer.gradient(slope, points) + np.pi**2 * tf.sin(np.pi * points)
    return tf.reduce_mean(residual**2) + tf.reduce_mean(model(ends) ** 2)


grid = np.linspace(0, 1, 201)[:, None]
errors = {}
for name, optimizer in ("AdaptiveGD", AdaptiveGD(0.01)), ("LBFGS", None):
    result = minimize(loss, model.trainable_variables, optimizer, stop=stop.max_iterations(500))
    errors[name] = np.abs(model(grid) - np.sin(np.pi * grid)).max()
    print(f"after {result.nit} updates of {name}: loss {result.fun:.1e}, largest error {errors[name]:.1e}")
