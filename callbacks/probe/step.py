"""The model's own `train_step`, with taps on its loss and its optimizers that turn into one vector."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras

from keras_gd.backends import backend
from keras_gd.backends.base import entries
from keras_gd.callbacks.probe.batch_loss import BatchLoss
from keras_gd.callbacks.probe.call_order import CallOrder
from keras_gd.callbacks.probe.row import Applied, Detail, Norms
from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Array, Variable

xp = backend.xp
VECTOR = "keras_gd_probe"  # Its key in the logs. It has a batch axis, which several workers average over.
IS_STATELESS = keras.backend.backend() == "jax"

Patch = tuple[Any, str, Any]
Layout = list[tuple[keras.Optimizer, list[Variable]]]  # The `apply` calls of a step.
Decoded = tuple[float | None, float, list[Applied]]  # The batch's loss and size, and what each call did.
Decoder = Callable[[Iterator[float]], Decoded]


@contextlib.contextmanager
def patched(patches: list[Patch]) -> Iterator[None]:
    """Shadows objects' attributes, unseen by Keras's tracking, and puts back what was there."""
    before: list[tuple[Any, str, bool, Any]]
    before = [(vars(owner), name, name in vars(owner), vars(owner).get(name)) for owner, name, _ in patches]
    try:
        for owner, name, value in patches:
            owner.__dict__[name] = value
        yield
    finally:
        for attributes, name, was_there, value in before:
            attributes[name] = value
            if not was_there:
                del attributes[name]


def optimizers_of(model: keras.Model) -> list[keras.Optimizer]:
    """`model.optimizer`, then those that a custom `train_step` keeps beside it, as a GAN's does."""
    held = [model.optimizer] + ([] if IS_STATELESS else list(vars(model).values()))
    found = {id(item): item for item in held if isinstance(item, keras.Optimizer)}
    wrapped = {
        id(part)
        for item in found.values()
        for part in (internals.inner(item), *internals.movers(item))
        if part is not item
    }
    return [item for key, item in found.items() if key not in wrapped]


class _Section(NamedTuple):
    """The part of the vector that one `apply` call gave."""

    optimizer: keras.Optimizer
    variables: list[Variable]
    fetch: Callable[[], Array]


