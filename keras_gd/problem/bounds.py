"""Bounds, in the forms that users write them, as two flat vectors."""

import math
from collections.abc import Callable, Iterator, Mapping, ValuesView
from typing import Any

import keras
import numpy as np

from keras_gd.problem.box import Box
from keras_gd.problem.layout import Layout
from keras_gd.support import arguments

_REQUIREMENT = (
    "a (lower, upper) pair for each number of x, one pair for all, SciPy's `Bounds`, or pairs in the "
    "structure of x, as a dict needs; None means no bound"
)


def read(bounds: Any, layout: Layout, start: np.ndarray) -> Box | None:
    """The bounds of the flat vector, rounded inwards to what each leaf's dtype can hold."""
    if bounds is None:
        return None
    if any(leaf.is_complex for leaf in layout.leaves):
        raise ValueError("`bounds` needs a real x. Split a complex one into its real and imaginary parts.")
    bounds = list(bounds) if isinstance(bounds, Iterator | ValuesView) else bounds
    try:
        pairs = _by_leaf(bounds, layout)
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
    if layout.size == 2 and _shape(bounds) == (2, 2) and not _is_list_of_tuples(bounds):
        other = Box(*np.transpose(box))
        if np.all(other.lower < other.upper) and other.holds(start) and not box.holds(start):
            raise ValueError(_two_readings(bounds))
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
    if _is_list_of_tuples(bound):
        return False
    table = np.array(bound, object)
    as_sides, as_pairs = (_of_sides(rows[0], rows[1], (2,)) for rows in (table, table.T))
    suits_sides, suits_pairs = (np.all(box.lower < box.upper) for box in (as_sides, as_pairs))
    if not _is_tuple_of_lists(bound):  # Pairs by habit. One may hold its number fixed, but hardly both.
        if suits_pairs:
            return False
        suits_pairs = np.all(as_pairs.lower <= as_pairs.upper) and np.any(as_pairs.lower < as_pairs.upper)
    if suits_sides and suits_pairs and not np.array_equal(as_sides, as_pairs):
        raise Unclear(_two_readings(bound))
    return bool(suits_sides)


def _is_list_of_tuples(bound: Any) -> bool:
    """The form that always means pairs."""
    return type(bound) is list and all(type(item) is tuple for item in bound)


def _is_tuple_of_lists(bound: Any) -> bool:
    """The usual form of (lowers, uppers)."""
    are_lists = type(bound) is tuple and list(map(type, bound)) == [list, list]
    return are_lists and tuple not in map(type, bound[0] + bound[1])


def _two_readings(bound: Any) -> str:
    rows = [tuple(row) for row in np.array(bound, object).tolist()]
    return (
        f"`bounds` can be read in two ways. If these are pairs, write {rows}; if they are the lower and the "
        f"upper bounds, {list(zip(*rows, strict=True))}. Received: {bound}"
    )


def _are_corners(bound: Any) -> bool:
    """Whether it is a row of lower and a row of upper bounds, for a matrix. Tuples in a list are pairs."""
    if len(bound) != 2:
        return False
    if _is_list_of_tuples(bound):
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


def _by_leaf(bounds: Any, layout: Layout) -> list[Box]:
    structure, shapes = layout.structure, [leaf.shape for leaf in layout.leaves]
    if layout.is_one_array:
        return [pair(bounds, shapes[0])]
    has_dicts = isinstance(bounds, list | tuple) and any(isinstance(item, Mapping) for item in bounds)
    if hasattr(bounds, "lb") or (
        not has_dicts and _shape(bounds) in ((2,), (layout.size, 2), (2, layout.size))
    ):
        return _from_flat(pair(bounds, (layout.size,)), layout)

    def as_pairs() -> list[Box]:
        return list(map(pair, _along(structure, bounds), shapes))

    def as_sides() -> list[Box]:
        lowers, uppers = (_along(structure, side) for side in bounds)
        return list(map(_of_sides, lowers, uppers, shapes))

    if not (_is_tuple_of_lists(bounds) or (has_dicts and isinstance(structure, dict))):
        return as_pairs()
    if isinstance(structure, dict) or len(structure) != 2:
        return as_sides()
    readings = [reading() for reading in (as_pairs, as_sides) if _is_sensible(reading)]
    if len(readings) == 2 and not all(map(np.array_equal, *readings)):
        raise Unclear(_two_readings(bounds))
    return readings[0] if readings else as_pairs()


def _is_sensible(reading: Callable[[], list[Box]]) -> bool:
    try:
        return all(np.all(lower <= upper) and np.any(lower < upper) for lower, upper in reading())
    except TypeError, ValueError:
        return False


def _from_flat(box: Box, layout: Layout) -> list[Box]:
    lower, upper = box
    if not layout.has_order and ((lower != lower[0]).any() or (upper != upper[0]).any()):
        example = {layout.leaves[0].name.partition("/")[0]: (0, 1)}
        raise Unclear(
            f"A dict's numbers have no order. Give `bounds` in the structure of x, as in {example}."
        )
    return [Box(lower[place], upper[place]) for place in layout.slices]


def _along(structure: Any, bounds: Any) -> Iterator[Any]:
    """What `bounds` gives each leaf. None, or a key that is left out, means no bound."""
    is_for_all = (
        isinstance(structure, dict) and not isinstance(bounds, Mapping) and _shape(bounds) in ((), (2,))
    )
    if bounds is None or is_for_all or not keras.tree.is_nested(structure):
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
