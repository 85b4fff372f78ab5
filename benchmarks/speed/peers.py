"""Each of Keras's optimizers beside ours that does the same."""

import functools

import keras

from keras_gd import GD, AdaptiveGD, Momentum

BACKEND = keras.backend.backend()
PAIRS = [
    (functools.partial(keras.optimizers.SGD, 0.01), functools.partial(GD, 0.01)),
    (functools.partial(keras.optimizers.SGD, 0.01, momentum=0.9), functools.partial(Momentum, 0.1)),
    (keras.optimizers.Adam, AdaptiveGD),
]

if BACKEND == "tensorflow":
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")