class ProbedStep:
    """Stands in for `train_step`. It is traced once and serves every later `fit`.

    Args:
        model: The compiled model.
        detail: What to measure.
        steered: Whether a batch comes as (batch, [a, b]), to be trained at rate a·(optimizer's rate) + b.
        export: Makes a tensor of `apply` available at the end of the step.
    """

    def __init__(
        self,
        model: keras.Model,
        detail: Detail,
        steered: bool,
        export: Callable[[Array], Callable[[], Array]],
    ) -> None:
        self._train_step, self._export = model.train_step, export
        self._detail, self.is_steered = detail, steered
        self.copier = backend.copier(backend)
        self._replica = threading.local()  # `tf.distribute` traces each replica in a thread.
        self._steering: Array = None
        self._reads_rate = False
        self._layout: Layout = []
        method, tap = ("stateless_apply", self._stateless_apply) if IS_STATELESS else ("apply", self._apply)
        self._order = CallOrder(model) if detail is Detail.MOVES else None
        self._loss = BatchLoss(model)
        self.patches: list[Patch] = [
            *(self._order.taps if self._order else []),
            *((o, method, functools.partial(tap, o, getattr(o, method))) for o in optimizers_of(model)),
            *self._loss.taps,
        ]
        for owner in internals.movers(model.optimizer) if steered else []:
            steer = functools.partial(self._steer, getattr(owner, internals.RATE_METHOD))
            self.patches.append((owner, internals.RATE_METHOD, steer))

    @backend.as_written
    def train_step(self, *arguments: Any) -> Any:
        *state, batch = arguments
        if self.is_steered:
            batch, self._steering = batch
        self._replica.sections = []
        self._loss.begin(state[0] if state else None)
        result = self._train_step(*state, batch)
        if self.is_steered and not (self._reads_rate or self._replica.sections) and backend.is_tracing():
            raise ValueError(
                "Callbacks cannot set the rate, since `train_step` does not read that of `model.optimizer`. "
                "If it does so in a function that was compiled earlier, remove that `tf.function` or "
                "`jax.jit`: `fit` compiles the step."
            )
        logs = (result[0] if state else result) or {}
        # Keras averages the vector over replicas, which may have unequal shares of the batch.
        sums = self._loss.end(logs, result[1] if state else None)
        vector = backend.vector(sums, *(section.fetch() for section in self._replica.sections))
        self._layout = [(section.optimizer, section.variables) for section in self._replica.sections]
        self._replica.sections = None
        logs = {**logs, VECTOR: vector if isinstance(vector, list) else xp.stack([vector])}
        return (logs, result[1]) if state else logs

    def decoder(self) -> Decoder:
        """For the vectors of the step as it last ran or was traced."""
        if self._order:
            self._order.learn()
        return functools.partial(_decode, self._detail, self._layout, self._order)

    def _steer(self, own_rate: Callable[[], Array]) -> Array:
        rate, self._reads_rate = own_rate(), True
        dtype = keras.backend.standardize_dtype(getattr(rate, "dtype", backend.widest))
        return backend.tensor(self._steering[0] * backend.scalar(rate) + self._steering[1], dtype)

    def _apply(
        self,
        optimizer: keras.Optimizer,
        apply: Callable[..., Any],
        grads: Any,
        trainable_variables: Any = None,
    ) -> Any:
        grads = list(grads)
        variables = (
            internals.built_for(optimizer) if trainable_variables is None else list(trainable_variables)
        )
        if not optimizer.built:
            optimizer.build(variables)
        finish = self._measure(optimizer, grads, variables)
        result = apply(grads, variables)
        finish()
        return result

    def _stateless_apply(
        self,
        optimizer: keras.Optimizer,
        apply: Callable[..., Any],
        optimizer_variables: Any,
        grads: Any,
        trainable_variables: Any,
    ) -> Any:
        variables = internals.built_for(optimizer)
        if len(variables) != len(trainable_variables):
            return apply(optimizer_variables, grads, trainable_variables)  # It says what is wrong.

        def holding(weights: Any, state: Any) -> keras.StatelessScope:
            return keras.StatelessScope(
                list(zip([*variables, *optimizer.variables], [*weights, *state], strict=True))
            )

        with holding(trainable_variables, optimizer_variables):
            finish = self._measure(optimizer, grads, variables)
        result = apply(optimizer_variables, grads, trainable_variables)
        with holding(*result):
            finish()
        return result

    def _measure(
        self, optimizer: keras.Optimizer, grads: list[Any], variables: list[Variable]
    ) -> Callable[[], None]:
        """Reads what is needed from before an `apply`, and returns what to call after it."""
        counter = backend.cell(internals.calls(optimizer))
        count, rate = backend.copy(counter), backend.scalar(internals.movers(optimizer)[0].learning_rate) + 0
        pairs = [(g, v) for g, v in zip(grads, variables, strict=True) if g is not None and self._detail]
        variables, parts = [variable for _, variable in pairs], []
        cells = [backend.cell(variable) for variable in variables if self._detail is Detail.MOVES]
        before = list(map(self.copier, cells))
        if pairs:
            parts.append(_gradient_norms(optimizer, [g for g, _ in pairs], variables))

        def finish() -> None:
            if cells:
                parts.extend([backend.norms(list(map(backend.read, cells)), before), backend.norms(before)])
            vector = backend.vector([backend.scalar(backend.read(counter) - count), rate], *parts)
            self._replica.sections.append(_Section(optimizer, variables, self._export(vector)))

        return finish


def _decode(detail: Detail, layout: Layout, order: CallOrder | None, numbers: Iterator[float]) -> Decoded:
    """Takes one step's vector off `numbers`."""
    total, samples, applied = next(numbers), next(numbers), []
    for optimizer, variables in layout:
        calls, rate = round(next(numbers)), next(numbers)
        columns = [[next(numbers) for _ in variables] for _ in range((0, 1, 3)[detail])]
        norms = list(map(Norms, variables, *columns)) if columns else []
        if order:
            norms.sort(key=lambda one: order.place(one.variable))
        applied.append(Applied(optimizer, calls, rate, norms))
    return total / samples if samples else None, samples, applied


def _gradient_norms(optimizer: keras.Optimizer, grads: list[Any], variables: list[Variable]) -> Array:
    """Of the update's gradient: summed over replicas, unscaled and accumulated, but not clipped."""
    gradients = list(map(backend.gradient_for, backend.sum_over_replicas(grads), variables))
    scale = backend.tensor(optimizer.scale_loss(1.0), backend.widest)
    batches = internals.inner(optimizer).gradient_accumulation_steps
    if not batches:
        return backend.norms(list(map(entries, gradients))) / scale

    def total(g: Any, variable: Variable) -> Array:
        g = xp.scale(1 / scale, backend.dense(g, tuple(variable.shape)))
        return g + backend.tensor(internals.accumulated_gradient(optimizer, variable), xp.dtype(g))

    return backend.norms(list(map(total, gradients, variables))) / batches
