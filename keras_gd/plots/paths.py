"""Paths in the plane, and the part of the plane that shows them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_gd.plots import style
from keras_gd.solver import Result
from keras_gd.status import Status
from keras_gd.support import arguments

MARGIN = 0.15
WIDEST = 1.6  # A view chosen here is at most this much longer than broad.
UNEQUAL = 20  # Beyond this ratio of the sides, equal scales would leave a sliver.
ESCAPE = 4  # The points of a diverging path that are shown after its best one.


class Path(NamedTuple):
    label: str
    points: np.ndarray
    result: Result | None
    fate: str = ""  # In words, if the view does not follow it to its end.

    @property
    def steps(self) -> np.ndarray:
        return np.hypot(*np.diff(self.points, axis=0).T)


def read(paths: Any) -> list[Path]:
    if paths is None:
        return []
    is_sequence = isinstance(paths, list | tuple | np.ndarray)
    # A list of points is one path.
    is_several = is_sequence and all(isinstance(run, Result) or np.ndim(run) == 2 for run in paths[:1])
    return [_path(label, run) for label, run in style.labelled(paths, not is_several)]


def _path(label: str, run: Any) -> Path:
    if not isinstance(run, Result):
        points = np.asarray(run)
        if points.dtype.kind not in "iuf" or points.shape[1:] != (2,) or not np.isfinite(points[:1]).any():
            requirement = (
                "a `Result` or an array with a row of two numbers a point, or a list or dict of those"
            )
            raise ValueError(arguments.complaint("paths", requirement, run))
        return Path(label, points.astype("float64"), None, "" if np.isfinite(points).all() else "diverges")
    leaves = [np.reshape(leaf, (len(leaf), -1)) for leaf in keras.tree.flatten(style.trace_of(run).x)]
    parts = [
        part for leaf in leaves for part in ([leaf.real, leaf.imag] if np.iscomplexobj(leaf) else [leaf])
    ]
    points = np.concatenate([part.astype("float64") for part in parts], axis=1)
    require_two(points.shape[1])
    return Path(label, points, run, "diverges" if run.status == Status.DIVERGED else "")


def require_two(size: int) -> None:
    if size != 2:
        raise ValueError(
            f"`level_curves` draws a function of two numbers, and this x has {size}. Use `convergence`, or "
            "draw a function of two numbers that holds the others fixed."
        )


def checked_limits(limits: Any) -> np.ndarray:
    try:
        sides = np.broadcast_to(np.asarray(limits, "float64"), (2, 2))
        if np.isfinite(sides).all() and (sides[:, 0] < sides[:, 1]).all():
            return sides
    except TypeError, ValueError:
        pass
    raise ValueError(arguments.complaint("limits", "a finite (low, high) pair, or one for each axis", limits))


def view(paths: Sequence[Path], center: np.ndarray) -> np.ndarray:
    """(low, high) for each axis: around the sound paths, and the first steps of those that diverge."""
    core = np.concatenate([_sound_part(path) for path in paths] or [center[None]])
    extent = np.ptp(core, axis=0).max() or abs(core).max() or 1.0
    reach = extent * (3 if all(path.fate for path in paths) else 1)
    escapes = [path.points[: len(_sound_part(path)) + ESCAPE] for path in paths if path.fate]
    points = np.concatenate([core, *escapes])
    points = points[abs(points - core.mean(axis=0)).max(axis=1) <= reach]
    middle, spans = (points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0)
    if not spans.any():
        spans = np.full(2, reach)
    sizes = np.maximum(spans, abs(middle))
    if not 0 < UNEQUAL * sizes.min() < spans.max() or not spans.all():  # The two numbers are of one kind.
        spans = np.maximum(spans, spans.max() / WIDEST)
    return middle[:, None] + np.outer(spans, [-0.5 - MARGIN, 0.5 + MARGIN])


def _sound_part(path: Path) -> np.ndarray:
    if not path.fate:
        return path.points
    if path.result is None:
        return path.points[:1]
    trace = style.trace_of(path.result)
    best = int(np.argmin(np.nan_to_num(trace.fun[trace.iterations], nan=np.inf)))
    return _around_the_turn(path) if 0 < best == len(path.points) - 1 else path.points[: best + 1]


def _around_the_turn(path: Path) -> np.ndarray:
    """A path that falls away may first slow down at a saddle. It is followed as far again from there."""
    distances = np.hypot(*(path.points - path.points[np.argmin(path.steps)]).T)
    return path.points[: np.flatnonzero(distances <= distances[0]).max() + 1]


def visible(path: Path, limits: np.ndarray) -> np.ndarray:
    """The points to draw. A diverging path ends soon after it leaves, or its swings would fill the view."""
    middle, spans = limits.mean(axis=1), np.ptp(limits, axis=1)
    points = path.points[np.isfinite(path.points).all(axis=1)]
    distances = abs((points - middle) / spans).max(axis=1)
    if path.fate:
        end = np.flatnonzero(distances <= 0.5).max(initial=0) + 2
        points, distances = points[:end], distances[:end]
    # A point far outside keeps its direction, at a distance that Matplotlib can compute with.
    is_far = distances[:, None] > 1e6
    return np.where(is_far, middle + (points - middle) / distances[:, None] * 1e6, points)
