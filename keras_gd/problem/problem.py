"""A scalar f with its gradient, by autodiff, by differences or from the user's own function."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_gd.problem import failures, graphs
from keras_gd.problem import layout as layouts
from keras_gd.problem.differences import Differences
from keras_gd.problem.function import Function, is_tensor
from keras_gd.problem.side_effects import SideEffects
from keras_gd.problem.smoothness import pattern, rounding_error
from keras_gd.support import arguments

METHODS = "autodiff", "forward", "central"


class Problem:
    """`evaluate` gives f and its gradient at a flat vector. `start` is x, moved inside the bounds.

    Attributes:
        method: "autodiff", "forward", "central" or "function".
        calls: How often f was evaluated.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        x: Any,
        args: Any = (),
        gradient: str | Callable[..., Any] = "autodiff",
        bounds: Any = None,
        name: str = "x",
        taped: bool = False,
    ) -> None:
        self.method = method_of("gradient", gradient)
        self._given_gradient = gradient if callable(gradient) else None
        self.function = Function(f, x, args, self.method != "autodiff", name, bounds, taped)
        self.layout, self.start, self.box = self.function.layout, self.function.inside, self.function.box
        self.first_value, self.calls = _number(self.function.output), 1
        self.why_eager, self.needs_autograph = "", False
        if self.method == "autodiff" and math.isfinite(self.first_value):  # A guard may return `np.inf`.
            self.function.require_tensors()
        self.restart()

    @functools.cached_property
    def eps(self) -> float:
        """The rounding error of the coarsest dtype among x, f and f's inner work."""
        function = self.function
        if self.method == "autodiff":
            return function.eps
        with np.errstate(all="ignore"), function.restoring():
            return rounding_error(self.value, self.start, self.first_value, function.eps, function.nearest)

    def restart(self) -> None:
        """Forgets what differences have learnt along a run."""
        is_central = self.method == "central"
        self.differences = (
            Differences(self.value, is_central, self.function, self.eps)
            if is_central or self.method == "forward"
            else None
        )

    def value(self, x: np.ndarray) -> float:
        self.calls += 1
        try:
            return _number(self.function.at(x))
        except Exception as error:
            if failures.is_singular(error):
                return math.nan
            raise

    def evaluate(self, x: np.ndarray) -> tuple[np.float64, np.ndarray]:
        if self.method != "autodiff":
            value = self.value(x)
            return np.float64(value), self._gradient_in_numpy(x, value)
        self.calls += 1
        if self.traced is not None:
            value, gradient = self.traced(x)
            return np.float64(value), gradient
        must_depend = math.isfinite(self.first_value) and np.array_equal(x, self.start)
        value, gradient = self.differentiated(tf.constant(x), must_depend)
        return np.float64(value), np.asarray(gradient)

    def differentiated(self, x: tf.Tensor, must_depend: bool = True) -> Sequence[tf.Tensor]:
        """f and its flat gradient, as tensors."""
        return self._recording(x, must_depend).finish()

    def _recording(self, x: tf.Tensor, must_depend: bool = True) -> graphs.Recording:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            sources, output = self.function.recorded(x, tape, autograph=self.needs_autograph)
            output = tf.convert_to_tensor(output)
        if self.function.variables and not tf.executing_eagerly():
            self.function.kept["used"] = graphs.variables_so_far()

        def finish() -> list[tf.Tensor]:
            value = output if output.shape == () else tf.reshape(output, ())
            return [tf.cast(value, "float64"), self.function.gradient(tape, output, sources, must_depend)]

        return graphs.Recording(
            ("gradient", tf.is_symbolic_tensor(output) and output.name, self.layout.leaves), finish
        )

    @functools.cached_property
    def traced(self) -> graphs.Traced | None:
        """`differentiated` as a graph, if one does what f does. If not, `why_eager` says why."""
        if self.method != "autodiff":
            self.why_eager = "its gradient does not come from autodiff"
            return None
        traced = self._trace()
        if traced is None or traced.graph.is_random:
            return traced
        # A trace freezes Python's state, such as NumPy's random numbers or the next batch of an iterator.
        value = traced(self.start)[0]
        if math.isclose(value, self.first_value, rel_tol=16 * self.eps) or not math.isfinite(value):
            return traced
        if self.value(self.start) == self.first_value:
            return traced  # Only rounding differed.
        self.why_eager = "it gives another value at each call"
        return None

    def side_effects(self, only: Callable[[tf.Variable], bool] = lambda _: True) -> SideEffects:
        """f's later writes to float variables other than x, as far as a trace shows them."""
        own = set(map(id, self.function.cells))
        used = self.function.kept.get("used", ()) if own and self.traced else ()
        return SideEffects([v for v in used if v.dtype.is_floating and id(v) not in own and only(v)])

    def traced_for_xla(self) -> graphs.Traced:
        """The gradients of branches and loops take another form in a trace that is meant for XLA."""
        assert self.traced is not None
        if not self.traced.graph.operations & {"If", "StatelessIf", "StatelessWhile", "While"}:
            return self.traced
        return self._graph(for_xla=True)

    def compile_alone(self) -> None:
        """Runs f and its gradient under XLA from now on. If XLA refuses, it raises and nothing changes."""
        compiled = self._graph(for_xla=True)
        compiled(self.start)
        self.calls += 1
        self.traced = compiled

    def _graph(self, for_xla: bool = False) -> graphs.Traced:
        kept, key = self.function.kept, ("gradient", for_xla)
        if key not in kept:
            kept[key] = graphs.trace(
                self._recording, [tf.TensorSpec([self.layout.size], self.layout.dtype)], for_xla
            )
        return kept[key]

    def _trace(self) -> graphs.Traced | None:
        for autograph in False, True:  # AutoGraph is slow, and few functions need it.
            self.needs_autograph = autograph
            try:
                return self._graph()
            except Exception as error:  # A fault of f's own comes up again in the eager call.
                self.why_eager = f"it cannot be traced ({type(error).__name__})"
                if not isinstance(error, tf.errors.OperatorNotAllowedInGraphError | TypeError):
                    break
        self.needs_autograph = False
        return None

    def require_dependence(self) -> None:
        """Without autodiff, only far-flung samples can show that f ignores x."""
        spread = (1 + abs(self.start)) * pattern(self.layout.size)
        far = [self.start + spread * reach for reach in (1, -1, 30, -30, 1e3, -1e3)] + [0 * self.start]
        inside = (
            far
            if self.box is None
            else np.clip([*far, *np.nan_to_num(self.box, posinf=0, neginf=0)], *self.box)
        )
        if all(self.value(x) == self.first_value for x in inside):
            raise ValueError(
                f"f does not depend on x: it is {self.first_value} at the start and far from it. Compute its "
                "value from x, or start where it is not flat."
            )

    def _gradient_in_numpy(self, x: np.ndarray, value: float) -> np.ndarray:
        if not math.isfinite(value):
            return np.full_like(x, math.nan)
        if self.differences is not None:
            return self.differences.gradient(x, value)
        return _flat_gradient(self.function.at(x, self._given_gradient), self.layout)


