"""Keras optimizers as methods. Neither kind touches the optimizer that the user gave."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_gd.optimizers import AutoGD
from keras_gd.optimizers.base import RuleOptimizer
from keras_gd.optimizers.rule import UpdateRule
from keras_gd.problem import Problem, graphs
from keras_gd.problem.box import Box
from keras_gd.solver.arrays import SYMBOLIC, Vectors
from keras_gd.solver.methods.base import Method, Origin, Point, Space
from keras_gd.support import arguments, keras_internals
from keras_gd.support.arrays import Array

Schedule = keras.optimizers.schedules.LearningRateSchedule


@dataclasses.dataclass(frozen=True)
class KerasMethod(Method):
    rate: Any  # A number, or a function from the count of updates to a list of one rate.
    answers_with_best: bool = dataclasses.field()  # Without the base class's default.
    reads_f = False

    def rate_at(self, xp: Vectors, updates: Array) -> Array:
        if not callable(self.rate):
            return self.rate
        if xp is SYMBOLIC:
            return self.rate(updates)[0]
        # Starts that run together have all made the same number of updates.
        return arguments.non_negative("learning_rate", self.rate(np.max(updates))[0])


@dataclasses.dataclass(frozen=True)
class RuleMethod(KerasMethod):
    """One of our optimizers without options: its pure rule, on the whole flat vector."""

    rule: UpdateRule

    def start(self, xp: Vectors, space: Space, point: Point, origin: Origin) -> Any:
        return tuple(np.zeros_like(point.x) for _ in self.rule.slots), (np.float64(0),) * len(
            self.rule.shared
        )

    def propose(
        self, xp: Vectors, space: Space, point: Point, memory: Any, updates: Array
    ) -> tuple[Array, Any]:
        rule, (state, shared) = self.rule, memory
        rate = self.rate_at(xp, updates)

        def coefficients(dtype: str) -> tuple[Array, ...]:
            own_rate, t, *own_shared = (xp.cast(x, dtype) for x in (rate, updates + 1, *shared))
            return rule.coefficients(xp, own_rate, t, tuple(own_shared))

        move, new_state = rule.step(xp, point.g, state, coefficients(space.dtype))
        x = free = point.x + move
        if space.box is not None:
            x = space.nearest(xp, free)
            new_state = rule.constrained(xp, new_state, x - free)
        if shared:
            sums = tuple(xp.cast(total, "float64") for total in rule.sums(xp, point.g, state, new_state))
            shared = rule.advance(xp, shared, sums, coefficients("float64"))
        return x, (tuple(new_state), tuple(shared))


@dataclasses.dataclass(frozen=True)
class ApplyMethod(KerasMethod):
    """Any other optimizer: `update` maps (x, g, *state) to (x, *state) through the `apply` of a copy."""

    update: Callable[..., Sequence[Array]]
    first_state: tuple[np.ndarray, ...]

    def start(self, xp: Vectors, space: Space, point: Point, origin: Origin) -> Any:
        return self.first_state

    def propose(
        self, xp: Vectors, space: Space, point: Point, memory: Any, updates: Array
    ) -> tuple[Array, Any]:
        x, *state = self.update(point.x, point.g, *memory)
        return x, tuple(state)


def method_for(optimizer: keras.optimizers.Optimizer, problem: Problem, has_rule: bool) -> KerasMethod:
    optimizer = keras_internals.inner(optimizer)  # f is not scaled, so nothing is to be unscaled.
    given_rate = keras_internals.given_rate(optimizer)
    rate, answers_with_best = _rate(given_rate), isinstance(optimizer, AutoGD) and not has_rule
    is_free = constraint(problem) is None and not any(leaf.is_complex for leaf in problem.layout.leaves)
    if is_free and isinstance(optimizer, RuleOptimizer) and optimizer.options.are_plain:
        return RuleMethod(rate, answers_with_best, optimizer.rule)
    if keras.backend.backend() != "tensorflow":
        raise ValueError(
            f"`minimize` runs on TensorFlow, so this {type(optimizer).__name__} needs "
            f"KERAS_BACKEND=tensorflow. Keras is using {keras.backend.backend()!r}."
        )
    stand_ins = _stand_ins(problem)
    copy = _fresh_copy(optimizer, given_rate if callable(given_rate) else rate, problem, stand_ins)
    update: Callable[..., Sequence[Array]] = functools.partial(_apply, copy, stand_ins, problem)
    state = tuple(np.asarray(variable.numpy()) for variable in copy.variables)
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in (problem.start, problem.start, *state)]
    update = _traced_if(isinstance(rate, float | graphs.Traced), update, specs)
    return ApplyMethod(rate, answers_with_best, update, state)


def constraint(problem: Problem) -> Callable[[np.ndarray], np.ndarray] | None:
    """The variables' own constraints, as a function of the flat vector."""
    functions = [variable.constraint for variable in problem.function.variables]
    if all(function is None for function in functions):
        return None

    def constrained(x: np.ndarray) -> np.ndarray:
        pairs = zip(functions, problem.layout.split(x), strict=True)
        return problem.layout.join([v if f is None else f(tf.constant(v)) for f, v in pairs]).astype(x.dtype)

    return constrained


