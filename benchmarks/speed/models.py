"""Models with random data, and `fit` on them as a function to time."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
from keras import layers

from benchmarks.speed.peers import BACKEND

BATCH = 32


class Model(NamedTuple):
    body: Callable
    shape: tuple[int, ...]
    batches: int  # In an epoch.
    tokens: int = 0  # If the inputs are ids, how many there are.

    def compiled(self, optimizer, **options):
        x = keras.Input(self.shape, dtype="int32" if self.tokens else "float32")
        model = keras.Model(x, layers.Dense(1)(self.body(x)))
        model.compile(optimizer, "mse", **options)
        return model

    def data(self, batches):
        rng, shape = np.random.default_rng(0), (BATCH * batches, *self.shape)
        x = rng.integers(self.tokens, size=shape, dtype="int32") if self.tokens else rng.normal(size=shape)
        return x if self.tokens else x.astype("float32"), rng.normal(size=(len(x), 1)).astype("float32")

    def fitter(self, model, callbacks=list, epochs=1):
        data = self.data(self.batches)
        if BACKEND == "tensorflow":
            import tensorflow as tf

            options = tf.data.Options()
            options.autotune.enabled = False  # It rounds short epochs up.
            data = [tf.data.Dataset.from_tensor_slices(data).batch(BATCH).cache().with_options(options)]
        return lambda: model.fit(*data, epochs=epochs, verbose=0, shuffle=False, callbacks=callbacks())


def dense(width, depth):
    def body(x):
        for _ in range(depth):
            x = layers.Dense(width, "relu")(x)
        return x

    return body


def convolutional(x):
    for filters in 16, 32, 64:
        x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(filters, 3, 2, "same")(x)))
    return layers.GlobalAveragePooling2D()(x)


def transformer(x):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
    x = layers.LayerNormalization()(x + layers.Dense(64)(layers.Dense(256, "gelu")(x)))
    return layers.GlobalAveragePooling1D()(x)


def embedding(x):
    return layers.GlobalAveragePooling1D()(layers.Embedding(500_000, 32)(x))


MODELS = {
    "small dense": Model(dense(64, 2), (64,), 200),
    "deep dense": Model(dense(32, 30), (64,), 60),
    "wide dense": Model(dense(2048, 3), (64,), 10),
    "convolutional": Model(convolutional, (16, 16, 3), 40),
    "transformer block": Model(transformer, (16, 64), 30),
    "embedding": Model(embedding, (20,), 4, tokens=500_000),
}
