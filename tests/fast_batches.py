"""Feeds arrays to `fit` on TensorFlow without the functions in Keras's pipeline.

TensorFlow optimizes each of them again in every epoch, which takes far longer than a test's few updates.
Tests that start a new process still use Keras's own pipeline.
"""

import keras
import numpy as np
import tensorflow as tf
from keras.src.trainers.data_adapters import array_slicing
from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter

keras_own = ArrayDataAdapter.get_tf_dataset
# No autotuning: collecting an iterator that Keras left in mid-epoch would wait up to a minute for it.
UNTUNED = tf.data.Options()
UNTUNED.autotune.enabled = False
UNTUNED.experimental_optimization.apply_default_optimizations = False


def batches(adapter):
    if not all(isinstance(array, np.ndarray) for array in keras.tree.flatten(adapter._inputs)):
        return keras_own(adapter)
    arrays = array_slicing.convert_to_sliceable(adapter._inputs, target_backend="tensorflow")
    rows = tf.data.Dataset.from_tensor_slices(keras.tree.lists_to_tuples(arrays))
    if adapter._shuffle:
        rows = rows.shuffle(len(rows), seed=0)
    return rows.batch(adapter.batch_size, drop_remainder=not adapter.has_partial_batch)


def install():
    ArrayDataAdapter.get_tf_dataset = batches
    # Each iterator calls this hook. The real debug mode would lose a generator to garbage collection.
    tf.data.Dataset._apply_debug_options = lambda dataset: dataset.with_options(UNTUNED)