def method_of(argument: str, gradient: Any) -> str:
    return "function" if callable(gradient) else arguments.choice(argument, gradient, METHODS, "a function")


def _flat_gradient(given: Any, layout: layouts.Layout) -> np.ndarray:
    """What a user's gradient function returned: the structure of x, or all its numbers in a row."""
    is_flat = type(given) is np.ndarray and (given.dtype, given.shape) == (layout.dtype, (layout.size,))
    if is_flat and layout.is_one_array:
        return given.copy()
    parts = keras.tree.flatten(layouts.with_arrays(given, "gradient"))
    arrays = [np.asarray(tf.convert_to_tensor(p) if isinstance(p, tf.IndexedSlices) else p) for p in parts]
    shapes = [leaf.shape for leaf in layout.leaves]
    if all(array.dtype.kind in "iufcV" for array in arrays):
        if layout.suits(arrays):
            return layout.join(arrays)
        is_a_row = all(array.size == 1 for array in arrays) or [array.ndim for array in arrays] == [1]
        if is_a_row and layout.has_order and sum(array.size for array in arrays) == layout.size:
            return np.concatenate([array.ravel() for array in arrays], dtype=layout.dtype)
    raise ValueError(
        f"`gradient` must return numbers in x's structure and shapes, {shapes}. It returned {given!r}"
    )


def _number(output: Any) -> float:
    """f's result, which must be one real number."""
    if isinstance(output, float | np.floating):
        return float(output)
    if isinstance(output, tuple) and len(output) == 2:
        raise TypeError(
            "f must return one real number. It returned a pair: if the second is the gradient, give that a "
            "function of its own, as for `minimize`'s `gradient`."
        )
    plain = output.numpy() if is_tensor(output) else output
    array = np.asarray(None if isinstance(plain, tuple | list | dict) else plain)
    if array.size != 1:
        raise ValueError(
            f"f must return one number. It returned shape {array.shape}: reduce that with a sum or a mean, "
            "of the squares if these are residuals."
        )
    if array.dtype.kind not in "iuf" and array.dtype.name != "bfloat16":
        raise TypeError(f"f must return one real number. It returned {output!r}")
    return float(array.item())
