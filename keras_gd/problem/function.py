"""A user's function, called at a flat vector."""

import contextlib
import functools
import re
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_gd.backends.tensorflow.autograph import converted
from keras_gd.problem import bounds as boxes
from keras_gd.problem import layout as layouts
from keras_gd.support import arguments
from keras_gd.support.arrays import Array
from keras_gd.support.interrupts import uninterrupted

_LONGEST_UNPACKED = 100
_INDEXES_A_SCALAR = "index to scalar", "slice scalar", "only 0 dims"
_NEEDS_NUMPY = re.compile(
    "EagerTensor'? object has no attr|matmul` must be at least rank 2|ndims must be >= 2"
)
_MEETS_COMPLEX = re.compile(r"Cannot convert .*\dj\)? to EagerTensor|a complex\d+ tensor")
_EPS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23, "float64": 2.0**-52}


class Function:
    """f with its x and `args`. It is called once here, which settles the dtype and gives `output`.

    `start` is x as a flat vector, and `inside` the nearest one within `box`, where that first call is made.

    With `on_numpy`, f is handed NumPy values, and otherwise tensors. If x is made of variables, each call
    assigns them: wrap calls in `restoring`.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        x: Any,
        args: Any = (),
        on_numpy: bool = False,
        name: str = "x",
        bounds: Any = None,
        taped: bool = False,
    ) -> None:
        if not callable(f):
            requirement = "a function that computes the value, such as `lambda: loss(y, model(x))`"
            raise TypeError(arguments.complaint("f", requirement, f))
        self.f, self.on_numpy = f, on_numpy
        self._tape = tf.GradientTape(watch_accessed_variables=False) if taped and not on_numpy else None
        self.args = args if isinstance(args, tuple) else (args,)
        self.layout, values, self.variables = layouts.read(x, name)
        self.cells = [v.value if isinstance(v, keras.Variable) else v for v in self.variables]
        self.is_narrowed = False  # Whether x was given in float64, and f takes float32.
        if not tf.executing_eagerly():
            raise ValueError(
                "f must be called step by step from Python. Make this call outside `tf.function`."
            )
        try:
            self._begin(values, bounds)
            return
        except (AttributeError, IndexError, TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
            if self.variables or not _is_about_width(error):
                self._explain(error, x, name)
                raise
            first_error = error
        # TensorFlow does not mix float widths, so x takes the one that f is written in.
        self.is_narrowed = self.layout.dtype == "float64"
        self.layout = self.layout.with_width("float32" if self.is_narrowed else "float64")
        try:
            self._begin(values, bounds)
        except Exception as error:
            raise (first_error if _is_about_width(error) else error) from None

    def _explain(self, error: Exception, x: Any, name: str) -> None:
        """Raises a clearer error for the usual slips in a first call."""
        text = re.split(r"\.\s|\n", str(error))[0]
        if np.isscalar(x) and any(words in str(error) for words in _INDEXES_A_SCALAR):
            requirement = f"a list such as [{x!s}], since f indexes x"
            raise ValueError(arguments.complaint(name, requirement, x)) from error
        takes = len(self.args) + (not self.variables)
        lacks_argument = "required positional argument" in text and not arguments.takes(self.f, takes)
        if lacks_argument and list(map(type, self.args)) == [list]:
            raise TypeError(
                f"Only a tuple as `args` is unpacked; a list is one argument. The call failed: {text}"
            ) from error
        if lacks_argument and not self.variables:
            raise TypeError(
                "f is called as `f(x, *args)`, with all of x in one argument. Unpack x inside f, as in "
                f"`a, b = x`, and pass data as `args` to this call. The call failed: {text}"
            ) from error
        if _MEETS_COMPLEX.search(text) and not any(leaf.is_complex for leaf in self.layout.leaves):
            raise TypeError(
                f"f mixes a real x with complex numbers ({text}). For a complex x, write `{name}` as "
                "complex, such as `0j`. For a real one, convert it in f with `tf.cast(x, tf.complex128)`."
            ) from error
        if hasattr(x, "to_dict") and "indices" in text:
            raise TypeError(
                f"f gets the numbers of `{name}` without their labels. To keep them, pass `dict({name})`."
            ) from error
        if "as a data type" in text and not self.on_numpy:
            raise TypeError(
                f"f mixes tensors with data that cannot take them ({text}). Convert pandas's objects with "
                f"`.to_numpy()`. {layouts.NUMPY_ADVICE}"
            ) from error
        if lacks_argument:
            raise TypeError(
                f"`{name}` is made of variables, so f is called without x and must read them itself. Or pass "
                f"their values as `{name}`. The call failed: {text}"
            ) from error
        if not self.on_numpy and _NEEDS_NUMPY.search(text):
            raise TypeError(
                f"f gets tensors, which lack NumPy's methods and its `@` for vectors ({text}). Use "
                f"TensorFlow's, such as `tf.reduce_sum` and `tf.linalg.matvec`. {layouts.NUMPY_ADVICE}"
            ) from error

    def _begin(self, values: list[np.ndarray], bounds: Any) -> None:
        self.start = self.layout.join(values)
        self.box = boxes.read(bounds, self.layout, self.start)
        self.inside = self.start if self.box is None else np.clip(self.start, *self.box)
        self.kept = self._place_for_traces()
        with self.restoring():
            if self._tape is None:
                self.output = self.at(self.inside)
            else:
                with self._tape:
                    self._sources, output = self.recorded(tf.constant(self.inside), self._tape)
                    self.output = tf.convert_to_tensor(output) if is_tensor(output) else output
            self._left = [cell.read_value() for cell in self.cells]

    @property
    def writes_x(self) -> bool:
        """Whether the first call changed the variables, as `SpectralNormalization` does."""
        return bool(self.cells) and not all(map(np.array_equal, self._left, self.layout.split(self.inside)))

    def first_gradient(self) -> tf.Tensor:
        """Of the first call, if it was `taped`."""
        assert self._tape is not None
        return self.gradient(self._tape, self.output, self._sources)

    def gradient(
        self, tape: tf.GradientTape, output: Any, sources: list[Array], must_depend: bool = True
    ) -> tf.Tensor:
        """The flat gradient of what `recorded` gave."""
        gradients = tape.gradient(output, sources) if output.dtype.is_floating else [None] * len(sources)
        return self.layout.join_gradients(gradients, must_depend)

    @property
    def is_frozen(self) -> bool:
        """A `tf.function` reads what it closes over only once."""
        return (
            isinstance(self.f, tf.types.experimental.PolymorphicFunction)
            and not tf.config.functions_run_eagerly()
        )

    def _place_for_traces(self) -> dict[Hashable, Any]:
        """It outlasts this object where they cannot go stale."""
        if not self.is_frozen or self.args:
            return {}
        key = repr(self.layout.structure), self.layout.leaves, *map(id, self.cells)
        held = {"variables": self.cells}  # So that their ids stay theirs.
        return vars(self.f).setdefault("keras_gd_traces", {}).setdefault(key, held)

    def concrete(self) -> Any:
        """The trace that a frozen f makes for x."""
        if "concrete" not in self.kept:
            self.kept["concrete"] = self.at(self.inside, self.f.get_concrete_function)  # type: ignore[attr-defined]
        return self.kept["concrete"]

    @functools.cached_property
    def eps(self) -> float:
        """The rounding error of the coarsest dtype among x and f."""
        parts = keras.tree.flatten(self.output)
        dtypes = {np.asarray(part.numpy() if is_tensor(part) else part).dtype.name for part in parts}
        return max(_EPS.get(dtype, 0.0) for dtype in dtypes | self.layout.dtypes)

    def require_tensors(self) -> None:
        if not any(map(is_tensor, keras.tree.flatten(self.output))):
            raise TypeError(
                "For autodiff, f must compute its result from x with TensorFlow's operations. "
                f"f returned a {type(self.output).__name__}, which does not depend on x as far as TensorFlow "
                f"can see. {layouts.NUMPY_ADVICE}"
            )

    def nearest(self, flat: np.ndarray) -> np.ndarray:
        """The vector within the bounds that f sees when it is called at this one."""
        flat = flat if self.box is None else np.clip(flat, *self.box).astype(flat.dtype)
        is_exact = len(self.layout.dtypes) == 1 and flat.dtype == next(iter(self.layout.dtypes))
        return flat if is_exact else self.layout.join(self.layout.split(flat))

    def at(self, flat: np.ndarray, f: Callable[..., Any] | None = None) -> Any:
        """f at a NumPy vector, or another function that takes the same arguments."""
        leaves = self.layout.split(flat)
        if not (self.on_numpy or self.variables):
            leaves = list(map(tf.constant, leaves))
        leaves = self._placed(leaves)
        if f is None and not self.on_numpy and self.is_frozen:
            concrete = self.concrete()  # A `tf.function`'s look at its arguments costs more than a small f.
            inputs = ([] if self.variables else leaves) + concrete.captured_inputs
            if len(inputs) == len(concrete.inputs):  # Otherwise `args` or f's defaults hold tensors.
                return concrete.inference_fn.call_preflattened(inputs)
        return self._call(f or self.f, leaves)

    def recorded(self, flat: tf.Tensor, *tapes: Any, autograph: bool = False) -> tuple[list[Array], Any]:
        """The sources to differentiate by, and f's output, recorded on tapes that are already open."""
        sources = self._placed(self.layout.split_tensor(flat))
        for tape in tapes:
            tape.watch(sources)
        for source in sources:
            if tf.is_symbolic_tensor(source) and (source.shape.as_list() or [0])[0] <= _LONGEST_UNPACKED:
                # A trace forbids `a, b = x`, which would leave many a small f to run eagerly.
                source._disallow_iteration = lambda: None
        return sources, self._call(converted(self.f) if autograph else self.f, sources)

    def _placed(self, leaves: list[Array]) -> list[Array]:
        for cell, leaf in zip(self.cells, leaves, strict=False):
            cell.assign(leaf, read_value=False)
        return self.cells or leaves

    def _call(self, f: Callable[..., Any], leaves: list[Array]) -> Any:
        return f(*self.args) if self.variables else f(self.layout.pack(leaves), *self.args)

    def assign(self, flat: np.ndarray) -> None:
        """Sets all the variables, if there are any."""
        if self.variables:
            with uninterrupted():
                self._placed(self.layout.split(flat))

    @contextlib.contextmanager
    def restoring(self) -> Iterator[None]:
        """Puts the variables back as they were, however the block ends."""
        try:
            yield
        finally:
            self.assign(self.start)


def is_tensor(output: Any) -> bool:
    return isinstance(output, tf.Tensor | tf.Variable | keras.Variable)  # Far quicker than `tf.is_tensor`.


def _is_about_width(error: Exception) -> bool:
    text = str(error)
    return any(word in text for word in ("double", "float64", "complex128")) and any(
        word in text for word in ("float32", "float tensor", "complex64")
    )
