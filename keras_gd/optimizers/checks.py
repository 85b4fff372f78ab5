"""Checks that run before an optimizer changes anything."""

import types
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_gd.backends import backend
from keras_gd.optimizers.rule import UpdateRule
from keras_gd.optimizers.target import Target
from keras_gd.optimizers.update import Options
from keras_gd.schedules import SHAPES
from keras_gd.support import arguments
from keras_gd.support.arrays import Variable
from keras_gd.support.names import variable_name

Check = Callable[[str, Any], Any]  # As in `arguments`.

_OPTIONS: dict[str, Check] = {
    "weight_decay": arguments.non_negative,
    "clipnorm": arguments.positive,
    "global_clipnorm": arguments.positive,
    "clipvalue": arguments.positive,
    "loss_scale_factor": arguments.positive,
    "lazy": arguments.flag,
    "use_ema": arguments.flag,
    "ema_momentum": lambda name, value: arguments.number(name, value, "in [0, 1]", lambda x: 0 <= x <= 1),
    "ema_overwrite_frequency": arguments.count,
    # Keras refuses 1, which can only mean no accumulation.
    "gradient_accumulation_steps": lambda name, value: (
        None if arguments.count(name, value) == 1 else int(value)
    ),
}
_OTHER_NAMES = {
    "lr": "learning_rate",
    "momentum": "beta",
    "beta_1": "beta",
    "beta_2": "rho",
    "eps": "epsilon",
}


def rate(value: Any) -> Any:
    if isinstance(value, keras.callbacks.Callback) or (isinstance(value, str) and value.lower() in SHAPES):
        requirement = 'a number, or a schedule such as `NamedSchedule("cosine", peak, updates)`'
        complaint = arguments.complaint("learning_rate", requirement, value)
        raise ValueError(f"{complaint}. A `Schedule` goes in the `callbacks` of `fit`.")
    if isinstance(value, types.FunctionType) and not arguments.takes(value, 0):
        requirement = "a function without arguments, or for the step, a Keras `LearningRateSchedule`"
        raise ValueError(arguments.complaint("learning_rate", requirement, value))
    return value if callable(value) else arguments.non_negative("learning_rate", value)


def first_rate(value: Any) -> Any:
    """The optimizer keeps a variable of its own, so it would not see a later change of the user's."""
    if hasattr(value, "assign") and not variable_name(value).endswith("learning_rate"):
        requirement = "`float(variable)` to copy a variable, or `lambda: variable` to follow it"
        raise ValueError(arguments.complaint("learning_rate", requirement, value))
    return rate(value)


def own_name(name: str, own: Collection[str]) -> None:
    if _OTHER_NAMES.get(name) in ("learning_rate", *own):
        raise AttributeError(f"Setting `{name}` has no effect. keras_gd calls it `{_OTHER_NAMES[name]}`.")


def setting(name: str, value: Any, own: Mapping[str, Check]) -> Any:
    """A value for an optimizer's attribute."""
    check = own.get(name) or (None if value is None else _OPTIONS.get(name))
    if check is None:
        return value
    if hasattr(value, "assign"):
        requirement = "a number. Only `learning_rate` can follow a variable: pass `float(variable)`"
        raise ValueError(arguments.complaint(name, requirement, value))
    return check(name, value)


def one_clip(options: Options) -> None:
    """Keras checks this only in the constructor."""
    limits = {name: limit for name, limit in options._asdict().items() if "clip" in name and limit}
    if len(limits) > 1:
        raise ValueError(f"Only one way of clipping can be set: set the others to None. Received: {limits}")


def has_state(targets: Sequence[Target], rule: UpdateRule, options: Options) -> None:
    """A setting that has changed since `build` must do with the arrays that were made then."""
    if not targets:
        return
    target = targets[0]  # All have the same kinds of array.
    for changed, is_lacking in [
        (rule, len(rule.slots) != len(target.slots)),
        ("`use_ema`", options.use_ema and target.average is None),
        ("`gradient_accumulation_steps`", options.gradient_accumulation_steps and target.total is None),
        ("`lazy`", options.lazy and any(t.shape and t.total is not None and t.used is None for t in targets)),
    ]:
        if is_lacking:
            raise ValueError(
                f"{changed} needs other state than this optimizer was built with. Undo the change, or "
                "make a new optimizer with that setting."
            )


