"""Bounds, in the forms that users write them, as two flat vectors."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_gd.problem.layout import Layout
from keras_gd.support import arguments
from keras_gd.support.arrays import Array, Arrays

_REQUIREMENT = (
    "a (lower, upper) pair for each number of x, one pair for all, SciPy's `Bounds`, or pairs in the "
    "structure of x, as a dict needs; None means no bound"
)


class Box(NamedTuple):
    lower: Array
    upper: Array

    def clipped(self, xp: Arrays, x: Array) -> Array:
        """NaN stays NaN, which XLA's minimum and maximum do not promise."""
        return xp.where(x < self.lower, self.lower, xp.where(x > self.upper, self.upper, x))

    def folded(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """x, mirrored at the bounds until it is inside, and for each number whether that has turned it."""
        width, edge = self.upper - self.lower, np.clip(x, *self)
        beyond = np.where(width > 0, abs(x - edge) % (2 * width), 0)
        inwards = np.where(beyond > width, 2 * width - beyond, beyond)
        return edge - np.sign(x - edge) * inwards, (x != edge) & (beyond <= width)

    def off_the_bounds(self, x: np.ndarray) -> np.ndarray:
        """x, with each number that is on a bound moved a little inside."""
        step = 0.01 * np.minimum(np.maximum(abs(x), 1), self.upper - self.lower)
        return np.where(x <= self.lower, x + step, np.where(x >= self.upper, x - step, x))


def read(bounds: Any, layout: Layout) -> Box | None:
    """The bounds of the flat vector, rounded inwards to what each leaf's dtype can hold."""
    if bounds is None:
        return None
    if any(leaf.is_complex for leaf in layout.leaves):
        raise ValueError("`bounds` needs a real x. Split a complex one into its real and imaginary parts.")
    bounds = list(bounds) if isinstance(bounds, Iterator) else bounds
    try:
        pairs = list(_by_leaf(bounds, layout))
    except Unclear as error:
        raise ValueError(*error.args) from None
    except TypeError, ValueError, KeyError:
        requirement = f"{_REQUIREMENT} (x has {layout.size} numbers)"
        raise ValueError(arguments.complaint("bounds", requirement, bounds)) from None
    box = Box(
        *(
            layout.join(
                [_inwards(p[side], leaf.dtype, way) for p, leaf in zip(pairs, layout.leaves, strict=True)]
            )
            for side, way in enumerate((1, -1))
        )
    )
    for (lower, upper), place in zip(pairs, layout.slices, strict=True):
        # A value that is held fixed takes the nearest number of the dtype.
        is_fixed = np.ravel(lower == upper)
        box.lower[place][is_fixed] = box.upper[place][is_fixed] = np.ravel(lower)[is_fixed]
    if not np.all((box.lower <= box.upper) & (box.lower < math.inf) & (box.upper > -math.inf)):
        raise ValueError(arguments.complaint("bounds", "pairs with lower <= upper, and no NaN", bounds))
    return box


def pair(bound: Any, shape: tuple[int, ...]) -> Box:
    """The bounds of one array: a pair for each element or column, or one pair of numbers or arrays."""
    if hasattr(bound, "lb"):
        return _of_sides(bound.lb, bound.ub, shape)
    if bound is None:
        return _of_sides(None, None, shape)
    size = math.prod(shape)
    if isinstance(bound, list) and any(isinstance(item, tuple) for item in bound):
        bound = [(None, None) if item is None else item for item in bound]
    if len(shape) > 1 and _shape(bound) == (shape[-1], 2) and not _are_corners(bound):
        return Box(*(np.broadcast_to(side, shape) for side in pair(bound, shape[-1:])))
    if not _has_sides(bound, size) and _shape(bound) in ((size, 2), (*shape, 2)):
        rows = np.asarray(bound, getattr(bound, "dtype", object)).reshape(size, 2)
        return _of_sides(rows[:, 0], rows[:, 1], shape)
    lower, upper = bound[0] if _shape(bound) == (1, 2) else bound
    return _of_sides(lower, upper, shape)


class Unclear(ValueError):
    """Its message is meant for the user."""


def _has_sides(bound: Any, size: int) -> bool:
    """Whether it is (lowers, uppers), as `curve_fit` takes it, even if it has the shape of pairs."""
    has_arrays = isinstance(bound, tuple) and len(bound) == 2 and all(hasattr(x, "shape") for x in bound)
    if has_arrays or size != 2 or _shape(bound) != (2, 2):
        return has_arrays
    form = type(bound), *map(type, bound)
    if form == (list, tuple, tuple):
        return False
    table = np.array(bound, object)
    as_sides, as_pairs = (_of_sides(rows[0], rows[1], (2,)) for rows in (table, table.T))
    suits_sides, suits_pairs = (np.all(box.lower < box.upper) for box in (as_sides, as_pairs))
    if form != (tuple, list, list):  # Pairs by habit. One of them may hold its number fixed, but hardly both.
        if suits_pairs:
            return False
        suits_pairs = np.all(as_pairs.lower <= as_pairs.upper) and np.any(as_pairs.lower < as_pairs.upper)
    if suits_sides and suits_pairs and not np.array_equal(as_sides, as_pairs):
        raise Unclear(
            f"`bounds` can be read in two ways. For a pair for each number, write {list(map(tuple, bound))}; "
            f"if these are the lower and the upper bounds, {list(map(tuple, table.T))}. Received: {bound}"
        )
    return bool(suits_sides)


def _are_corners(bound: Any) -> bool:
    """Whether it is a row of lower and a row of upper bounds, for a matrix. Tuples in a list are pairs."""
    if len(bound) != 2:
        return False
    if (type(bound), *map(type, bound)) == (list, tuple, tuple):
        return all(lower is not None and lower == upper for lower, upper in bound)
    return bool(np.all(np.less(*_of_sides(bound[0], bound[1], (2,)))))


def _shape(bound: Any) -> tuple[int, ...] | None:
    try:
        return np.shape(bound)
    except ValueError:
        return None


def _of_sides(lower: Any, upper: Any, shape: tuple[int, ...]) -> Box:
    def side(given: Any, absent: float) -> np.ndarray:
        array = np.asarray(given)
        if array.dtype.kind not in "iufO":
            raise TypeError
        if array.dtype == object:
            array = np.where(np.equal(array, None), absent, array)  # type: ignore[call-overload]
        array = array.astype("float64")
        return array.reshape(shape) if array.size == math.prod(shape) else np.broadcast_to(array, shape)

    return Box(side(lower, -math.inf), side(upper, math.inf))


def _by_leaf(bounds: Any, layout: Layout) -> Iterator[Box]:
    has_dicts = isinstance(bounds, list | tuple) and any(isinstance(item, Mapping) for item in bounds)
    if has_dicts and isinstance(layout.structure, dict):
        lowers, uppers = (_along(layout.structure, side) for side in bounds)
        yield from map(_of_sides, lowers, uppers, [leaf.shape for leaf in layout.leaves])
        return
    is_flat = hasattr(bounds, "lb") or (not has_dicts and _shape(bounds) in ((2,), (layout.size, 2)))
    if is_flat and not layout.is_one_array:
        lower, upper = pair(bounds, (layout.size,))
        if not layout.has_order and ((lower != lower[0]).any() or (upper != upper[0]).any()):
            raise KeyError
        yield from (Box(lower[place], upper[place]) for place in layout.slices)
        return
    for bound, leaf in zip(_along(layout.structure, bounds), layout.leaves, strict=True):
        yield pair(bound, leaf.shape)


def _along(structure: Any, bounds: Any) -> Iterator[Any]:
    """What `bounds` gives each leaf. None, or a key that is left out, means no bound."""
    if bounds is None or not keras.tree.is_nested(structure):
        yield from [bounds] * len(keras.tree.flatten(structure))
    elif isinstance(structure, dict):
        if not isinstance(bounds, Mapping):
            raise KeyError
        if set(bounds) - set(structure):
            raise Unclear(arguments.complaint("bounds", f"a dict with keys of x, {list(structure)}", bounds))
        for key in sorted(structure):
            yield from _along(structure[key], bounds.get(key))
    else:
        for inner, bound in zip(structure, bounds, strict=True):
            yield from _along(inner, bound)


def _inwards(bound: np.ndarray, dtype: str, way: int) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = bound.astype(dtype)
        is_outside = way * (bound - rounded.astype("float64")) > 0
        return np.where(is_outside, np.nextafter(rounded, np.array(way * math.inf, dtype)), rounded)
