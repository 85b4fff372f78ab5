"""One problem at several learning rates."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_gd import stop
from keras_gd.calculus import curvature
from keras_gd.calculus.setting import Method, value_or_nan
from keras_gd.optimizers import GD
from keras_gd.plots import curves, style
from keras_gd.problem import Problem
from keras_gd.solver import Result, minimize, solve
from keras_gd.status import Status
from keras_gd.support import arguments
from keras_gd.support import keras_internals as internals

DOUBLINGS = 10  # Of a default rate that should diverge, where f gets flatter after the start.
NEGLIGIBLE = 1e-12  # Times the stable limit at the start: where the search for smaller rates ends.
TAIL = 6  # If so many last values rise, a longer run shows where they lead.
CLOSE = 0.01  # A rate is right if it leaves at most this share of the way down.


class Curve(NamedTuple):
    values: np.ndarray
    has_diverged: bool

    @property
    def end(self) -> float:
        """The top of a swing, whichever iteration comes last."""
        last = self.values[-3:]
        return np.inf if self.has_diverged else last.max() if any(np.diff(last) > 0) else last[-1]


def learning_rates(
    f: Callable[..., Any],
    x0: Any,
    rates: Any = None,
    optimizer: Any = None,
    *,
    iterations: int = 50,
    args: Any = (),
    gradient: Method = "autodiff",
    ax: Any = None,
) -> Any:
    """Runs one problem at several rates, draws f against the iteration for each, and returns the axes.

    The legend has a verdict on each rate, such as "too small". Variables are left as they were.

    Args:
        f, x0, args, gradient: As for `minimize`.
        rates: The learning rates. By default three, searched for from the stable limit at `x0`.
        optimizer: A Keras optimizer, or its class or name, whose rate is replaced. `GD` by default.
        iterations: The updates at each rate.
        ax: Matplotlib's axes to draw on. By default, those of a new figure.

    >>> ax = learning_rates(lambda x: x**2, 1, [0.001, 0.3, 1.1])
    >>> ax.get_legend_handles_labels()[1]
    ['ε = 0.001: too small', 'ε = 0.3: right', 'ε = 1.1: diverging']
    """
    style.check_axes(ax)
    iterations = arguments.count("iterations", iterations)
    optimizer = solve.chosen(
        GD() if optimizer is None else optimizer() if isinstance(optimizer, type) else optimizer
    )
    if not isinstance(optimizer, keras.optimizers.Optimizer):
        raise TypeError(
            arguments.complaint("optimizer", "one with a learning rate, such as `GD()`", optimizer)
        )
    problem = Problem(f, x0, args, gradient, name="x0")
    if not np.isfinite(problem.first_value):
        raise ValueError(f"f is {problem.first_value} at the start. Choose an `x0` where it is finite.")

    # A rate that diverges may take x where `math.log` raises an error.
    tolerant = f if problem.method == "autodiff" else functools.partial(value_or_nan, f)

    def solved(*optimizers: Any, iterations: int = iterations) -> Result:
        """Each optimizer goes on from where the last one ended."""
        with problem.function.restoring(), problem.side_effects().undone():
            x, budget = x0, stop.max_iterations(iterations)
            for own in optimizers:
                result = minimize(tolerant, x, own, args=args, gradient=gradient, stop=budget, trace=True)
                x = x0 if problem.function.variables else result.x
            return result

    def at(rate: float) -> Any:
        return internals.fresh_copy(
            optimizer, [(v, v) for v in problem.function.variables], learning_rate=rate
        )

    @functools.cache
    def curve(rate: float) -> Curve:
        result = solved(at(rate))
        values = style.trace_of(result).fun
        is_rising = len(values) > TAIL and all(np.diff(values[-TAIL:]) > 0)
        has_diverged = _has_blown_up(result) or (
            is_rising and _has_blown_up(solved(at(rate), iterations=10 * iterations))
        )
        return Curve(values, has_diverged)

    def bottom(*earlier: float) -> float:
        """How far L-BFGS lowers f, from the start or after a run at a rate. It takes no constraints."""
        is_free = all(variable.constraint is None for variable in problem.function.variables)
        return solved(*map(at, earlier), None).fun if is_free else np.nan

    rates = _default_rates(problem, optimizer, curve) if rates is None else _checked(rates)
    runs = [curve(rate) for rate in rates]
    verdicts = _verdicts(rates, runs, bottom)
    ax = style.axes(ax)
    labels = [f"ε = {rate:.3g}: {verdict}" for rate, verdict in zip(rates, verdicts, strict=True)]
    curves.draw(ax, labels, [run.values for run in runs], [run.has_diverged for run in runs], is_gap=False)
    return ax


def _has_blown_up(result: Result) -> bool:
    """Or f ends above its start, in swings that do not die down."""
    values = style.trace_of(result).fun
    return result.status == Status.DIVERGED or not (
        values[-1] <= values[0] or curves.die_down(values - values[0])
    )


def _checked(rates: Any) -> list[float]:
    listed = list(rates) if np.iterable(rates) and not isinstance(rates, str) else [rates]
    if not listed:
        raise ValueError(arguments.complaint("rates", "at least one rate", rates))
    return [arguments.positive("rates", rate) for rate in listed]


def _default_rates(problem: Problem, optimizer: Any, curve: Callable[[float], Curve]) -> list[float]:
    limit = curvature.stability_limit(optimizer)
    if limit is None:
        raise ValueError(f"{type(optimizer).__name__} has no stable limit to choose rates by. Pass `rates`.")
    with np.errstate(all="ignore"), problem.function.restoring():
        sharpness, _ = curvature.sharpness_at(problem, problem.start, curvature.STEPS_FOR_ADVICE)
    if not sharpness > 0:
        raise ValueError(f"The sharpness at `x0` is {sharpness:.3g}, which suggests no rates. Pass `rates`.")
    larger = [_short(1.2 * limit / sharpness * 2**doublings) for doublings in range(DOUBLINGS)]
    large = next((rate for rate in larger if curve(rate).has_diverged), larger[-1])
    while large * sharpness > NEGLIGIBLE and curve(_short(large / 2)).has_diverged:  # f gets sharper.
        large = _short(large / 2)
    middle = min((_short(large / factor) for factor in (2, 3, 10, 30)), key=lambda rate: curve(rate).end)
    return [_short(0.01 * min(1 / sharpness, large / limit)), middle, large]


def _short(rate: float) -> float:
    return float(f"{rate:.2g}")


def _verdicts(rates: Sequence[float], runs: Sequence[Curve], bottom: Callable[..., float]) -> list[str]:
    ends = [run.end for run in runs]
    first, best = runs[0].values[0], int(np.argmin(ends))
    lowest = np.nanmin([bottom(), first, *ends])  # The best of these rates may itself be poor.

    def is_down(value: float, low: float) -> bool:
        return value - low <= CLOSE * (first - low)

    def verdict(index: int) -> str:
        values, end = runs[index].values, ends[index]
        if runs[index].has_diverged:
            return "diverging"
        if is_down(end, lowest):
            return "right"
        if end > first:
            return "too large"
        if end < first and is_down(values[len(values) // 2], end) and is_down(end, bottom(rates[index])):
            return "ends in a higher minimum"
        if index == best:
            return "the best here, but slow" if end < first else "no progress"
        return "too small" if rates[index] < rates[best] else "too large"

    return [verdict(index) for index in range(len(rates))]