def options(given: dict[str, Any], own: Collection[str]) -> dict[str, Any]:
    for name, value in given.items():
        if name not in _OPTIONS and name != "name":
            raise ValueError(f"Unknown argument `{name}`. {_hint(name, own)}. Received: {name}={value!r}")
    return {name: setting(name, value, {}) for name, value in given.items() if value is not None}


def _hint(name: str, own: Collection[str]) -> str:
    if (ours := _OTHER_NAMES.get(name, name)) in ("learning_rate", *own):
        return f"keras_gd calls it `{ours}`"
    if ours in ("beta", "nesterov") and "beta" not in own:
        return "For momentum, use `Momentum(learning_rate, beta, nesterov)`"
    return f"This optimizer takes {', '.join(dict.fromkeys(['learning_rate', *own, *_OPTIONS]))}"


def variables(given: Iterable[Variable]) -> list[Variable]:
    checked = list(given)
    for variable in checked:
        if not hasattr(variable, "assign"):
            kind = type(variable).__name__
            hint = " Wrap a PyTorch module in `keras.layers.TorchModuleWrapper`." * (kind == "Parameter")
            raise TypeError(f"An optimizer updates variables.{hint} Received a {kind}: {variable!r}")
        dtype = keras.backend.standardize_dtype(variable.dtype)
        if not dtype.startswith(("float", "bfloat", "complex")):
            raise ValueError(
                f"Variable {variable_name(variable)!r} must be a float or complex. Received: {dtype}"
            )
    if len(set(map(id, checked))) < len(checked):
        raise ValueError("Each variable must be listed once. Received a list with repeats.")
    return checked


def pairs(gradients: Any, given: Any, built_for: Sequence[Variable]) -> tuple[list[Any], list[Variable]]:
    """The two arguments of `apply`, as lists of one length."""
    for name, value in ("grads", gradients), ("trainable_variables", given):
        if hasattr(value, "dtype") or isinstance(value, dict):
            raise TypeError(arguments.complaint(name, "a list, with one item for each variable", value))
    gradients, chosen = list(gradients), list(built_for if given is None else given)
    if gradients and given is None and not chosen:
        raise ValueError("`apply` needs the variables, unless `optimizer.build(variables)` came first.")
    if gradients and len(gradients) != len(chosen):
        raise ValueError(
            f"`grads` must have one gradient for each variable. Received {len(gradients)} for {len(chosen)}."
        )
    return gradients, chosen


def present(gradients: list[Any], given: list[Variable]) -> tuple[list[Any], list[Variable]]:
    """Leaves out the variables whose gradient is None."""
    absent = [variable_name(v) for g, v in zip(gradients, given, strict=True) if g is None]
    if not absent:
        return gradients, given
    if len(absent) == len(given):
        raise ValueError(f"No gradients provided for any variable: the loss does not depend on {absent}.")
    warnings.warn(f"Gradients do not exist for variables {absent}, so they stay as they are.", stacklevel=3)
    return [g for g in gradients if g is not None], [
        v for g, v in zip(gradients, given, strict=True) if g is not None
    ]


def fit(gradients: list[Any], given: list[Variable], targets: Sequence[Target | None]) -> bool:
    """Each gradient must suit its variable. Says whether all are ready for use as they are."""
    if len(set(targets)) < len(targets):
        variables(given)
    are_ready = True
    for gradient, variable, target in zip(gradients, given, targets, strict=True):
        if target is None or backend.is_ready(gradient, target.shape, target.working_dtype):
            continue
        are_ready = False
        gradient = gradient if hasattr(gradient, "dtype") else np.asarray(gradient)
        shape = backend.shape(gradient)
        if shape != target.shape and not _may_be(shape, target.shape):
            raise ValueError(
                f"The gradient of {variable_name(variable)!r} must have its shape, {target.shape}. "
                f"Received: {shape}"
            )
        dtype = str(getattr(gradient.dtype, "name", gradient.dtype))
        if "complex" in dtype and "complex" not in target.dtype:
            raise ValueError(
                f"The gradient of real {variable_name(variable)!r} must be real. Received: {dtype}"
            )
    return are_ready


def _may_be(shape: tuple[int | None, ...] | None, wanted: tuple[int, ...]) -> bool:
    return shape is None or (
        len(shape) == len(wanted) and all(a in (None, b) for a, b in zip(shape, wanted, strict=True))
    )
