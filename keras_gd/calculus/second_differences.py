"""The Hessian by differences. Standard errors come from its inverse, which needs many digits of it."""

import dataclasses
import itertools
import math

import numpy as np

from keras_gd.calculus import differences
from keras_gd.problem import Problem
from keras_gd.problem.differences import slope
from keras_gd.problem.smoothness import Field

HALVINGS = 24
RESOLVED = 0.01  # Estimates that agree to this share show f's curvature, and not its noise or its shape.
UNEVEN = 1e8  # How much more one coordinate's step may raise f than another's, before rounding hides that.


def hessian(problem: Problem, x: np.ndarray) -> np.ndarray:
    """Central differences of the user's gradient, or of differences of f."""
    f, eps, nearest = differences.values(problem), problem.eps, problem.function.nearest
    center = f(x)
    sizes = differences.sizes(f, x, center, eps, nearest)
    if problem.method != "function":
        return _Surface(f, x, abs(center), eps, nearest).hessian(eps ** (1 / 6) * sizes)
    matrix = differences.columns(differences.gradients(problem), x, eps ** (1 / 3) * sizes, nearest, x.shape)
    matrix += matrix.T
    matrix /= 2
    return matrix


@dataclasses.dataclass
class _Surface:
    """The values of f around x."""

    f: Field
    x: np.ndarray
    height: float
    eps: float
    nearest: Field

    def hessian(self, longest_steps: np.ndarray) -> np.ndarray:
        steps, diagonal = np.transpose([self._along_axis(*pair) for pair in enumerate(longest_steps)])
        matrix, rises = np.diag(diagonal.astype(self.x.dtype)), abs(diagonal) * steps**2

        def step(own: int, other: int) -> float:
            """Shorter for a number that is tiny by nature, such as a diode's current."""
            share = np.sqrt((self.height + UNEVEN * (rises[other] or math.inf)) / rises[own])
            return np.fmin(steps[own], max(share * steps[own], self.eps ** (1 / 6) * abs(self.x[own])))

        for i, j in itertools.combinations(range(len(steps)), 2):
            whole, half = (self._entry(i, j, step(i, j) / parts, step(j, i) / parts) for parts in (1, 2))
            matrix[i, j] = matrix[j, i] = _extrapolated(whole, half)
        return matrix

    def _entry(self, i: int, j: int, step_i: float, step_j: float) -> float:
        return slope(lambda y: slope(self.f, y, j, step_j, self.nearest), self.x, i, step_i, self.nearest)

    def _along_axis(self, j: int, longest: float) -> tuple[float, float]:
        """A step and the second derivative. It halves the step until that changes nothing, or only noise."""
        steps = longest * 0.5 ** np.arange(HALVINGS)
        estimates = itertools.starmap(
            _extrapolated, itertools.pairwise(self._entry(j, j, h, h) for h in steps)
        )
        best, least_gap, gap = None, RESOLVED, 0.0
        for step, (one, other) in zip(steps, itertools.pairwise(estimates), strict=False):
            change = abs(self.x[j] * slope(self.f, self.x, j, step / 4, self.nearest))
            rounding = 10 * self.eps * (self.height + change) / step**2
            if abs(one - other) <= self.eps ** (2 / 3) * abs(other) + rounding:
                return step, one
            # The gap shrinks 16-fold at best. A sudden agreement is luck.
            gap = np.fmax(abs(one / other - 1) if other else math.inf, min(gap, 1) / 16)
            if least_gap < RESOLVED**2 and gap > 10 * least_gap:
                break
            if best is None or gap < least_gap:
                best, least_gap = (step, one), np.fmin(gap, least_gap)
        assert best is not None
        return best


def _extrapolated(whole: float, half: float) -> float:
    """Richardson's method, for estimates from a whole step and from half of it."""
    return (4 * half - whole) / 3
