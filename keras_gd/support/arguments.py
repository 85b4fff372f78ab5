"""Checks of users' arguments. Each returns a plain Python value, or says what it needs and what it got."""

import inspect
import math
from collections.abc import Callable, Collection
from typing import Any

import keras
import numpy as np


def complaint(name: str, requirement: str, value: Any) -> str:
    return f"`{name}` must be {requirement}. Received: {name}={value!r}"


def number(name: str, value: Any, requirement: str, accept: Callable[[float], bool]) -> float:
    """A finite real number that `accept` agrees to, from a Python, NumPy or tensor scalar."""
    if type(value) is float and math.isfinite(value) and accept(value):
        return value  # A schedule's rate comes here at each update.
    is_tensor = isinstance(value, keras.Variable) or keras.ops.is_tensor(value)
    array = keras.ops.convert_to_numpy(value) if is_tensor else np.asarray(value)
    is_real = array.shape == () and array.dtype.kind in "iuf"
    if not (is_real and math.isfinite(array) and accept(float(array))):
        raise ValueError(complaint(name, requirement, value))
    return float(array)


def non_negative(name: str, value: Any) -> float:
    return number(name, value, "a finite number, 0 or more", lambda x: x >= 0)


def positive(name: str, value: Any) -> float:
    return number(name, value, "a finite number above 0", lambda x: x > 0)


def fraction(name: str, value: Any) -> float:
    return number(name, value, "a number in [0, 1)", lambda x: 0 <= x < 1)


def count(name: str, value: Any, least: int = 1) -> int:
    """A whole number, which may be written as a float such as `1e4`."""
    requirement = f"a whole number, {least} or more"
    return int(number(name, value, requirement, lambda x: x >= least and x.is_integer()))


def flag(name: str, value: Any) -> bool:
    if not (isinstance(value, int | np.bool_ | np.integer) and value in (0, 1)):
        raise ValueError(complaint(name, "True or False", value))
    return bool(value)


def choice(name: str, value: Any, known: Collection[str], otherwise: str = "") -> str:
    """One of the `known` names, in any letter case and with `-` or a space for `_`."""
    if isinstance(value, str):
        cleaned = value.strip().lower().replace("-", "_").replace(" ", "_")
        if cleaned in known:
            return cleaned
    requirement = "one of " + ", ".join(map(repr, known)) + (otherwise and f", or {otherwise}")
    raise ValueError(complaint(name, requirement, value))


def takes(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with so many arguments, as far as its signature tells."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # A builtin without a signature.
        pass
    return True
