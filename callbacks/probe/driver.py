"""Runs one execution of `fit` batch by batch, so that the host can act between any two updates."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_gd.backends import backend
from keras_gd.callbacks.probe.row import Detail
from keras_gd.callbacks.probe.step import VECTOR, ProbedStep, patched
from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Array


class Output(NamedTuple):
    """A step's vector, or several as rows, still on the device."""

    step: ProbedStep
    layout: Any
    vectors: Array


class Traced(NamedTuple):
    step: ProbedStep
    function: Callable[..., Any]


class Driver:
    """The driver for PyTorch, whose `train_function` takes a list of batches."""

    is_chief = True

    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self.logs: dict[str, Any] = {}

    def begin(self, *arguments: Any) -> None:
        """Takes the arguments of `train_function`."""
        self._batches: Iterator[Any] = iter(arguments[0])

    def end(self) -> Any:
        """What `train_function` returns."""
        return self.logs

    def abandon(self) -> None:
        """Leaves the model whole after an exception."""

    def release(self) -> None:
        """Lets go of the data. Freeing a `tf.data` iterator blocks for about as long as it has lived."""
        self._batches = iter(())

    def attach(self) -> None:
        """Makes the model's variables current, to be read or assigned."""

    def next_batch(self) -> Any:
        return next(self._batches)

    def whole(self, batch: Any) -> Any:
        """A batch as plain tensors, or None if part of it is on other machines."""
        return batch

    def step(self, detail: Detail, batch: Any, steering: np.ndarray | None) -> Output:
        traced = self._traced(detail, steering is not None)
        self.logs = dict(self._run(traced, batch if steering is None else (batch, self._tensor(steering))))
        return Output(traced.step, traced.step.layout, self.logs.pop(VECTOR))

    def can_loop(self) -> bool:
        """Whether `loop` is worth calling."""
        return False

    def loop(self, detail: Detail, count: int, steerings: np.ndarray | None) -> Output:
        """Up to `count` steps without a return to Python."""
        raise NotImplementedError

    def _tensor(self, steering: np.ndarray) -> Array:
        return backend.tensor(steering, backend.widest)

    def _run(self, traced: Traced, batch: Any) -> dict[str, Any]:
        with patched(traced.step.patches):
            return self._call(traced.function, batch)

    def _call(self, function: Callable[..., Any], batch: Any) -> dict[str, Any]:
        return function([batch])

    def _export(self, tensor: Array) -> Callable[[], Array]:
        return lambda: tensor

    def _cache(self) -> dict[Any, Any]:
        """It lives on the model's own function, which Keras drops whenever a trace would be stale."""
        return vars(self.model.train_function).setdefault("keras_gd_traces", {})

    def _traced(self, detail: Detail, steered: bool) -> Traced:
        cache = self._cache()
        if (detail, steered) not in cache:
            self.attach()  # Keras reads their shardings.
            step = ProbedStep(self.model, detail, steered, self._export)
            cache[detail, steered] = Traced(step, self._function(step.train_step, steps_per_execution=1))
        return cache[detail, steered]

    def _function(self, train_step: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
        """What Keras makes of a `train_step`. The model is left as it was."""
        shadows = {"train_step": train_step, "train_function": None} | settings
        with patched([(self.model, name, value) for name, value in shadows.items()]):
            self.model.make_train_function()
            return self.model.train_function


class JaxDriver(Driver):
    """During an epoch on JAX, the state lives in `train_function`'s arguments and not in the variables."""

    def __init__(self, model: keras.Model) -> None:
        import jax

        super().__init__(model)
        self.is_chief = jax.process_index() == 0
        self._state: Any = None
        self._attached = True

    def begin(self, *arguments: Any) -> None:
        (self._state, iterator), self._attached = arguments, False
        self._batches = iterator if self.model.steps_per_execution == 1 else iter(self._unstack(iterator))

    def _unstack(self, iterator: Any) -> list[Any]:
        """Keras knows how it packs an execution's batches: an eager step that only collects them."""
        batches = []

        def collect(state: None, batch: Any) -> tuple[None, None]:
            return batches.append(batch), None  # type: ignore[func-returns-value]

        self._function(collect, **{internals.EAGER_SETTING: True})(None, iterator)
        return batches

    def end(self) -> Any:
        state, self._state = self._detach(), None
        self._attached = True  # Keras sees to that before callbacks touch the model.
        return self.logs, state

    def abandon(self) -> None:
        self.attach()
        internals.keep_variables_on_jax(self.model)

    def attach(self) -> None:
        if not self._attached:
            for variables, values in zip(self._variables(), self._state, strict=True):
                for variable, value in zip(variables, values, strict=True):
                    variable.assign(value)
            self._attached = True

    def _detach(self) -> Any:
        if self._attached:
            self._state = tuple([variable.value for variable in group] for group in self._variables())
            self._attached = False
        return self._state

    def _variables(self) -> tuple[list[Any], ...]:
        model = self.model
        return (
            model.trainable_variables,
            model.non_trainable_variables,
            model.optimizer.variables,
            model.metrics_variables,
        )

    def _tensor(self, steering: np.ndarray) -> Array:
        return steering.astype(backend.widest)

    def _call(self, function: Callable[..., Any], batch: Any) -> dict[str, Any]:
        logs, self._state = function(self._detach(), iter([batch]))
        return logs


def driver_for(model: keras.Model) -> Driver:
    if keras.backend.backend() == "tensorflow":
        from keras_gd.callbacks.probe.tensorflow_driver import TensorFlowDriver

        return TensorFlowDriver(model)
    return JaxDriver(model) if keras.backend.backend() == "jax" else Driver(model)
