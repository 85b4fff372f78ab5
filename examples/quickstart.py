"""Trains a digit classifier with each optimizer until it stops by itself, and logs the gradients.

python examples/quickstart.py [LOG_FOLDER]
"""

import os
import shlex
import sys
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from keras_gd import GD, AdaptiveGD, Momentum
from keras_gd.callbacks import GradientNorms, StopWhen

RATES = {GD: 0.5, Momentum: 0.5, AdaptiveGD: 0.003}

x, y = load_digits(return_X_y=True)
x, x_test, y, y_test = train_test_split(x / 16, y, test_size=0.2, stratify=y, random_state=0)
x, x_test = x - x.mean(axis=0), x_test - x.mean(axis=0)  # Centred inputs make descent smoother.


def train(optimizer, callbacks, epochs=500, seed=0):
    keras.utils.set_random_seed(seed)
    model = keras.Sequential(
        [
            keras.Input((64,)),
            keras.layers.Dense(64, "relu", name="hidden"),
            keras.layers.Dense(10, "softmax", name="output"),
        ],
        name="digits",  # The tags start with it, so one name puts all runs in the same charts.
    )
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], steps_per_execution=32)
    model.fit(x, y, batch_size=64, epochs=epochs, validation_split=0.2, callbacks=callbacks, verbose=0)
    return model


def main(logs):
    folder = Path(logs, time.strftime("%Y%m%d-%H%M%S"))
    print(f"{'optimizer':12}{'status':12}{'epochs':>6}{'test accuracy':>15}")
    for kind, rate in RATES.items():
        done = StopWhen()
        model = train(kind(rate), [done, GradientNorms(folder / kind.__name__)])
        _, accuracy = model.evaluate(x_test, y_test, verbose=0)
        print(f"{kind.__name__:12}{done.status:12}{done.stopped_at:6}{accuracy:15.1%}", flush=True)
    tensorboard = Path(sys.executable).with_name("tensorboard")
    print("\nSee the gradients:", shlex.join([str(tensorboard), "--logdir", str(folder)]))


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "logs")
