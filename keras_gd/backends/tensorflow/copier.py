"""Copies of large variables, in memory that is used again."""

import weakref

import tensorflow as tf

from keras_gd.backends.base import LARGE, Cell, Copier
from keras_gd.backends.tensorflow import shared
from keras_gd.support.arrays import Array


def _overwrite(_: None, spare: Cell, cell: Cell) -> None:
    value = tf.raw_ops.ReadVariableOp(resource=cell.handle, dtype=cell.dtype)
    tf.raw_ops.AssignVariableOp(resource=spare.handle, value=value)


def _destroy(spares: dict[int, shared.Handle]) -> None:
    with tf.init_scope():
        for spare in spares.values():
            tf.raw_ops.DestroyResourceOp(resource=spare.handle)


class TensorFlowCopier(Copier):
    def __call__(self, cell: Cell) -> Array:
        is_alone_on_cpu = "CPU" in cell.device and not tf.distribute.has_strategy()
        if cell.shape.num_elements() < LARGE or not is_alone_on_cpu or self._backend.is_compiling():
            return super().__call__(cell)
        if not self._spares:  # TensorFlow would keep them for ever after a `fit` that failed.
            weakref.finalize(self, _destroy, self._spares).atexit = False
        if id(cell) not in self._spares:
            with tf.init_scope(), tf.device(cell.device):
                self._spares[id(cell)] = shared.new_handle(cell.shape, cell.dtype)
        spare = self._spares[id(cell)]
        tf.cond(
            tf.raw_ops.VarIsInitializedOp(resource=spare.handle),
            lambda: shared.call(_overwrite, None, (spare, cell), xla=True),  # Only XLA writes in place.
            lambda: _overwrite(None, spare, cell),
        )
        return tf.ensure_shape(self._backend.read(spare), cell.shape)

    def release(self) -> None:
        """The handles stay, since traces hold them."""
        _destroy(self._spares)
