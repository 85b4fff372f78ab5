"""L-BFGS for the look ahead, which starts beside a stop and has seen enough once it is drawn back there."""

from typing import Any

import numpy as np

from keras_gd.solver.arrays import Vectors
from keras_gd.solver.methods.base import Decision, Origin, Point, Space
from keras_gd.solver.methods.descent import LBFGS
from keras_gd.support.arrays import Array

BACK = 1e-3  # The share of its first distance from home that each coordinate may keep.


class Homing(LBFGS):
    def start(
        self,
        xp: Vectors,
        space: Space,
        point: Point,
        origin: Origin,
        units: Array = None,
        home: Array = np.nan,
    ) -> Any:
        return super().start(xp, space, point, origin, units), home, BACK * abs(point.x - home)

    def propose(
        self, xp: Vectors, space: Space, point: Point, memory: Any, updates: Array
    ) -> tuple[Array, Any]:
        return super().propose(xp, space, point, memory[0], updates)[0], memory

    def judge(self, xp: Vectors, space: Space, point: Point, trial: Point, memory: Any) -> Decision:
        own, home, radius = memory
        accepted, stuck, own = super().judge(xp, space, point, trial, own)
        is_away = xp.largest(xp.no(abs(trial.x - home) <= radius))
        return Decision(accepted, stuck | (accepted & xp.no(is_away)), (own, home, radius))
