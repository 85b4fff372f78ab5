"""A hand-written `GradientTape` loop that stops by a rule."""

import tensorflow as tf

from keras_gd import Momentum, stop

w = tf.Variable([-1.2, 1.0], dtype=tf.float64)
optimizer = Momentum(0.01)


@tf.function
def step():
    with tf.GradientTape() as tape:
        loss = (1 - w[0]) ** 2 + 100 * (w[1] - w[0] ** 2) ** 2
    gradients = tape.gradient(loss, [w])
    optimizer.apply(gradients, [w])
    return loss, gradients


watch = stop.Watch(stop.gradient_norm(1e-3) | stop.max_iterations(10_000), [w])
while not watch.done(*step()):
    pass

print(f"{watch.status} after {watch.iterations} updates at {w.numpy().round(2)}. {watch.message}")
