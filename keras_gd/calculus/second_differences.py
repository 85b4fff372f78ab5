"""The Hessian by differences. Standard errors come from its inverse, which needs many digits of it."""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np

from keras_gd.calculus import differences
from keras_gd.problem import Problem
from keras_gd.problem.differences import slope
from keras_gd.problem.smoothness import Field

HALVINGS, GROWTH = 24, 10
RESOLVED = 0.01  # Estimates that agree to this share show f's curvature, and not its noise or its shape.
UNEVEN = 1e8  # How much more one coordinate's step may raise f than another's, before rounding hides that.


def hessian(problem: Problem, x: np.ndarray) -> np.ndarray:
    """Central differences of the user's gradient, or of differences of f."""
    f, eps, nearest = differences.values(problem), problem.eps, problem.function.nearest
    center = f(x)
    sizes = differences.sizes(f, x, center, eps, nearest)
    if problem.method != "function":
        return _Surface(f, x, abs(center), eps, nearest).hessian(sizes)
    matrix = differences.columns(differences.gradients(problem), x, sizes, eps, nearest, x.shape)
    matrix += matrix.T
    matrix /= 2
    return matrix


class _Trial(NamedTuple):
    """The second derivative along one axis, by one step."""

    step: float
    value: float
    error: float
    rounding: float  # Its part of the error.

    @property
    def gap(self) -> float:
        return self.error / abs(self.value) if abs(self.value) > 0 else math.inf

    def is_faint(self, eps: float) -> bool:
        return self.rounding > eps ** (1 / 3) * abs(self.value)


@dataclasses.dataclass
class _Surface:
    """The values of f around x."""

    f: Field
    x: np.ndarray
    height: float
    eps: float
    nearest: Field

    def hessian(self, sizes: np.ndarray) -> np.ndarray:
        unit, is_cut = self.eps ** (1 / 6), sizes < differences.usual_sizes(self.x)
        widest = np.where(is_cut, 0, unit * abs(self.x).max())  # A cut has found the scale already.
        trials = list(map(self._along_axis, itertools.count(), unit * sizes, widest))
        steps, diagonal, *_ = np.transpose(trials)
        matrix, rises = np.diag(diagonal.astype(self.x.dtype)), abs(diagonal) * steps**2

        def step(own: int, other: int) -> float:
            """Shorter for a number that is tiny by nature, such as a diode's current."""
            share = np.sqrt((self.height + UNEVEN * (rises[other] or math.inf)) / rises[own])
            return np.fmin(steps[own], max(share * steps[own], unit * abs(self.x[own])))

        for i, j in itertools.combinations(range(len(steps)), 2):
            step_i, step_j = step(i, j), step(j, i)
            whole, half = self._entry(i, j, step_i, step_j), self._entry(i, j, step_i / 2, step_j / 2)
            matrix[i, j] = matrix[j, i] = _extrapolated(whole, half)
        return matrix

    def _entry(self, i: int, j: int, step_i: float, step_j: float) -> float:
        return slope(lambda y: slope(self.f, y, j, step_j, self.nearest), self.x, i, step_i, self.nearest)

    def _along_axis(self, j: int, usual: float, widest: float) -> _Trial:
        """A number near 0 may be on the scale of the largest, and its usual step be lost in rounding."""
        trial = longer = self._halving(j, usual)
        step = usual
        while longer.is_faint(self.eps) and (step := GROWTH * step) <= widest:
            longer = self._halving(j, step)
        return longer if longer.gap < min(trial.gap, RESOLVED) else trial

    def _halving(self, j: int, longest: float) -> _Trial:
        """The best of ever shorter steps, up to one that changes nothing, or only noise."""
        steps = longest * 0.5 ** np.arange(HALVINGS)
        entries = (self._entry(j, j, step, step) for step in steps)
        estimates = itertools.starmap(_extrapolated, itertools.pairwise(entries))
        trials: list[_Trial] = []
        last_change = 0.0
        for step, (one, other) in zip(steps, itertools.pairwise(estimates), strict=False):
            tilt = abs(self.x[j] * slope(self.f, self.x, j, step / 4, self.nearest))
            change, rounding = abs(one - other), 10 * self.eps * (self.height + tilt) / step**2
            has_settled = change <= self.eps ** (2 / 3) * abs(other) + rounding
            # A smooth f's change shrinks 16-fold at best, so a sudden one short of rounding is luck.
            error = rounding + (change if has_settled else np.fmax(change, last_change / 16))
            trials.append(_Trial(step, one, np.nan_to_num(error, nan=math.inf), rounding))
            best, last_change = min(trials, key=lambda trial: trial.gap), change
            if has_settled or (best.gap < RESOLVED and trials[-1].gap > min(1, 1e4 * best.gap)):
                break
        return best if best.gap < RESOLVED else min(trials, key=lambda trial: trial.error)


def _extrapolated(whole: float, half: float) -> float:
    """Richardson's method, for estimates from a whole step and from half of it."""
    return (4 * half - whole) / 3
