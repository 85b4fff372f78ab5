"""The TensorFlow backend. It works on resource handles, so each replica updates its own copy."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_gd.backends.base import LARGE, Backend, Cell, Rows
from keras_gd.backends.kernels import AdamKernel, Kernel, MomentumKernel
from keras_gd.backends.tensorflow import shared, sparse
from keras_gd.backends.tensorflow.arrays import TensorFlowArrays
from keras_gd.backends.tensorflow.copier import TensorFlowCopier
from keras_gd.support.arrays import Array, Variable, working_dtype
from keras_gd.support.names import variable_name

xp = TensorFlowArrays()


def _half_square(_: None, x: tf.Tensor, origin: tf.Tensor | None) -> tf.Tensor:
    x = xp.cast(x, working_dtype(x.dtype.name))
    if origin is not None:
        x = x - xp.cast(origin, x.dtype.name)
    return tf.nn.l2_loss(xp.cast(tf.abs(x) if x.dtype.is_complex else x, "float64"))


def _replicas() -> Any:
    """The replica context, if there are several replicas."""
    return (
        tf.distribute.get_replica_context() if tf.distribute.get_strategy().num_replicas_in_sync > 1 else None
    )


def _has_no_handle(cell: Cell) -> bool:
    """Outside `strategy.run`, a mirrored variable stands for all its copies."""
    return isinstance(cell, tf.distribute.DistributedValues) and (
        not tf.distribute.has_strategy() or tf.distribute.in_cross_replica_context()
    )


class TensorFlowBackend(Backend):
    xp = xp
    widest = "float64"
    copier = TensorFlowCopier

    def cell(self, variable: Variable) -> Cell:
        cell = variable.value if isinstance(variable, keras.Variable) else variable
        if isinstance(cell, tf.distribute.DistributedValues):
            return cell
        if (strategy := getattr(cell, "distribute_strategy", None)) and strategy.num_replicas_in_sync > 1:
            raise ValueError(f"keras_gd needs a strategy that mirrors its variables. Received: {strategy}")
        if _replicas() is not None:
            raise ValueError(
                f"Each replica would update the one variable {variable_name(variable)!r}. Create both the "
                "model and the optimizer inside `strategy.scope()`."
            )
        return cell

    def scope_of(self, model: keras.Model) -> contextlib.AbstractContextManager[Any]:
        return model.distribute_strategy.scope()

    def read(self, cell: Cell) -> Array:
        if _has_no_handle(cell):
            return cell.read_value()
        return tf.raw_ops.ReadVariableOp(resource=cell.handle, dtype=cell.dtype)

    def write(self, cell: Cell, value: Array) -> None:
        if _has_no_handle(cell):
            cell.assign(value)
        else:
            tf.raw_ops.AssignVariableOp(resource=cell.handle, value=value)

    def copy(self, cell: Cell) -> Array:
        return self.read(cell)  # TensorFlow copies on the next write.

    def restore(self, cell: Cell, value: Array) -> None:
        self.write(cell, value)

    def tensor(self, value: Any, dtype: str) -> Array:
        if not isinstance(value, tf.Tensor):
            is_tensor = isinstance(value, keras.Variable) or tf.is_tensor(value)
            value = tf.convert_to_tensor(value if is_tensor else np.asarray(value))
        return xp.cast(value, dtype)

    def is_tracing(self) -> bool:
        return not tf.executing_eagerly()

    def current_trace(self) -> Any:
        return tf.compat.v1.get_default_graph() if self.is_tracing() else None

    def is_compiling(self) -> bool:
        return bool(tf.__internal__.get_enclosing_xla_context())

    def as_written[Function: Callable[..., Any]](self, function: Function) -> Function:
        return tf.autograph.experimental.do_not_convert(function)

    def eagerly(self) -> contextlib.AbstractContextManager[Any]:
        return tf.init_scope()

    def shape(self, gradient: Any) -> tuple[int | None, ...] | None:
        is_sparse = isinstance(gradient, tf.IndexedSlices)
        shape = (gradient.values if is_sparse else gradient).shape
        if isinstance(shape, tf.TensorShape):
            if shape.rank is None:
                return None
            shape = shape.as_list()
        return (None, *shape[1:]) if is_sparse else tuple(shape)

    def after(self, values: list[Any]) -> contextlib.AbstractContextManager[Any]:
        traced = list(filter(tf.is_symbolic_tensor, values))
        return tf.control_dependencies([tf.group(traced)]) if traced else contextlib.nullcontext()

    def after_checks(self, values: list[Any]) -> contextlib.AbstractContextManager[Any]:
        return self.after([x for x in values if tf.is_symbolic_tensor(x) and x.op.type == "EnsureShape"])

    def require(self, condition: Array, message: str, value: Array) -> Array:
        # XLA ignores assertions, and on a GPU one would stall every update for a copy to the host.
        if self.is_compiling() or tf.config.list_logical_devices("GPU"):
            return value
        with tf.control_dependencies([tf.debugging.Assert(condition, [message, value])]):
            return tf.ensure_shape(value, ())

    def gradient(self, value: Any, shape: tuple[int, ...], dtype: str) -> Array | Rows:
        if isinstance(value, tf.IndexedSlices):
            ids = tf.convert_to_tensor(value.indices)
            if tf.executing_eagerly() and np.any((ids.numpy() < 0) | (ids.numpy() >= shape[0])):
                raise ValueError(f"A sparse gradient's indices must be in [0, {shape[0]}). Received: {ids}")
            values = tf.ensure_shape(self.tensor(value.values, dtype), [None, *shape[1:]])
            return sparse.merged(tf.ensure_shape(ids, [None]), values, shape[0])
        if isinstance(value, tf.SparseTensor):
            value = tf.sparse.to_dense(tf.sparse.reorder(value))
        tensor = self.tensor(value, dtype)
        return (
            tensor
            if tf.executing_eagerly() or tensor.shape.is_fully_defined()
            else tf.ensure_shape(tensor, shape)
        )

    def dense(self, gradient: Array | Rows, shape: tuple[int, ...]) -> Array:
        return sparse.dense(gradient, shape) if isinstance(gradient, Rows) else gradient

    def used_rows(self, rows: Rows, shape: tuple[int, ...]) -> Array:
        return sparse.used(rows, shape)

    # TensorFlow's own sparse kernels would make every later read of the variable copy it. `scatter` runs only
    # under XLA, which skips the padding's ids and updates in place.
    def gather(self, cell: Cell, ids: Array) -> Array:
        return tf.gather(self.read(cell), tf.maximum(ids, 0))

    def scatter(self, cell: Cell, ids: Array, values: Array) -> None:
        self.write(cell, tf.tensor_scatter_nd_update(self.read(cell), ids[:, None], values))

    def on_all_replicas(self, condition: Array) -> Array:
        return self.sum_over_replicas([tf.cast(~condition, tf.float32)])[0] == 0

    def sum_over_replicas(self, gradients: list[Any]) -> list[Any]:
        replicas = _replicas()
        return gradients if replicas is None else replicas.all_reduce(tf.distribute.ReduceOp.SUM, gradients)

    def norms(self, arrays: Sequence[Array], origins: Sequence[Array] | None = None) -> Array:
        def half_square(x: tf.Tensor, origin: tf.Tensor | None) -> tf.Tensor:
            if (x.shape.num_elements() or 0) < LARGE:
                return _half_square(None, x, origin)
            return shared.call(_half_square, None, (x, origin), xla=True)  # No float64 copy is made.

        return tf.sqrt(2 * tf.stack(list(map(half_square, arrays, origins or [None] * len(arrays)))))

    def eager_norms(self, arrays: Sequence[Array], origins: Sequence[Array] | None = None) -> Array:
        return self._traced_norms(tuple(x.shape for x in arrays))(arrays, origins)

    @functools.lru_cache(maxsize=16)  # noqa: B019 (there is one backend, and it lives on)
    def _traced_norms(self, shapes: tuple[tf.TensorShape, ...]) -> Callable[..., Array]:
        return tf.function(self.norms, autograph=False)

    def when(self, condition: Array, action: Callable[[], None], cells: Sequence[Cell]) -> None:
        tf.cond(condition, action, lambda: None)

    def call(self, function: Callable[..., Any], fixed: Hashable, *arguments: Any, large: bool) -> Any:
        return shared.call(function, fixed, arguments, xla=large)

    def fuses(self, dtype: str, decays: bool = False) -> bool:
        return dtype in ("float32", "float64") and not decays

    def run_kernel(
        self, kernel: Kernel, cells: Sequence[Sequence[Cell]], gradients: Sequence[Array], decay: Array = None
    ) -> None:
        def scalars(**values: Array) -> dict[str, Any]:
            return {name: tf.convert_to_tensor(value, gradients[0].dtype) for name, value in values.items()}

        names: tuple[str, ...]
        if isinstance(kernel, AdamKernel):
            operation, names = tf.raw_ops.ResourceApplyAdam, ("var", "m", "v", "grad")
            fixed = scalars(lr=kernel.rate, beta1=kernel.beta, beta2=kernel.rho, epsilon=kernel.epsilon)
            fixed |= scalars(beta1_power=0, beta2_power=0)
        elif isinstance(kernel, MomentumKernel):
            operation, names = tf.raw_ops.ResourceApplyKerasMomentum, ("var", "accum", "grad")
            fixed = scalars(lr=kernel.rate, momentum=kernel.beta) | {"use_nesterov": kernel.nesterov}
        else:
            operation, names = tf.raw_ops.ResourceApplyGradientDescent, ("var", "delta")
            fixed = scalars(alpha=kernel.rate)
        for own, gradient in zip(cells, gradients, strict=True):
            operation(**dict(zip(names, [*(cell.handle for cell in own), gradient], strict=True)), **fixed)

    def compiled(self, update: Callable[..., None], cells: Sequence[Cell]) -> Callable[..., None]:
        traced = tf.function(update, autograph=False, reduce_retracing=True)
        # Under a strategy, a trace would be tied to one replica's handles.
        return lambda *arguments: (update if tf.distribute.has_strategy() else traced)(*arguments)
