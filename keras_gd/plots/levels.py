"""Level curves, with gradient arrows and paths."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from keras_gd.calculus.setting import probing
from keras_gd.plots import paths as routes
from keras_gd.plots import style
from keras_gd.plots.curves import die_down
from keras_gd.plots.surface import Surface
from keras_gd.problem import layout as layouts
from keras_gd.support import arguments, extras

LEVELS, ARROWS = 11, 6  # Curves in all, and arrows along a side.
GREY = "#444444"


def level_curves(
    f: Callable[..., Any],
    paths: Any = None,
    *,
    limits: Any = None,
    arrows: bool = True,
    x: Any = None,
    args: Any = (),
    ax: Any = None,
) -> Any:
    """Draws the level curves of a function of two numbers, with paths over them, and returns the axes.

    A circle marks each path's start and a star its end. The region where f is not finite is hatched.

    Args:
        f, args: As for `minimize`. f may be written in TensorFlow or in NumPy.
        paths: A `Result` with a trace or an array with a point a row; or a list of those, or a dict from
            labels to them.
        limits: `[(left, right), (bottom, top)]`, or one pair for both. By default the view fits the paths.
        arrows: Draw the gradient's direction at points of the curves.
        x: What f takes, if no `Result` shows it: a structure of two numbers, or the variables that f reads.
        ax: Matplotlib's axes to draw on. By default, those of a new figure.

    >>> from keras_gd import GD, minimize
    >>> bowl = lambda x: x[0] ** 2 + 4 * x[1] ** 2
    >>> level_curves(bowl, minimize(bowl, [2, 1], GD(0.1), trace=True)).get_xlabel()
    'x[0]'
    """
    style.check_axes(ax)
    arrows, paths = arguments.flag("arrows", arrows), routes.read(paths)
    limits = None if limits is None else routes.checked_limits(limits)
    if x is None:
        x = _example(paths, limits)
    routes.require_two(layouts.read(x, "x")[0].size)
    with np.errstate(all="ignore"):
        surface = Surface(f, x, args)
    with probing(surface.function):
        paths = [_judged(path, surface) for path in paths]
        if limits is None:
            limits = routes.view(paths, surface.function.start.astype("float64"))
            if ax is not None and style.runs(ax):
                both = np.hstack([limits, [ax.get_xlim(), ax.get_ylim()]])
                limits = np.column_stack([both.min(axis=1), both.max(axis=1)])
        across, up, values = surface.sampled(limits)
        if np.isnan(values).all():
            raise ValueError(f"f is finite nowhere within {limits.tolist()}. Pass other `limits`.")
        ax = style.axes(ax)
        shape = _frame(ax, limits, surface.names)
        with _replacing(ax):
            on_curves = _contours(ax, across, up, values)
            if arrows and len(on_curves):
                _arrows(ax, surface, on_curves, limits, shape)
        for path in paths:
            _path(ax, path, limits)
    # The padding, in font sizes, puts the legend below the axis label however small the axes are.
    style.legend(ax, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4.2, ncols=2, frameon=False)
    return ax


def _example(paths: list[routes.Path], limits: np.ndarray | None) -> Any:
    for path in paths:
        if path.result is not None:
            return path.result.x
    if paths:
        return paths[0].points[0]
    # Off the centre, where an f with a pole often has it.
    return np.zeros(2) if limits is None else limits @ [0.25, 0.75]


def _judged(path: routes.Path, surface: Surface) -> routes.Path:
    """A path that keeps climbing in ever shorter steps does so on purpose, or belongs to another f."""
    if path.fate or (path.result is not None and path.result.success):
        return path
    first, middle, last = map(surface, path.points[[0, len(path.points) // 2, -1]])
    has_risen = not (last <= first or (die_down(path.steps) and middle <= last))
    return path._replace(fate="ends higher" if has_risen else "")


@contextlib.contextmanager
def _replacing(ax: Any) -> Iterator[None]:
    """What is drawn here takes the place of an earlier call's curves and arrows, which would show through."""
    for drawn in ax.findobj(lambda artist: artist.get_gid() == "surface"):
        drawn.remove()
    before = {*ax.collections, *ax.lines, *ax.patches}
    yield
    for drawn in {*ax.collections, *ax.lines, *ax.patches} - before:
        drawn.set_gid("surface")


