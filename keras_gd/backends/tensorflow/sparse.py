"""`tf.IndexedSlices` as `Rows`, in shapes that XLA can compile."""

import math

import tensorflow as tf

from keras_gd.backends.base import Rows


def merged(ids: tf.Tensor, values: tf.Tensor, height: int) -> Rows:
    """Sums the rows of equal ids. The length is rounded up to a power of two, because XLA compiles anew
    for each length, and batches of sequences bring many."""
    count = ids.shape[0]
    if count is None:
        bits = tf.math.ceil(tf.math.log(tf.cast(tf.size(ids) + 1, tf.float32)) / math.log(2))
        length = tf.minimum(tf.cast(tf.round(2.0 ** tf.maximum(bits, 6.0)), tf.int32), height)
    else:
        length = min(max(64, 1 << (count - 1).bit_length()), height)
    group = tf.unique(ids).idx
    distinct = tf.maximum(tf.math.unsorted_segment_max(ids, group, length), -1)
    return Rows(tf.cast(distinct, tf.int32), tf.math.unsorted_segment_sum(values, group, length))


def dense(rows: Rows, shape: tuple[int, ...]) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(rows.values, rows.ids, shape[0])  # Drops the padding.


def used(rows: Rows, shape: tuple[int, ...]) -> tf.Tensor:
    hits = tf.math.unsorted_segment_sum(tf.ones_like(rows.ids, tf.float32), rows.ids, shape[0])
    return tf.reshape(hits > 0, [shape[0]] + [1] * (len(shape) - 1))
