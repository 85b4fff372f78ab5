"""Each of Keras's optimizers beside ours that does the same."""

import functools

import keras

from keras_gd import GD, AdaptiveGD, Momentum

PAIRS = [
    (functools.partial(keras.optimizers.SGD, 0.01), functools.partial(GD, 0.01)),
    (functools.partial(keras.optimizers.SGD, 0.01, momentum=0.9), functools.partial(Momentum, 0.1)),
    (keras.optimizers.Adam, AdaptiveGD),
]
SMALL = [shape for width in range(16, 66) for shape in [(width, 32), (32,), (32, width), (width,)]]
LARGE = [(1024, 4096), (4096,), (4096, 1024), (1024,)] * 3