def _frame(ax: Any, limits: np.ndarray, names: list[str]) -> np.ndarray:
    """Sets up the axes, and gives the lengths of their sides on the page, up to a factor."""
    ax.set(xlim=limits[0], ylim=limits[1])
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    spans = np.ptp(limits, axis=1)
    if spans.max() <= routes.UNEQUAL * spans.min():
        ax.set_aspect("equal")
        return spans / spans.max()
    ax.set_box_aspect(1)
    return np.ones(2)


def _contours(ax: Any, across: np.ndarray, up: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Draws the curves, and gives points on them."""
    is_missing = np.isnan(values)
    if is_missing.any():
        ax.contourf(across, up, is_missing.astype(float), [0.5, 1.5], colors="none", hatches=["//"])
        ax.fill([], [], facecolor="none", edgecolor=GREY, hatch="///", label="f is not finite")
    # Quantiles spread the curves over the view whatever f's sign and range; squared, they suit a bowl.
    known = values[~is_missing]
    levels = np.unique(np.quantile(known, np.linspace(0.12, 0.97, LEVELS) ** 2))
    levels = levels[(known.min() < levels) & (levels < known.max())]
    if not levels.size:
        return np.empty((0, 2))
    greys = extras.required("matplotlib", "plots").colormaps["Greys"](np.linspace(0.3, 0, len(levels) + 1))
    ax.contourf(across, up, values, [known.min(), *levels, known.max()], colors=greys, zorder=0)
    curves = ax.contour(across, up, values, levels, colors="#888888", linewidths=0.7, linestyles="solid")
    points = np.concatenate([path.vertices for path in curves.get_paths()])
    digits = next((n for n in range(2, 17) if len({f"{v:.{n}g}" for v in levels}) == len(levels)), 17)
    ax.clabel(curves, levels[::2], fmt=lambda v: f"{v:.{digits + 1}g}", fontsize="x-small", colors=GREY)
    return points


def _arrows(ax: Any, surface: Surface, on_curves: np.ndarray, limits: np.ndarray, shape: np.ndarray) -> None:
    spans = np.ptp(limits, axis=1)
    on_page = (on_curves - limits[:, 0]) / spans * shape
    counts = np.maximum(np.round(ARROWS * shape), 2).astype(int)
    sites = (np.indices(counts).reshape(2, -1).T + 0.5) / counts * shape
    distances = np.linalg.norm(on_page - sites[:, None], axis=2)
    feet = on_curves[np.unique(distances.argmin(axis=1)[distances.min(axis=1) < 0.4 / ARROWS])]
    # Steps of equal length on the page keep the right angle there, also where the axes' scales differ.
    rises = np.reshape([surface.rises(foot, 1e-3 * spans / shape) for foot in feet], (-1, 2))
    directions = rises / np.hypot(*rises.T)[:, None]
    drawn = np.isfinite(directions).all(axis=1)
    if drawn.any():
        ax.quiver(
            *feet[drawn].T, *directions[drawn].T, color=GREY, scale=17 * shape[0], width=0.004 / shape[0]
        )
        ax.plot([], [], linestyle="", marker=r"$\rightarrow$", markersize=11, color=GREY, label="gradient")


def _path(ax: Any, path: routes.Path, limits: np.ndarray) -> None:
    points = routes.visible(path, limits)
    look = style.line(ax, (path.label or "path") + (path.fate and f" ({path.fate})"))
    ax.plot(
        *points.T, marker="." if len(points) <= 200 else "", markersize=4, linewidth=1.3, zorder=3, **look
    )
    ends = {"color": look["color"], "linestyle": "", "zorder": 4}
    ax.plot(*points[0], marker="o", markerfacecolor="white", **ends)
    ax.plot(
        *points[-1],
        marker="X" if path.fate else "*",
        markersize=11,
        markeredgecolor="black",
        markeredgewidth=0.5,
        **ends,
    )
