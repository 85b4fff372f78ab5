"""Two CPU devices that share each batch."""

import contextlib
import functools

import keras
import pytest

BACKEND = keras.backend.backend()


@functools.cache  # The collective ops of two strategies in one process collide.
def mirrored_strategy():
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@contextlib.contextmanager
def two_replicas():
    if BACKEND == "torch":
        pytest.skip("Keras has no replicas on PyTorch")
    if BACKEND == "tensorflow":
        with mirrored_strategy().scope():
            yield
    else:
        with keras.distribution.DataParallel(devices=keras.distribution.list_devices("cpu")).scope():
            yield
