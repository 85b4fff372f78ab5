"""Runs one execution of `fit` batch by batch, so that the host can act between any two updates."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_gd.backends import backend
from keras_gd.callbacks.probe.row import Detail
from keras_gd.callbacks.probe.step import VECTOR, Decoded, Decoder, Patch, ProbedStep, patched
from keras_gd.support.arrays import Array


class Output(NamedTuple):
    """The vectors of one or more steps, end to end and still on the device."""

    decoders: list[Decoder]
    numbers: Array
    batch: Callable[[], Any] | None = None  # Gives that of a single step, `whole`.

    def steps(self) -> Iterator[Decoded]:
        numbers = iter(backend.numbers(self.numbers))
        return (decode(numbers) for decode in self.decoders)


class Traced(NamedTuple):
    step: ProbedStep
    function: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        """Any call may trace the step anew, so its taps are always in place."""
        with patched(self.step.patches):
            return self.function(*arguments)


Steps = dict[Detail, Traced]


class Driver:
    """What the backends share, and defaults for a `train_function` that takes a list of batches."""

    is_chief = True

    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self.logs: dict[str, Any] = {}
        self._used: dict[Detail, ProbedStep] = {}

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

    def close(self) -> None:
        """Frees what the traces hold only for the length of a `fit`."""
        for step in self._used.values():
            step.copier.release()

    def attach(self) -> None:
        """Makes the model's variables current, to be read or assigned."""

    def next_batch(self) -> Any:
        return next(self._batches)

    def whole(self, batch: Any) -> Any:
        """A batch as plain tensors, or None if part of it is on other machines."""
        return batch

    def total(self, variable: keras.Variable) -> float:
        """A metric's variable, summed over all replicas."""
        return float(variable.numpy())

    def step(self, detail: Detail, batch: Any, steering: np.ndarray | None) -> Output:
        traced = self._traced(detail, steering is not None)
        self.logs = dict(self._run(traced, batch if steering is None else (batch, self._tensor(steering))))
        return Output([traced.step.decoder()], self.logs.pop(VECTOR), lambda: self.whole(batch))

    def trace_ahead(self, batch: Any, steered: bool) -> None:
        """Creates the variables of a custom step without running it, where a trace does that."""

    def can_loop(self) -> bool:
        """Whether `loop` is worth calling."""
        return False

    def loop(self, details: list[Detail], steerings: np.ndarray | None) -> Output:
        """A step for each detail, as far as the batches last, without a return to Python."""
        raise NotImplementedError

    def _looped(
        self, make: Callable[[Steps, bool], Callable[..., Any]], details: list[Detail], steered: bool
    ) -> tuple[Callable[..., Any], Steps]:
        """A loop with every kind of step that this `fit` has needed, so that one trace serves it all."""
        kinds = sorted({Detail.LOSS, *details, *self._used})
        steps = {detail: self._traced(detail, steered) for detail in kinds}
        cache, key = self._cache(), (*steps, "loop", steered)
        if key not in cache:
            cache[key] = make(steps, steered)
        return cache[key], steps

    def _plan(self, details: list[Detail], steerings: np.ndarray | None) -> np.ndarray:
        """For each step a row: its detail, then its steering. Rows of −1 fill it up to a fixed length."""
        plan = np.full((self.model.steps_per_execution + 1, 3), -1, backend.widest)
        plan[: len(details), 0], plan[: len(details), 1:] = details, 0 if steerings is None else steerings
        return plan

    def _tensor(self, steering: np.ndarray) -> Array:
        raise NotImplementedError

    def _run(self, traced: Traced, batch: Any) -> dict[str, Any]:
        return traced([batch])

    def _inlined(self) -> list[Patch]:
        """For methods of the model that would hide their update from the taps in a trace of their own."""
        return []

    def _export(self, tensor: Array) -> Callable[[], Array]:
        return lambda: tensor

    def _cache(self) -> dict[Any, Any]:
        """It lives on the model's own function, which Keras drops whenever a trace would be stale."""
        return vars(self.model.train_function).setdefault("keras_gd_traces", {})

    def _traced(self, detail: Detail, steered: bool) -> Traced:
        cache = self._cache()
        if (detail, steered) not in cache:
            self.attach()  # Keras reads their shardings.
            with patched(inlined := self._inlined()):
                step = ProbedStep(self.model, detail, steered, self._export)
            step.patches += [patch for patch in inlined if patch[1] != "train_step"]
            cache[detail, steered] = Traced(step, self._function(step.train_step, steps_per_execution=1))
        self._used[detail] = cache[detail, steered].step
        return cache[detail, steered]

    def _function(self, train_step: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
        """What Keras makes of a `train_step`. The model is left as it was."""
        shadows = {"train_step": train_step, "train_function": None} | settings
        with patched([(self.model, name, value) for name, value in shadows.items()]):
            self.model.make_train_function()
            return self.model.train_function


def driver_for(model: keras.Model) -> Driver:
    if keras.backend.backend() == "tensorflow":
        from keras_gd.callbacks.probe.tensorflow_driver import TensorFlowDriver

        return TensorFlowDriver(model)
    if keras.backend.backend() == "jax":
        from keras_gd.callbacks.probe.jax_driver import JaxDriver

        return JaxDriver(model)
    from keras_gd.callbacks.probe.torch_driver import TorchDriver

    return TorchDriver(model)
