"""f against the iteration."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_gd.plots import style
from keras_gd.status import Status
from keras_gd.support import arguments

HEADROOM = 1e3  # On a logarithmic axis, a diverging curve is followed this far above the others.
DYING = 0.5  # Sizes die down if the second half's are below this share of the first half's.
HUGE = 1e200  # Matplotlib's own arithmetic overflows near the end of the floats.


def convergence(results: Any, *, minimum: float | None = None, ax: Any = None) -> Any:
    """Draws f against the iteration, and returns the axes.

    The scale is logarithmic where that helps. A diverging curve leaves the picture instead of flattening
    the others, and a cross marks the last finite value of one that ends in NaN or infinity.

    Args:
        results: A `Result` with a trace, a list of them, or a dict from labels to them.
        minimum: The least value of f, if it is known. The curves then show f − minimum.
        ax: Matplotlib's axes to draw on. By default, those of a new figure.

    >>> from keras_gd import GD, minimize
    >>> runs = {rate: minimize(lambda x: x**2, 1, GD(rate), trace=True) for rate in (0.1, 0.3)}
    >>> convergence(runs).get_yscale()
    'log'
    """
    style.check_axes(ax)
    floor = 0.0 if minimum is None else arguments.number("minimum", minimum, "a finite number", np.isfinite)
    runs = style.labelled(results, not isinstance(results, list | tuple))
    if not runs:
        raise ValueError(arguments.complaint("results", "at least one `Result`", results))
    curves = [style.trace_of(result).fun - floor for _, result in runs]
    ax = style.axes(ax)
    labels = [f"{label} ({run.status})" if label else str(run.status) for label, run in runs]
    if minimum is not None:
        labels = [label + _undershoot(curve, floor) for label, curve in zip(labels, curves, strict=True)]
    draw(ax, labels, curves, [run.status == Status.DIVERGED for _, run in runs], minimum is not None)
    return ax


def _undershoot(gaps: np.ndarray, minimum: float) -> str:
    """A gap that turns negative leaves a logarithmic axis as if the run had found the minimum."""
    below = np.flatnonzero(gaps < -1e-6 * abs(minimum) - 1e-7 * abs(gaps[0]))  # Beyond rounding.
    return f", below the minimum from {below[0]} on" if below.size else ""


def die_down(sizes: np.ndarray) -> bool:
    """Of a run's swings or steps."""
    early, late = (part.max(initial=0) for part in np.array_split(sizes, 2))
    return late < DYING * early


def draw(
    ax: Any, labels: Sequence[str], curves: Sequence[np.ndarray], diverged: Sequence[bool], is_gap: bool
) -> None:
    earlier = [np.asarray(line.get_ydata()) for line in style.runs(ax)]
    scale, bottom, top = _view([*earlier, *curves], [False] * len(earlier) + list(diverged), is_gap)
    ax.set_yscale(**scale)
    ax.set_ylim(bottom, top)
    for label, curve in zip(labels, curves, strict=True):
        look, finite = style.line(ax, label), np.flatnonzero(np.isfinite(curve))
        shown = np.where(np.isfinite(curve), curve.clip(-HUGE, HUGE), np.nan)
        ax.plot(shown, marker="." if len(curve) <= 30 else "", **look)
        if 0 < len(finite) < len(curve):
            ax.plot(finite[-1], shown[finite[-1]], "X", color=look["color"], markersize=9)
    lengths = [len(curve) for curve in (*earlier, *curves)]
    if max(lengths) > max(1000, 50 * min(lengths)):  # Or the short runs would vanish in the left edge.
        ax.set_xscale("symlog", linthresh=10)
        ax.set_xlim(0, 1.2 * max(lengths))
    elif ax.get_xscale() == "linear":
        ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="iteration", ylabel="f − minimum" if is_gap else "f")
    ax.grid(alpha=0.25)
    style.legend(ax, loc="upper right" if max(lengths) > 10_000 else "best")  # "best" looks at every point.


def _view(
    curves: Sequence[np.ndarray], diverged: Sequence[bool], is_gap: bool
) -> tuple[dict[str, Any], float, float]:
    """The scale and the limits that show the sound curves whole, and how the others leave."""
    curves = [curve[np.isfinite(curve)].clip(-HUGE, HUGE) for curve in curves]
    everything = np.concatenate(curves)
    if not everything.size:
        return {"value": "linear"}, 0.0, 1.0
    sound = [curve for curve, is_lost in zip(curves, diverged, strict=True) if not is_lost and curve.size]
    core = everything
    if any(curve.min() < curve[0] for curve in sound):
        core = np.concatenate([curve[curve <= curve[0]] for curve in sound] + [curve[:1] for curve in curves])
    low, high, positive = core.min(), core.max(), core[core > 0]
    if positive.size and (is_gap or (low >= 0 and high > 10 * positive.min())):
        top = min(everything.max(), HEADROOM * high)
        return {"value": "log"}, max(positive.min(), high / HUGE) / 2, 2 * top
    # f has both signs, or is negative, and spans orders of magnitude.
    ends = [end for curve in curves for end in (*curve[:1], *np.minimum(curve[-1:], 0))]
    unit = min((abs(end) for end in ends if end), default=1.0)
    if low < 0 and high - low > HEADROOM * unit:
        unit = 10 ** np.ceil(np.log10(max(unit, (high - low) / HUGE)))  # Or the ticks near 0 collide.
        scale = {"value": "symlog", "linthresh": unit, "linscale": max(1, np.log10((high - low) / unit) / 12)}
        return scale, 2 * low, max(2 * high, high / 2)
    span = high - low or abs(high) or 1.0
    low, high = max(everything.min(), low - span), min(everything.max(), high + span)
    return {"value": "linear"}, low - 0.05 * span, high + 0.05 * span
