"""The shape of an update rule: pure functions, free of any backend."""

import abc
from typing import ClassVar

from keras_gd.backends.kernels import Kernel
from keras_gd.support.arrays import Array, Arrays

State = tuple[Array, ...]


class UpdateRule(abc.ABC):
    """(gradient, state, rate) → (move, new state). Rules are frozen dataclasses; all state starts at zero.

    One update calls `coefficients` once and `step` for each variable. A rule with `shared` state then has
    its `sums` added over the variables and handed to `advance`.
    """

    shared: ClassVar[tuple[str, ...]] = ()  # Scalars that belong to no one variable.
    real_slots: ClassVar[tuple[str, ...]] = ()  # Slots that stay real for a complex variable.

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of the arrays kept for each variable."""
        return ()

    @property
    def has_kernel(self) -> bool:
        return False

    @abc.abstractmethod
    def coefficients(self, xp: Arrays, rate: Array, t: Array, shared: State) -> State:
        """The scalars of update number `t`, counted from 1. All have the real dtype of the arithmetic."""

    @abc.abstractmethod
    def step(self, xp: Arrays, g: Array, state: State, coefficients: State) -> tuple[Array, State]:
        """One variable's move and new state, element by element."""

    def step_size(self, rate: Array, coefficients: State) -> Array:
        """The rate that weight decay is relative to."""
        return rate

    def kernel(self, xp: Arrays, coefficients: State) -> Kernel:
        """The fused kernel that computes `step`, if `has_kernel`."""
        raise NotImplementedError

    def constrained(self, xp: Arrays, state: State, correction: Array) -> State:
        """The state after a constraint has added `correction` to the move."""
        return state

    def step_from(
        self, xp: Arrays, w: Array, g: Array, state: State, coefficients: State
    ) -> tuple[Array, State, State]:
        """`step` and `sums` for a variable, which others may move too. Most rules can ignore where it is."""
        move, new_state = self.step(xp, g, state, coefficients)
        return move, new_state, self.sums(xp, g, state, new_state)

    def rest(self, xp: Arrays, state: State, coefficients: State) -> tuple[State, State]:
        """For a rule with `shared` state: the new state and the sums of a variable without a gradient."""
        return state, ()

    def sums(self, xp: Arrays, g: Array, state: State, new_state: State) -> State:
        """One variable's share of the sums that `advance` needs."""
        return ()

    def advance(self, xp: Arrays, shared: State, sums: State, coefficients: State) -> State:
        """The new shared state."""
        return ()
