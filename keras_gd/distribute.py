"""Training on several machines. This module imports TensorFlow."""

from typing import Any

import tensorflow as tf


class MultiWorkerStrategy(tf.distribute.MultiWorkerMirroredStrategy):
    """`tf.distribute.MultiWorkerMirroredStrategy`, with the two reductions that Keras's `fit` asks for
    and TensorFlow refuses: of a whole batch, and of a scalar along axis 0.

    Make it first in each worker's program. Without `TF_CONFIG`, this machine is the only worker.

    >>> import keras, numpy as np
    >>> from keras_gd import GD
    >>> with MultiWorkerStrategy().scope():
    ...     model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
    ...     model.compile(GD(0.1), "mse")
    >>> model.fit(np.ones((8, 1)), np.zeros(8), verbose=0).history
    {'loss': [1.0]}
    """

    def reduce(self, reduce_op: Any, value: Any, axis: int | None) -> Any:
        reduce = super().reduce

        def reduced(part: Any) -> Any:
            is_scalar = self.experimental_local_results(part)[0].shape.rank == 0
            return reduce(reduce_op, part, None if is_scalar else axis)

        return tf.nest.map_structure(reduced, value)
