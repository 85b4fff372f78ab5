"""The driver for TensorFlow."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_gd.backends import backend
from keras_gd.backends.tensorflow.autograph import converted
from keras_gd.backends.tensorflow.shared import new_handle
from keras_gd.callbacks.probe.driver import Driver, Output, Steps, Traced
from keras_gd.callbacks.probe.row import Detail
from keras_gd.callbacks.probe.step import VECTOR, Patch
from keras_gd.support.arrays import Array


class TensorFlowDriver(Driver):
    def __init__(self, model: keras.Model) -> None:
        super().__init__(model)
        self._strategy = model.distribute_strategy
        self.is_chief = self._strategy.extended.should_save_summary is not False
        self._is_eager = model.run_eagerly or tf.config.functions_run_eagerly()
        self._may_nest = not self._is_eager and self._strategy.num_replicas_in_sync == 1

    def next_batch(self) -> Any:
        if self.model.steps_per_execution == 1 and isinstance(self._batches, tf.data.Iterator):
            return next(self._batches)  # One op, not three; but it would log each end of the data.
        optional = self._batches.get_next_as_optional()  # type: ignore[attr-defined]
        if not optional.has_value():
            raise StopIteration
        return optional.get_value()

    def begin(self, *arguments: Any) -> None:
        (self._batches,) = arguments

    def whole(self, batch: Any) -> Any:
        if 1 < self._strategy.num_replicas_in_sync > len(self._strategy.extended.worker_devices):
            return None

        def join(part: Any) -> Any:
            if isinstance(part, tf.distribute.DistributedValues):
                return tf.concat(self._strategy.experimental_local_results(part), 0)
            return None if isinstance(part, tf.experimental.Optional) else part

        return tf.nest.map_structure(join, batch)

    def trace_ahead(self, batch: Any, steered: bool) -> None:
        if not self._is_eager:
            step = _nested(self._traced(Detail.LOSS, steered))
            step.get_concrete_function((batch, self._tensor(np.zeros(2))) if steered else batch)

    def can_loop(self) -> bool:
        # The logs of an earlier step give the loop its shapes.
        return bool(self.logs) and self._may_nest

    def _run(self, traced: Traced, batch: Any) -> dict[str, Any]:
        """Batches like the first go straight to their graph. On a small model, `tf.function` spends more on
        looking at its arguments than all the callbacks cost."""
        if self._may_nest and self.model.steps_per_execution > 1:
            return self._like_the_loop(traced)(batch)
        tensors = tf.nest.flatten(batch)
        if not (self._may_nest and all(isinstance(x, tf.Tensor) for x in tensors)):
            return super()._run(traced, batch)
        kind, cache = tf.nest.map_structure(lambda x: (x.dtype, *x.shape), batch), self._cache()
        if traced not in cache:
            cache[traced] = kind, _nested(traced).get_concrete_function(batch)
        usual, graph = cache[traced]
        if kind != usual:
            return super()._run(traced, batch)
        return graph.inference_fn.call_preflattened(tensors + graph.captured_inputs)

    def _like_the_loop(self, traced: Traced) -> Callable[[Any], dict[str, Any]]:
        """The step with no more knowledge of the batch's shape than a loop has. Keras weights each output's
        loss by the batch size only if that is known."""
        spec, cache = self._batches.element_spec, self._cache()  # type: ignore[attr-defined]
        spec = (spec, tf.TensorSpec([2], tf.float64)) if traced.step.is_steered else spec
        key = traced, repr(spec)
        if key not in cache:
            cache[key] = _nested(traced, input_signature=[spec])
        return cache[key]

    def loop(self, details: list[Detail], steerings: np.ndarray | None) -> Output:
        loop, steps = self._looped(_loop, details, steerings is not None)
        made, numbers, self.logs = loop(self._batches, tf.constant(self._plan(details, steerings)), self.logs)
        if not int(made):
            raise StopIteration
        return Output([steps[detail].step.decoder() for detail in details[: int(made)]], numbers)

    def _tensor(self, steering: np.ndarray) -> Array:
        return tf.constant(steering)

    def _inlined(self) -> list[Patch]:
        methods = {
            name: one for kind in reversed(type(self.model).__mro__) for name, one in vars(kind).items()
        }
        return [
            (self.model, name, converted(types.MethodType(method.python_function, self.model)))
            for name, method in methods.items()
            if isinstance(method, tf.types.experimental.PolymorphicFunction)
            and (name == "train_step" or _calls_apply(method.python_function))
        ]

    def _export(self, tensor: Array) -> Callable[[], Array]:
        """A custom step may put `apply` in a `tf.cond`, which a tensor can leave only through a variable."""
        if tf.executing_eagerly() or not getattr(tensor.graph, "is_control_flow_graph", False):
            return lambda: tensor
        with tf.init_scope():
            cell = new_handle(tensor.shape, tensor.dtype)
            backend.write(cell, tf.zeros(tensor.shape, tensor.dtype))
        backend.write(cell, tensor)

        def fetch() -> Array:
            value = tf.ensure_shape(backend.read(cell), tensor.shape)
            backend.write(cell, tf.zeros_like(value))
            return value

        return fetch


def _calls_apply(function: Callable[..., Any]) -> bool:
    return inspect.isfunction(function) and bool({"apply", "apply_gradients"} & {*function.__code__.co_names})


def _step(traced: Traced, batch: Any) -> dict[str, Any]:
    return dict(traced([batch]))


def _nested(traced: Traced, **options: Any) -> Any:
    return tf.function(functools.partial(_step, traced), autograph=False, **options)


def _loop(steps: Steps, steered: bool) -> Callable[..., Any]:
    """Each kind of step has its own inner loop. A branch would walk the other kinds' graphs at each step."""

    def loop(iterator: Any, plan: tf.Tensor, logs: dict[str, Any]) -> Any:
        details, steerings = plan[:, 0], plan[:, 1:]

        def is_next(detail: Detail, made: tf.Tensor, has_data: tf.Tensor, *_: Any) -> tf.Tensor:
            return has_data & (tf.gather(details, made) == float(detail))

        def step(detail: Detail, made: tf.Tensor, _: tf.Tensor, vectors: tf.TensorArray, logs: Any) -> Any:
            optional = iterator.get_next_as_optional()

            def train() -> Any:
                batch = optional.get_value()
                new = _step(steps[detail], (batch, steerings[made]) if steered else batch)
                return made + 1, True, vectors.write(made, new.pop(VECTOR)[0]), new

            return tf.cond(optional.has_value(), train, lambda: (made, False, vectors, logs))

        def each_kind(*carry: Any) -> Any:
            for detail in steps:
                carry = tf.while_loop(
                    functools.partial(is_next, detail), functools.partial(step, detail), carry
                )
            return carry

        vectors = tf.TensorArray(tf.float64, 0, dynamic_size=True, infer_shape=False, element_shape=[None])
        start = tf.constant(0), tf.constant(True), vectors, logs
        made, _, vectors, logs = tf.while_loop(
            lambda made, has_data, *_: has_data & (details[made] >= 0), each_kind, start
        )
        return made, vectors.concat(), logs

    return tf.function(loop, autograph=False, reduce_retracing=True)
