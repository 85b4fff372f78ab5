"""The bounds of a whole x, flat or in its structure, as two flat vectors."""

import math
from collections.abc import Callable, Iterator, Mapping, ValuesView
from typing import Any

import keras
import numpy as np

from keras_gd.problem.box import Box
from keras_gd.problem.layout import Layout, Leaf
from keras_gd.problem.pairs import (
    Unclear,
    is_list_of_tuples,
    is_tuple_of_lists,
    of_sides,
    pair,
    shape_of,
    two_readings,
)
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
    bounds = list(bounds) if isinstance(bounds, Iterator) else bounds
    bounds = tuple(bounds) if isinstance(bounds, ValuesView) else bounds  # They may be pairs or sides.
    try:
        pairs = _by_leaf(bounds, layout)
    except Unclear as error:
        raise ValueError(*error.args) from None
    except TypeError, ValueError, KeyError:
        requirement = f"{_REQUIREMENT} (x has {layout.size} numbers)"
        raise ValueError(arguments.complaint("bounds", requirement, bounds)) from None
    box = Box(*map(layout.join, zip(*map(_inwards, pairs, layout.leaves), strict=True)))
    if not np.all((box.lower <= box.upper) & (box.lower < math.inf) & (box.upper > -math.inf)):
        raise ValueError(arguments.complaint("bounds", "pairs with lower <= upper, and no NaN", bounds))
    if layout.size == 2 and shape_of(bounds) == (2, 2) and not is_list_of_tuples(bounds):
        other = Box(*np.transpose(box))
        if np.all(other.lower < other.upper) and other.holds(start) and not box.holds(start):
            raise ValueError(two_readings(bounds))
    return box


def _by_leaf(bounds: Any, layout: Layout) -> list[Box]:
    structure, shapes = layout.structure, [leaf.shape for leaf in layout.leaves]
    if layout.is_one_array:
        return [pair(bounds, shapes[0])]
    has_dicts = isinstance(bounds, list | tuple) and any(isinstance(item, Mapping) for item in bounds)
    flat_shapes = (2,), (layout.size, 2), (2, layout.size)
    if hasattr(bounds, "lb") or (not has_dicts and shape_of(bounds) in flat_shapes):
        return _from_flat(pair(bounds, (layout.size,)), layout)

    def as_pairs() -> list[Box]:
        return list(map(pair, _along(structure, bounds), shapes))

    def as_sides() -> list[Box]:
        lowers, uppers = (_along(structure, side) for side in bounds)
        return list(map(of_sides, lowers, uppers, shapes))

    if not (is_tuple_of_lists(bounds) or (has_dicts and isinstance(structure, dict))):
        return as_pairs()
    if isinstance(structure, dict) or len(structure) != 2:
        return as_sides()
    readings = list(filter(None, map(_if_sensible, (as_pairs, as_sides))))
    if len(readings) == 2 and not all(map(np.array_equal, *readings)):
        raise Unclear(two_readings(bounds))
    return readings[0] if readings else as_pairs()


def _if_sensible(reading: Callable[[], list[Box]]) -> list[Box] | None:
    try:
        boxes = reading()
    except TypeError, ValueError:
        return None
    return boxes if all(np.all(lower <= upper) and np.any(lower < upper) for lower, upper in boxes) else None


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
    lacks_keys = isinstance(structure, dict) and not isinstance(bounds, Mapping)
    is_for_all = bounds is None or (lacks_keys and shape_of(bounds) in ((), (2,)))
    if is_for_all or not keras.tree.is_nested(structure):
        yield from [bounds] * len(keras.tree.flatten(structure))
    elif lacks_keys:
        raise KeyError
    elif isinstance(structure, dict):
        if set(bounds) - set(structure):
            raise Unclear(arguments.complaint("bounds", f"a dict with keys of x, {list(structure)}", bounds))
        for key in sorted(structure):
            yield from _along(structure[key], bounds.get(key))
    else:
        for inner, bound in zip(structure, bounds, strict=True):
            yield from _along(inner, bound)


def _inwards(box: Box, leaf: Leaf) -> Box:
    """A value that is held fixed takes the nearest number of the dtype."""

    def side(bound: np.ndarray, way: int) -> np.ndarray:
        rounded = bound.astype(leaf.dtype)
        is_outside = (way * (bound - rounded.astype("float64")) > 0) & (box.lower != box.upper)
        return np.where(is_outside, np.nextafter(rounded, np.array(way * math.inf, leaf.dtype)), rounded)

    with np.errstate(over="ignore", invalid="ignore"):
        return Box(side(box.lower, 1), side(box.upper, -1))
