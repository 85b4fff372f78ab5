"""The bounds of one array: as (lower, upper) pairs, or as two sides, all lower and all upper bounds."""

import math
from typing import Any

import numpy as np

from keras_gd.problem.box import Box


class Unclear(ValueError):
    """Its message is meant for the user."""


def pair(bound: Any, shape: tuple[int, ...]) -> Box:
    """The bounds of one array: a pair for each element or column, or one pair of numbers or arrays."""
    if hasattr(bound, "lb"):
        return of_sides(bound.lb, bound.ub, shape)
    if bound is None:
        return of_sides(None, None, shape)
    size = math.prod(shape)
    if isinstance(bound, list) and any(isinstance(item, tuple) for item in bound):
        bound = [(None, None) if item is None else item for item in bound]
    if len(shape) > 1 and shape_of(bound) == (shape[-1], 2) and not _are_corners(bound):
        return Box(*(np.broadcast_to(side, shape) for side in pair(bound, shape[-1:])))
    if not _has_sides(bound, size) and shape_of(bound) in ((size, 2), (*shape, 2)):
        rows = np.asarray(bound, getattr(bound, "dtype", object)).reshape(size, 2)
        return of_sides(rows[:, 0], rows[:, 1], shape)
    lower, upper = bound[0] if shape_of(bound) == (1, 2) else bound
    return of_sides(lower, upper, shape)


def _has_sides(bound: Any, size: int) -> bool:
    """Whether it is (lowers, uppers), as `curve_fit` takes it, even if it has the shape of pairs."""
    if _are_arrays(bound) or size != 2 or shape_of(bound) != (2, 2):
        return _are_arrays(bound)
    if is_list_of_tuples(bound):
        return False
    as_sides, as_pairs = _both_readings(bound)
    suits_sides, suits_pairs = (np.all(box.lower < box.upper) for box in (as_sides, as_pairs))
    if not is_tuple_of_lists(bound):  # Pairs by habit. One may hold its number fixed, but hardly both.
        if suits_pairs:
            return False
        suits_pairs = np.all(as_pairs.lower <= as_pairs.upper) and np.any(as_pairs.lower < as_pairs.upper)
    if suits_sides and suits_pairs and not np.array_equal(as_sides, as_pairs):
        raise Unclear(two_readings(bound))
    return bool(suits_sides)


def _are_arrays(bound: Any) -> bool:
    return isinstance(bound, tuple) and len(bound) == 2 and all(hasattr(side, "shape") for side in bound)


def is_list_of_tuples(bound: Any) -> bool:
    """The form that always means pairs."""
    return type(bound) is list and all(type(item) is tuple for item in bound)


def is_tuple_of_lists(bound: Any) -> bool:
    """The usual form of (lowers, uppers)."""
    are_lists = type(bound) is tuple and list(map(type, bound)) == [list, list]
    return are_lists and tuple not in map(type, bound[0] + bound[1])


def two_readings(bound: Any) -> str:
    rows = [tuple(row) for row in np.array(bound, object).tolist()]
    return (
        f"`bounds` can be read in two ways. If these are pairs, write {rows}; if they are the lower and the "
        f"upper bounds, {list(zip(*rows, strict=True))}. Received: {bound}"
    )


def _are_corners(bound: Any) -> bool:
    """Whether it is a row of lower and a row of upper bounds, for a matrix. Tuples in a list are pairs."""
    if len(bound) != 2:
        return False
    if is_list_of_tuples(bound):
        return all(lower is not None and lower == upper for lower, upper in bound)
    suits_sides, suits_pairs = (np.all(box.lower < box.upper) for box in _both_readings(bound))
    are_sides = _are_arrays(bound) or is_tuple_of_lists(bound) or bound[0][1] == bound[1][0]  # Or both agree.
    if suits_sides and suits_pairs and not are_sides:
        raise Unclear(two_readings(bound))
    return bool(suits_sides)


def _both_readings(bound: Any) -> list[Box]:
    """Of a 2 by 2 table: as sides, and as pairs."""
    table = np.array(bound, object)
    return [of_sides(rows[0], rows[1], (2,)) for rows in (table, table.T)]


def shape_of(bound: Any) -> tuple[int, ...] | None:
    try:
        return np.shape(bound)
    except ValueError:
        return None


def of_sides(lower: Any, upper: Any, shape: tuple[int, ...]) -> Box:
    def side(given: Any, absent: float) -> np.ndarray:
        array = np.asarray(given)
        if array.dtype.kind not in "iufO":
            raise TypeError
        if array.dtype == object:
            array = np.where(np.equal(array, None), absent, array)  # type: ignore[call-overload]
        array = array.astype("float64")
        return array.reshape(shape) if array.size == math.prod(shape) else np.broadcast_to(array, shape)

    return Box(side(lower, -math.inf), side(upper, math.inf))
