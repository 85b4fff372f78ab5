"""Training on several machines. This module imports TensorFlow."""

from typing import Any

import tensorflow as tf


class MultiWorkerStrategy(tf.distribute.MultiWorkerMirroredStrategy):
    """`tf.distribute.MultiWorkerMirroredStrategy`, with the two reductions that Keras's `fit` asks for
    and TensorFlow refuses: of a whole batch, and of a scalar along axis 0."""

    def reduce(self, reduce_op: Any, value: Any, axis: int | None) -> Any:
        reduce = super().reduce

        def reduced(part: Any) -> Any:
            is_scalar = self.experimental_local_results(part)[0].shape.rank == 0
            return reduce(reduce_op, part, None if is_scalar else axis)

        return tf.nest.map_structure(reduced, value)
