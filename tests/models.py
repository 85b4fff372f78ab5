"""Models whose losses and gradients are known by hand."""

import keras
import numpy as np

from keras_gd import GD


class Weights(keras.layers.Layer):
    """Outputs x * w."""

    def __init__(self, start, **options):
        super().__init__(**options)
        self.w = self.add_weight(
            shape=np.shape(start), initializer=lambda *_, **__: np.array(start, "float32"), name="w"
        )

    def call(self, x):
        return x * self.w


def sample_sum(y, y_pred):
    return keras.ops.sum(y_pred, axis=-1)


def model_of(start, optimizer, loss, **options):
    model = keras.Sequential([keras.Input(np.shape(start)), Weights(start, name="layer")], name="model")
    model.compile(optimizer, loss, **options)
    return model


def parabola(optimizer, start=1.0, **options):
    """The loss is w² for `fit_ones`."""
    return model_of([start], optimizer, "mse", **options)


def slope(optimizer, size=1, start=0.0, **options):
    """The loss is x·w, so each sample is its own gradient."""
    return model_of([start] * size, optimizer, sample_sum, **options)


def fit_rows(model, rows, *callbacks, **options):
    """One batch for each row, in order."""
    x = np.array(rows, "float32").reshape(len(rows), -1)
    options = {"batch_size": 1, "shuffle": False, "verbose": 0} | options
    return model.fit(x, 0 * np.nan_to_num(x), callbacks=list(callbacks), **options).history


def fit_ones(model, *callbacks, batches=1, **options):
    return fit_rows(model, [1.0] * batches, *callbacks, **options)


def fit_losses(losses, *callbacks, compile_options=None, **options):
    """A run whose batch losses are these."""
    model = slope(keras.optimizers.SGD(0.0), start=1.0, **(compile_options or {}))
    return fit_rows(model, losses, *callbacks, **options)


def fit_epochs_of_losses(losses, *callbacks, steps, batch_size=1):
    """These batch losses, cut into epochs of so many steps."""
    batches = ((np.float32([[loss]] * batch_size), np.zeros((batch_size, 1))) for loss in losses)
    options = {"steps_per_epoch": steps, "epochs": len(losses) // steps, "shuffle": False, "verbose": 0}
    slope(GD(0), start=1.0).fit(batches, callbacks=list(callbacks), **options)


def weight(model):
    return float(model.get_weights()[0].ravel()[0])


def iterations(model):
    return int(keras.ops.convert_to_numpy(model.optimizer.iterations))


def regression(optimizer, **options):
    """A small network, and data that it can learn."""
    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(64, 3)).astype("float32")
    layers = [
        keras.Input((3,)),
        keras.layers.Dense(8, "tanh", name="hidden"),
        keras.layers.Dense(1, name="out"),
    ]
    model = keras.Sequential(layers, name="net")
    model.compile(optimizer, "mse", **options)
    return model, x, x @ np.array([[1.0], [-2.0], [0.5]], "float32")
