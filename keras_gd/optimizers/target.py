"""Variables' steps: the rule, weight decay, a constraint, half precision and sparse gradients."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from keras_gd.backends import backend
from keras_gd.backends.base import LARGE, Cell, Rows
from keras_gd.optimizers.rule import State, UpdateRule
from keras_gd.support.arrays import Array, working_dtype

xp = backend.xp


@dataclasses.dataclass(eq=False)
class Target:
    """A variable, and all that the optimizer keeps for it."""

    shape: tuple[int, ...]
    dtype: str
    decays: bool
    weight: Cell
    slots: tuple[Cell, ...]
    remainder: Cell | None  # What a half-precision weight lost to rounding, so that small moves add up.
    average: Cell | None
    total: Cell | None  # Accumulated gradients.
    used: Cell | None  # The rows of `total` that had a gradient, for `lazy`.

    def __post_init__(self) -> None:
        self.working_dtype = working_dtype(self.dtype)
        self.large = math.prod(self.shape) >= LARGE
        self.cells = (self.weight, *self.slots, *([] if self.remainder is None else [self.remainder]))


class Scalars(NamedTuple):
    coefficients: State
    decay: Array | None  # The share of the weight that weight decay takes.


def new_values(
    rule: UpdateRule,
    values: State,
    g: Array,
    scalars: Scalars,
    mask: Array | None = None,
    constraint: Callable[[Array], Array] | None = None,
) -> tuple[State, State]:
    """The next values of a target's `cells`, and the rule's sums. They change only where `mask` is true."""
    stored, dtype = xp.dtype(values[0]), xp.dtype(g)
    w, state = xp.cast(values[0], dtype), values[1 : 1 + len(rule.slots)]

    def as_stored(x: Array) -> Array:
        return x if stored == dtype else xp.rounded(x, stored)

    if stored != dtype:
        # A remainder that would change the rounding belongs to a weight that was since overwritten.
        w = xp.where(as_stored(w + values[-1]) == values[0], w + values[-1], w)
    move, new_state, sums = rule.step_from(xp, w, g, state, scalars.coefficients)
    old, w = w, w + move if scalars.decay is None else w - xp.scale(scalars.decay, w) + move
    if constraint is not None:
        proposed = as_stored(w)
        allowed = backend.tensor(constraint(proposed), stored)
        if tuple(allowed.shape) != tuple(proposed.shape):
            raise ValueError(
                f"A constraint must keep the shape {proposed.shape}. It returned {allowed.shape}."
            )
        free, w = w, xp.where(allowed == proposed, w, xp.cast(allowed, dtype))
        new_state = rule.constrained(xp, new_state, _taken_off(free - old, w - free, mask))
    new = (as_stored(w), *new_state)
    if stored != dtype:
        new += (w - xp.cast(new[0], dtype),)
    if mask is not None:
        new = tuple(xp.where(mask, after, before) for after, before in zip(new, values, strict=True))
    return new, sums


def _taken_off(move: Array, correction: Array, mask: Array | None) -> Array:
    """What a constraint did to the move. A correction far longer than the move is for a weight that was
    outside before it, as after Keras's initializers or under a soft constraint, and counts as none."""
    excess = xp.inner(correction, correction) - 4 * xp.inner(move, move)
    was_outside = xp.sum(excess if mask is None else xp.where(mask, excess, 0.0)) > 0
    return xp.where(was_outside, 0.0, correction)


def write(cells: tuple[Cell, ...], values: State) -> None:
    for cell, value in zip(cells, values, strict=True):
        backend.write(cell, value)


def step_alike(
    rule: UpdateRule, targets: Sequence[Target], gradients: Sequence[Array], scalars: Scalars
) -> list[State]:
    """The step of dense variables of one dtype, and the rule's sums."""
    cells = [target.cells for target in targets]
    if rule.has_kernel and backend.fuses(targets[0].dtype, decays=scalars.decay is not None):
        backend.run_kernel(rule.kernel(xp, scalars.coefficients), cells, gradients, scalars.decay)
        return []
    if backend.packs():
        return backend.run_packed(functools.partial(new_values, rule, scalars=scalars), cells, gradients)
    return [step_alone(rule, target, g, scalars) for target, g in zip(targets, gradients, strict=True)]


def step_alone(rule: UpdateRule, target: Target, g: Array, scalars: Scalars, mask: Array = None) -> State:
    return backend.call(_step_dense, rule, target.cells, g, scalars, mask, large=target.large)


def _step_dense(
    rule: UpdateRule, cells: tuple[Cell, ...], g: Array, scalars: Scalars, mask: Array | None
) -> State:
    values, sums = new_values(rule, tuple(map(backend.read, cells)), g, scalars, mask)
    write(cells, values)
    return sums


def rest(rule: UpdateRule, target: Target, scalars: Scalars) -> State:
    """A variable without a gradient stays, but still has its share in the rule's sums."""
    return backend.call(_rest, rule, target.slots, scalars, large=target.large)


def _rest(rule: UpdateRule, slots: tuple[Cell, ...], scalars: Scalars) -> State:
    state, sums = rule.rest(xp, tuple(map(backend.read, slots)), scalars.coefficients)
    write(slots, state)
    return sums


def stays_sparse(rule: UpdateRule, target: Target, lazy: bool) -> bool:
    """Whether `step_sparse` serves, and pays. Within one compiled program, its parts would copy the slots."""
    return target.large and not rule.shared and (lazy or not rule.slots or not backend.is_compiling())


def step_sparse(rule: UpdateRule, cells: tuple[Cell, ...], rows: Rows, scalars: Scalars, lazy: bool) -> None:
    """A large variable's step without a dense gradient."""
    if lazy or (not rule.slots and scalars.decay is None):
        backend.call(_step_rows, rule, cells, rows, scalars, large=True)
        return
    # All rows step with gradient 0, and the used ones are written over that. XLA would copy each table
    # that one function both writes and reads for another result, so the slots come after the weights.
    values = backend.call(_new_rows, rule, cells, rows, scalars, large=backend.is_tracing())
    for are_slots in (False, True) if rule.slots else (False,):
        backend.call(_coast, (rule, are_slots), cells, scalars, rows.ids, values, large=True)


def _step_rows(rule: UpdateRule, cells: tuple[Cell, ...], rows: Rows, scalars: Scalars) -> None:
    for cell, value in zip(cells, _new_rows(rule, cells, rows, scalars), strict=True):
        backend.scatter(cell, rows.ids, value)


def _new_rows(rule: UpdateRule, cells: tuple[Cell, ...], rows: Rows, scalars: Scalars) -> State:
    return new_values(rule, tuple(backend.gather(cell, rows.ids) for cell in cells), rows.values, scalars)[0]


def _coast(
    fixed: tuple[UpdateRule, bool], cells: tuple[Cell, ...], scalars: Scalars, ids: Array, used: State
) -> None:
    (rule, are_slots), zero = fixed, backend.tensor(0, working_dtype(xp.dtype(cells[0])))
    values, _ = new_values(rule, tuple(map(backend.read, cells)), zero, scalars)
    for place, cell in enumerate(cells):
        if (1 <= place <= len(rule.slots)) == are_slots:
            backend.write(cell, values[place])
            backend.scatter(cell, ids, used[place])
