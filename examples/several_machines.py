"""Trains on several machines, and resumes after a crash.

On each machine, set TF_CONFIG as TensorFlow's multi-worker guide says, and run:

    python examples/several_machines.py FOLDER

Without TF_CONFIG it is a cluster of one.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_gd import Momentum, stop
from keras_gd.callbacks import GradientNorms, Schedule, StopWhen
from keras_gd.distribute import MultiWorkerStrategy


def train(strategy, folder, *more_callbacks):
    x = np.random.default_rng(0).normal(size=(64, 3)).astype("float32")
    data = tf.data.Dataset.from_tensor_slices((x, x @ np.float32([[1], [-2], [0.5]]))).batch(16)
    with strategy.scope():
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(Momentum(0.2, beta=0.5, global_clipnorm=1), "mse")
    done = StopWhen(stop.absolute_f(1e-3))
    # Each worker needs a backup of its own. Only the chief writes logs.
    backup = keras.callbacks.BackupAndRestore(Path(folder, f"backup_{strategy.cluster_resolver.task_id}"))
    callbacks = [
        backup,
        done,
        Schedule("cosine"),
        GradientNorms(Path(folder, "logs"), every=4),
        *more_callbacks,
    ]
    model.fit(data, epochs=20, shuffle=False, callbacks=callbacks, verbose=0)
    print(done.status, done.message)
    return model


if __name__ == "__main__":
    train(MultiWorkerStrategy(), sys.argv[1] if sys.argv[1:] else "logs/several_machines")
