"""Polyak's heavy ball. It rattles across any count of kinks, and gathers speed along them."""

from typing import NamedTuple

from keras_gd.optimizers.momentum import MomentumRule
from keras_gd.solver.arrays import Vectors
from keras_gd.solver.methods.base import Decision, Method, Origin, Point, Space
from keras_gd.support.arrays import Array

STEPS = 1000
FIRST_BETA, LAST_BETA = 0.98, 0.95
LAST_RATE = 0.003  # As a share of the first.


class Memory(NamedTuple):
    rates: Array  # One for each coordinate.
    velocity: Array


class HeavyBall(Method):
    """It serves the look ahead, in NumPy. Over the second half of its `STEPS` it comes to rest."""

    def start(self, xp: Vectors, space: Space, point: Point, origin: Origin, rates: Array = 1) -> Memory:
        return Memory(rates, xp.zeros_like(point.x))

    def propose(
        self, xp: Vectors, space: Space, point: Point, memory: Memory, updates: Array
    ) -> tuple[Array, Memory]:
        rest = xp.maximum(2 * updates / STEPS - 1, 0.0)
        rule = MomentumRule(xp.where(rest > 0, LAST_BETA, FIRST_BETA), nesterov=False)
        move, _ = rule.step(xp, point.g, (memory.velocity,), (memory.rates * LAST_RATE**rest,))
        if space.box is not None:
            move = xp.where(space.blocks(point.x, move), 0.0, move)
        return space.nearest(xp, point.x + move), memory._replace(velocity=move)

    def judge(self, xp: Vectors, space: Space, point: Point, trial: Point, memory: Memory) -> Decision:
        is_finite = trial.is_finite(xp)
        return Decision(is_finite, xp.no(is_finite), memory)
