"""What `minimize` hands back."""

import dataclasses
import re
import textwrap
from typing import Any, NamedTuple

import numpy as np

from keras_gd.status import Status


class Iterate(NamedTuple):
    """What `callback` is given after each update.

    >>> from keras_gd import GD, minimize
    >>> minimize(lambda x: x**2, 1, GD(0.25), callback=lambda iterate: iterate.fun < 0.1).nit
    2
    """

    x: Any
    fun: float
    jac: Any
    nit: int


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """The path of a run, with the start as its first entry.

    Attributes:
        fun: f at every iteration.
        gradient_norm: The gradient's norm at every iteration, without the parts that press against a bound.
        x: The points, in the structure of `x0`, with a new first axis. A long path of a large x is thinned
            evenly, and keeps its two ends.
        iterations: The iteration of each point in `x`.

    >>> from keras_gd import GD, minimize, stop
    >>> minimize(lambda x: x**2, 1, GD(0.25), stop=stop.max_iterations(2), trace=True).trace.x.tolist()
    [1.0, 0.5, 0.25]
    """

    fun: np.ndarray
    gradient_norm: np.ndarray
    x: Any
    iterations: np.ndarray

    def __len__(self) -> int:
        return len(self.fun)

    def __repr__(self) -> str:
        return f"Trace({len(self)} values of f, {len(self.iterations)} points)"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The end of a run, under SciPy's names. Print it to see each measure beside its threshold.

    Attributes:
        x: The answer as NumPy values, in the structure of `x0`.
        fun: f at `x`.
        jac: The gradient at `x`, in the same structure.
        nit: The number of updates.
        nfev: The number of evaluations of f, with those of line searches, differences and the look ahead.
        status: How the run ended.
        message: Why, and after a failure what to try.
        checks: A line for each stopping rule and for the look ahead.
        ran: Whether the run was compiled, traced or eager, and why.
        trace: The path, if `trace=True` was given.

    >>> from keras_gd import minimize
    >>> result = minimize(lambda x: (x - 4) ** 2, 0)
    >>> result.success, str(result.status), round(float(result.x), 6)
    (True, 'converged', 4.0)
    """

    x: Any
    fun: float
    jac: Any
    nit: int
    nfev: int
    status: Status
    message: str
    checks: tuple[str, ...]
    ran: str
    trace: Trace | None = None

    @property
    def success(self) -> bool:
        return self.status is Status.CONVERGED

    def keys(self) -> list[str]:
        """For `result["x"]`, `"x" in result` and `dict(result)`, as in SciPy."""
        return [*vars(self), "success"]

    def __contains__(self, name: str) -> bool:
        return name in self.keys()

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return getattr(self, name)

    __iter__ = None  # Or Python would iterate by `__getitem__`.

    def __repr__(self) -> str:
        with np.printoptions(threshold=12, edgeitems=3):
            x = re.sub(r"np\.\w+\(([^()]*)\)", r"\1", str(self.x))  # np.float64(2.5) reads better as 2.5.
        rows = {
            "status": self.status,
            "message": textwrap.fill(self.message, 100),
            "fun": f"{self.fun:.12g}",
            "x": x if len(x) <= 600 else x[:600] + " ...",
            "nit": self.nit,
            "nfev": self.nfev,
            "checks": "\n".join(self.checks),
            "ran": self.ran,
        }
        return "\n".join(f"{name:>7}: {value}".replace("\n", "\n" + " " * 9) for name, value in rows.items())