def _rate(given: Any) -> Any:
    if not callable(given):
        return arguments.non_negative("learning_rate", given)

    def rate(updates: Array) -> list[tf.Tensor]:
        value = given(tf.cast(updates, tf.int64)) if isinstance(given, Schedule) else given()
        return [tf.cast(tf.convert_to_tensor(value, dtype_hint=tf.float64), tf.float64)]

    # A plain function may read Python's state, which a trace would freeze.
    return _traced_if(isinstance(given, Schedule), rate, [tf.TensorSpec([], tf.float64)])


def _traced_if(
    is_pure: bool, function: Callable[..., Sequence[tf.Tensor]], specs: list[tf.TensorSpec]
) -> Callable[..., Sequence[Array]]:
    if is_pure:
        # Users' code may need values. A fault of its own comes up again when it is called.
        with contextlib.suppress(Exception):
            return graphs.trace(function, specs)
    return lambda *inputs: [np.asarray(output)[()] for output in function(*map(tf.constant, inputs))]


class _Limits(keras.constraints.Constraint):
    """A variable's own constraint, if it has one, and then its bounds, if it has any."""

    def __init__(self, own: Callable[[tf.Tensor], tf.Tensor] | None, sides: list[np.ndarray]) -> None:
        self.own, self.sides = own, sides

    def __call__(self, value: tf.Tensor) -> tf.Tensor:
        value = tf.convert_to_tensor(value)
        value = value if self.own is None else self.own(value)
        return Box(*self.sides).clipped(SYMBOLIC, value) if self.sides else value


def _stand_ins(problem: Problem) -> list[keras.Variable]:
    """A variable for each leaf, since clipping and several optimizers treat each on its own."""
    layout, variables = problem.layout, problem.function.variables
    sides = [layout.split(side) for side in problem.box or ()]
    stand_ins = []
    for index, (leaf, value) in enumerate(zip(layout.leaves, layout.split(problem.start), strict=True)):
        name = variables[index].name.removesuffix(":0") if variables else leaf.name
        name = "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in name)
        stand_ins.append(keras.Variable(np.asarray(value), dtype=leaf.dtype, name=name or "x"))
        own = variables[index].constraint if variables else None
        if sides or own is not None:
            stand_ins[-1].constraint = _Limits(own, [side[index] for side in sides])
    return stand_ins


def _fresh_copy(optimizer: Any, rate: Any, problem: Problem, stand_ins: list[keras.Variable]) -> Any:
    pairs = zip(problem.function.variables, stand_ins, strict=False)
    # One name for all copies, or their graphs would differ and each be compiled anew.
    copy = keras_internals.fresh_copy(
        optimizer, pairs, learning_rate=rate, loss_scale_factor=None, name="copy"
    )
    copy.build(stand_ins)
    return copy


def _apply(
    optimizer: Any, stand_ins: list[keras.Variable], problem: Problem, x: tf.Tensor, g: tf.Tensor, *state: Any
) -> list[tf.Tensor]:
    layout = problem.layout
    values = [*layout.split_tensor(x), *state]
    for variable, value in zip([*stand_ins, *optimizer.variables], values, strict=True):
        variable.value.assign(value, read_value=False)
    for _ in range(optimizer.gradient_accumulation_steps or 1):  # An iteration is one update.
        optimizer.apply(layout.split_tensor(g), stand_ins)
    new_x = layout.join_tensors([variable.value for variable in stand_ins])
    return [new_x, *(tf.convert_to_tensor(variable.value) for variable in optimizer.variables)]
