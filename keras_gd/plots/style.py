"""What all the pictures share: their axes, colours and labels."""

from collections.abc import Mapping
from typing import Any

from keras_gd.solver import Result, Results, Trace
from keras_gd.support import arguments, extras

# Okabe and Ito's colours, which stay distinct under colour blindness. The dashes do so in grey too.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
DASHES = "-", "--", "-.", ":"
LONGEST_COLUMN, MOST_RUNS = 10, 20  # In a legend.


def check_axes(ax: Any) -> None:
    """Called before any work, so that a missing Matplotlib is reported at once."""
    kind = extras.required("matplotlib.axes", "plots").Axes
    if not (ax is None or isinstance(ax, kind)):
        raise TypeError(arguments.complaint("ax", "one Matplotlib `Axes`, or None for a new figure", ax))


def axes(ax: Any) -> Any:
    return (
        extras.required("matplotlib.pyplot", "plots").subplots(layout="constrained")[1] if ax is None else ax
    )


def runs(ax: Any) -> list[Any]:
    """The lines that `line` has styled."""
    return [drawn for drawn in ax.lines if drawn.get_gid() == "run"]


def line(ax: Any, label: str) -> dict[str, Any]:
    """The look of the next line. Its label is never read as a formula, nor hidden for a leading `_`."""
    index = len(runs(ax))
    text = (" " if label.startswith("_") else "") + label.replace("$", r"\$")
    colour, dashes = COLOURS[index % len(COLOURS)], DASHES[index % len(DASHES)]
    return {"color": colour, "linestyle": dashes, "label": text, "gid": "run"}


def legend(ax: Any, **options: Any) -> None:
    handles, labels = ax.get_legend_handles_labels()
    if handles and len(runs(ax)) <= MOST_RUNS:
        ax.legend(
            handles, labels, fontsize="small", **{"ncols": 1 + (len(handles) > LONGEST_COLUMN)} | options
        )


def labelled(runs: Any, is_one: bool) -> list[tuple[str, Any]]:
    """One run, a list of them, or a dict from labels to them, as pairs."""
    if isinstance(runs, Results):
        runs, is_one = runs.results, False
    if isinstance(runs, Mapping):
        return [(str(label), run) for label, run in runs.items()]
    return [("", runs)] if is_one else [(f"run {number}", run) for number, run in enumerate(runs, 1)]


def trace_of(result: Any) -> Trace:
    if not isinstance(result, Result):
        raise TypeError(arguments.complaint("results", "a `Result`, or a list or dict of them", result))
    if result.trace is None:
        raise ValueError("This result has no trace to draw. Run `minimize` with `trace=True`.")
    return result.trace
