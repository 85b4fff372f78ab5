"""Times `fit`: our optimizers beside Keras's, and `fit` with our callbacks beside `fit` without.

python benchmarks/fit.py [optimizers] [callbacks]
"""

import statistics
import sys
import tempfile

import timing  # isort: skip
import keras
import numpy as np
from peers import PAIRS

from keras_gd import AdaptiveGD
from keras_gd.callbacks import GradientNorms, Schedule, StopWhen

# Width, depth, batches in an epoch.
SIZES = {"small (2 × 64)": (64, 2, 500), "deep (30 × 32)": (32, 30, 200), "large (3 × 2,048)": (2048, 3, 30)}
FRESH_PAIRS = 3  # Identical models differ steadily by several percent.


def fitter(optimizer, width, depth, batches, callbacks=list):
    hidden = [keras.layers.Dense(width, "relu") for _ in range(depth)]
    model = keras.Sequential([keras.Input((64,)), *hidden, keras.layers.Dense(1)])
    model.compile(optimizer, "mse")
    x = np.random.default_rng(0).standard_normal((32 * batches, 64), "float32")
    data = [x, x[:, :1]]
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        options = tf.data.Options()
        options.autotune.enabled = False  # It rounds short epochs up.
        data = [tf.data.Dataset.from_tensor_slices(tuple(data)).batch(32).cache().with_options(options)]
    return lambda: model.fit(*data, verbose=0, shuffle=False, callbacks=callbacks())


def median_pair(make_pair):
    """Of several fresh pairs, the one with the median ratio."""
    pairs = [timing.in_turn(make_pair(), rounds=3, warmup=1) for _ in range(FRESH_PAIRS)]
    return statistics.median_low((peer / ours, (peer, ours)) for peer, ours in pairs)[1]


def optimizers():
    for name, size in SIZES.items():
        times = [median_pair(lambda: [fitter(make(), *size) for make in pair]) for pair in PAIRS]  # noqa: B023
        timing.report(f"an epoch of `fit`, {name}", times, 1)


def callbacks():
    with tempfile.TemporaryDirectory() as folder:
        sets = {
            "`StopWhen`, `GradientNorms`": lambda: [StopWhen(), GradientNorms(folder)],
            "those and `Schedule`": lambda: [StopWhen(), GradientNorms(folder), Schedule("cosine")],
        }
        for label, chosen in sets.items():
            for name, size in SIZES.items():
                times = median_pair(lambda: [fitter(AdaptiveGD(), *size, c) for c in (list, chosen)])  # noqa: B023
                timing.report(f"{label}, {name}", [times], 1 / 1.1)


if __name__ == "__main__":
    timing.run([optimizers, callbacks], sys.argv[1:])
