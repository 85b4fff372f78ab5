"""A function of two numbers, sampled for a picture."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_gd.problem import Function

GRID = 101


class Surface:
    """f at points of the plane, and NaN where it has no value. `x` gives the structure that f takes."""

    def __init__(self, f: Callable[..., Any], x: Any, args: Any) -> None:
        try:  # NumPy values serve an f in either library, and are far faster than tensors.
            self.function = Function(f, x, args, on_numpy=True)
        except Exception:
            self.function = self._on_tensors(f, x, args)
        output = self.function.output
        if isinstance(output, list | tuple | dict) or np.size(output) != 1:
            raise ValueError(f"f must return one number. It returned {output!r}: reduce that with a sum.")

    @staticmethod
    def _on_tensors(f: Callable[..., Any], x: Any, args: Any) -> Function:
        try:
            return Function(f, x, args)
        except TypeError as error:
            if callable(f) and not inspect.signature(f).parameters:
                raise TypeError("This f takes no x. Pass the variables that it reads as `x=`.") from error
            raise

    @property
    def names(self) -> list[str]:
        leaves = self.function.layout.leaves
        if len(leaves) == 2:
            return [f"x[{leaf.name}]" if leaf.name.isdigit() else leaf.name for leaf in leaves]
        ends = (".real", ".imag") if leaves[0].is_complex else ("[0]", "[1]")
        return [leaves[0].name + end for end in ends]

    def __call__(self, point: np.ndarray) -> float:
        try:
            value = float(np.asarray(self.function.at(point)).item())
        except (ValueError, ArithmeticError):  # As `math.log` raises outside its domain.
            return np.nan
        return value if np.isfinite(value) else np.nan

    def sampled(self, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        across, up = (np.linspace(low, high, GRID) for low, high in limits)
        return across, up, np.array([[self(np.array([a, b])) for a in across] for b in up])

    def rises(self, point: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The change in f across the point along each axis: the gradient, in units of the steps."""
        return np.array([self(point + move) - self(point - move) for move in np.diag(steps)])
