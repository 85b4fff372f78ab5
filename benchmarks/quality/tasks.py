"""Small training tasks, on scikit-learn's bundled data or generated data."""

import dataclasses
from collections.abc import Callable

import keras
import numpy as np
from keras import layers
from sklearn import datasets
from sklearn.preprocessing import scale

CLASSES = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


@dataclasses.dataclass
class Task:
    data: Callable
    layers: Callable
    loss: object
    epochs: int

    def prepare(self, seed, optimizer, **compile_options):
        """A compiled model, its training data and its validation data."""
        keras.utils.set_random_seed(seed)
        x, y = self.data(np.random.default_rng(seed))
        order = np.random.default_rng(seed).permutation(len(x))
        train, validation = np.split(order, [len(x) * 3 // 4])
        x = x.astype("float32" if x.dtype.kind == "f" else "int32")
        model = keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype.name), *self.layers()])
        model.compile(optimizer, self.loss, **compile_options)
        return model, (x[train], y[train]), (x[validation], y[validation])


class SelfAttention(layers.Layer):
    def build(self, shape):
        self.position = self.add_weight(shape=shape[1:], initializer="random_normal")
        self.attention, self.norm = layers.MultiHeadAttention(2, 8), layers.LayerNormalization()

    def call(self, x):
        x = x + self.position
        return self.norm(x + self.attention(x, x))


def digits(*shape):
    def data(rng):
        x, y = datasets.load_digits(return_X_y=True)
        return x.reshape(-1, *shape) / 16, y

    return data


def friedman(rng):
    x, y = datasets.make_friedman1(4000, noise=1.0, random_state=rng.integers(1000))
    return scale(x), scale(y)


def diabetes(rng):
    return datasets.load_diabetes(return_X_y=True, scaled=False)


def cancer(rng):
    return datasets.load_breast_cancer(return_X_y=True)


def pointer(rng):
    """The label is the token at the place that the first token names; a tenth of the labels are noise."""
    x = rng.integers(8, size=(4000, 9))
    return x, np.where(
        rng.random(len(x)) < 0.1, rng.integers(8, size=len(x)), x[np.arange(len(x)), 1 + x[:, 0]]
    )


def ratings(rng):
    users, items = rng.normal(size=(2, 100, 3))
    x = rng.integers(100, size=(8000, 2))
    y = (users[x[:, 0]] * items[x[:, 1]]).sum(axis=1) + 0.5 * rng.normal(size=len(x))
    return x + np.array([0, 100]), y


def dense(*widths):
    return lambda: [*(layers.Dense(width, "relu") for width in widths[:-1]), layers.Dense(widths[-1])]


def convolutional():
    return [
        layers.Conv2D(8, 3, activation="relu"),
        layers.Conv2D(16, 3, activation="relu"),
        layers.Flatten(),
        layers.Dropout(0.2),
        layers.Dense(10),
    ]


def attention():
    return [layers.Embedding(8, 16), SelfAttention(), layers.Lambda(lambda x: x[:, 0]), *dense(32, 8)()]


def factors():
    return [layers.Embedding(200, 4), layers.Lambda(lambda x: x[:, 0] * x[:, 1]), layers.Dense(1)]


TASKS = {
    "digits, dense": Task(digits(64), dense(64, 10), CLASSES, 20),
    "digits, convolutional": Task(digits(8, 8, 1), convolutional, CLASSES, 15),
    "digits, recurrent": Task(digits(8, 8), lambda: [layers.GRU(24), layers.Dense(10)], CLASSES, 20),
    "pointer, attention": Task(pointer, attention, CLASSES, 12),
    "ratings, embedding": Task(ratings, factors, "mse", 8),
    "Friedman, standardized": Task(friedman, dense(64, 64, 1), "mse", 15),
    "diabetes, raw": Task(diabetes, dense(32, 1), "mse", 80),
    "breast cancer, raw": Task(cancer, dense(32, 2), CLASSES, 60),
}
