"""A copy of variables' values."""

import math
from collections.abc import Hashable, Sequence

from keras_gd.backends import backend
from keras_gd.support.arrays import Array, Variable
from keras_gd.support.interrupts import uninterrupted


def total_norm(arrays: Sequence[Array], origins: Sequence[Array] | None = None) -> float:
    """The Euclidean norm over all the arrays, or their distance from `origins`."""
    return math.hypot(*backend.numbers(backend.eager_norms(arrays, origins))) if arrays else 0.0


def size_of(variables: Sequence[Variable]) -> float:
    """The Euclidean norm over all the variables."""
    return total_norm([backend.read(backend.cell(variable)) for variable in variables])


def _key(variable: Variable) -> Hashable:
    """A buffer of PyTorch's is named by a tuple, which is made anew each time."""
    return variable if isinstance(variable, tuple) else id(variable)


class Snapshot:
    """The values that the variables hold now, kept on their device."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables: list[Variable] = []
        self.values: list[Array] = []
        self.extend(variables)

    def extend(self, variables: Sequence[Variable]) -> None:
        """Adds those that it lacks, with their values of now."""
        known = set(map(_key, self.variables))
        new = [variable for variable in variables if _key(variable) not in known]
        self.variables += new
        self.values += [backend.copy(backend.cell(variable)) for variable in new]

    def restore(self, only: Sequence[Variable] | None = None) -> None:
        chosen = set(map(_key, self.variables if only is None else only))
        with uninterrupted():
            for variable, value in zip(self.variables, self.values, strict=True):
                if _key(variable) in chosen:
                    backend.restore(backend.cell(variable), value)

    def norm(self) -> float:
        return total_norm(self.values)

    def distance(self, earlier: Snapshot) -> float:
        return total_norm(self.values, earlier.values)
