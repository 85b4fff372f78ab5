"""The driver for JAX."""

import collections
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from keras_gd.backends import backend
from keras_gd.callbacks.probe.driver import Driver, Output, Steps, Traced
from keras_gd.callbacks.probe.row import Detail
from keras_gd.callbacks.probe.step import VECTOR
from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Array


class JaxDriver(Driver):
    """During an epoch on JAX, the state lives in `train_function`'s arguments and not in the variables."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(model)
        self.is_chief = jax.process_index() == 0
        self._state: Any = None
        self._stack: Any = None  # An execution's batches as one. A batch is then known by its place in it.
        self._attached = True

    def begin(self, *arguments: Any) -> None:
        state, iterator = arguments
        self._state, self._attached = tuple(map(list, state)), False
        self._batches = iterator if self.model.steps_per_execution == 1 else iter(self._unpack(iterator))

    def _unpack(self, iterator: Any) -> Any:
        first = next(iterator)
        if internals.is_stack(first) and self.model.jit_compile and not self.model.run_eagerly:
            self._stack = first
            return range(len(jax.tree.leaves(first)[0]))
        return self._unstack(itertools.chain([first], iterator))

    def _unstack(self, iterator: Any) -> list[Any]:
        """Keras knows how it packs an execution's batches: an eager step that only collects them."""
        batches = []

        def collect(state: None, batch: Any) -> tuple[None, None]:
            return batches.append(batch), None  # type: ignore[func-returns-value]

        self._function(collect, **{internals.EAGER_SETTING: True})(None, iterator)
        return batches

    def release(self) -> None:
        super().release()
        self._stack = None

    def whole(self, batch: Any) -> Any:
        return batch if self._stack is None else _sliced(self._stack, batch)

    def step(self, detail: Detail, batch: Any, steering: np.ndarray | None) -> Output:
        if self._stack is None:
            # It may be asked for in a later execution, which has a stack.
            return super().step(detail, batch, steering)._replace(batch=lambda: batch)
        output = self._from_stack([batch], [detail], steering)
        return output._replace(batch=functools.partial(_sliced, self._stack, batch))

    def can_loop(self) -> bool:
        return self._stack is not None

    def loop(self, details: list[Detail], steerings: np.ndarray | None) -> Output:
        places = list(itertools.islice(self._batches, len(details)))
        if not places:
            raise StopIteration
        count = len(places)
        return self._from_stack(places, details[:count], None if steerings is None else steerings[:count])

    def _from_stack(self, places: list[int], details: list[Detail], steerings: np.ndarray | None) -> Output:
        loop, steps = self._looped(_loop, details, steerings is not None)
        plan = self._plan(details, steerings)
        numbers, self.logs, self._state = loop(self._detach(), self._stack, places[0], plan)
        return Output([steps[detail].step.decoder() for detail in details], numbers)

    def end(self) -> Any:
        state, self._state = self._detach(), None
        self._attached = True  # Keras sees to that before callbacks touch the model.
        # After each step, Keras searches the state's lists for layers, which can take longer than the step.
        return self.logs, tuple(map(collections.deque, state))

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

    def _run(self, traced: Traced, batch: Any) -> dict[str, Any]:
        logs, self._state = traced(self._detach(), iter([batch]))
        return logs


@jax.jit
def _sliced(stack: Any, place: Array) -> Any:
    return jax.tree.map(lambda part: part[place], stack)


def _loop(steps: Steps, steered: bool) -> Callable[..., Any]:
    """Each kind of step has its own inner loop, in which XLA updates the state in place."""

    def loop(state: Any, stack: Any, first: Array, plan: Array) -> Any:
        def step(detail: Detail, state: Any, made: Array) -> tuple[dict[str, Any], Any]:
            batch = _sliced(stack, first + made)
            return steps[detail](state, iter([(batch, plan[made, 1:]) if steered else batch]))

        def is_next(detail: Detail, carry: Any) -> Array:
            return plan[carry[0], 0] == int(detail)

        def recorded_step(detail: Detail, carry: Any) -> Any:
            made, filled, numbers, _, state = carry
            logs, state = step(detail, state, made)
            vector = logs.pop(VECTOR)[0]
            numbers = jax.lax.dynamic_update_slice(numbers, vector, [filled])
            return made + 1, filled + len(vector), numbers, logs, state

        def each_kind(carry: Any) -> Any:
            for detail in steps:
                carry = jax.lax.while_loop(
                    functools.partial(is_next, detail), functools.partial(recorded_step, detail), carry
                )
            return carry

        shapes, _ = jax.eval_shape(functools.partial(step, max(steps)), state, first)
        logs = jax.tree.map(jnp.zeros_like, shapes)
        start = 0, 0, jnp.tile(logs.pop(VECTOR)[0], len(plan)), logs, state
        return jax.lax.while_loop(lambda carry: plan[carry[0], 0] >= 0, each_kind, start)[2:]

    return jax.jit(loop, donate_argnums=0)
