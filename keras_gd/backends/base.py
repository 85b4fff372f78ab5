"""What keras-gd needs from a backend, with defaults for those whose variables are Keras's own."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_gd.backends.kernels import Kernel
from keras_gd.support.arrays import Array, Arrays, Variable, working_dtype
from keras_gd.support.interrupts import uninterrupted

type Cell = Any  # A variable in the form that `read` and `write` take.

LARGE = 2**17  # From this many elements on, passes over memory cost more than calls do.


class Rows(NamedTuple):
    """A sparse gradient. No id comes twice; −1, with a row of zeros, pads it to a fixed length."""

    ids: Array
    values: Array


def entries(gradient: Array | Rows) -> Array:
    return gradient.values if isinstance(gradient, Rows) else gradient


class Copier:
    """Takes copies of variables, each good until the next of the same variable. On a CPU, fresh memory costs
    ten times as much as copying, so a subclass reuses it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._spares: dict[int, Any] = {}  # By the id of the cell.

    def __call__(self, cell: Cell) -> Array:
        return self._backend.copy(cell)

    def release(self) -> None:
        """Frees the memory, until the next copy."""
        self._spares.clear()


class Backend:
    xp: Arrays
    widest = "float32"  # The dtype of learning rates and norms.
    copier = Copier

    def cell(self, variable: Variable) -> Cell:
        return variable

    def buffers(self, model: keras.Model) -> list[Variable]:
        """State that the model holds outside Keras's variables."""
        return []

    def names(self, model: keras.Model) -> dict[int, str]:
        """Paths, by id, for variables that Keras only numbers."""
        return {}

    def scope_of(self, model: keras.Model) -> contextlib.AbstractContextManager[Any]:
        """A scope whose new variables lie on the model's devices."""
        return contextlib.nullcontext()

    def keeping_randomness(self) -> contextlib.AbstractContextManager[Any]:
        """A scope that leaves the random state outside Keras's variables as it was."""
        return contextlib.nullcontext()

    def read(self, cell: Cell) -> Array:
        return cell.value

    def write(self, cell: Cell, value: Array) -> None:
        cell.assign(value)

    def copy(self, cell: Cell) -> Array:
        """The value, safe from later updates."""
        return keras.ops.copy(self.read(cell))

    def restore(self, cell: Cell, value: Array) -> None:
        """Writes a value that is also kept elsewhere, where it stays safe from later updates."""
        self.write(cell, keras.ops.copy(value))

    def tensor(self, value: Any, dtype: str) -> Array:
        """A number, list, array, tensor or variable as a tensor of `dtype`."""
        return keras.ops.convert_to_tensor(value, dtype)

    def scalar(self, value: Any, reduce: Callable[[Array], Array] | None = None) -> Array:
        """One number of the widest dtype, for Python's operators and `vector`."""
        tensor = self.tensor(value, self.widest)
        return tensor if reduce is None else reduce(tensor)

    def vector(self, scalars: Sequence[Array], *rest: Array) -> Array:
        """The scalars, and then further vectors."""
        head = self.xp.stack(scalars)
        return self.xp.concatenate([head, *rest]) if rest else head

    def numbers(self, tensor: Array) -> list[float]:
        """Its elements, fetched from the device."""
        return np.asarray(tensor).ravel().tolist()

    def is_tracing(self) -> bool:
        """Whether tensors are symbols now, so that their values cannot be seen."""
        raise NotImplementedError

    def current_trace(self) -> Any:
        """Differs inside a traced loop, branch or function, whose tensors cannot leave it."""
        return None

    def is_compiling(self) -> bool:
        """Whether the trace is for a compiler that takes it whole."""
        return self.is_tracing()

    def as_written[Function: Callable[..., Any]](self, function: Function) -> Function:
        """Marks a function whose Python source a tracer must not rewrite."""
        return function

    def eagerly(self) -> contextlib.AbstractContextManager[Any]:
        """A scope whose work happens once and now, also in the middle of a trace."""
        return contextlib.nullcontext()

    def shape(self, gradient: Any) -> tuple[int | None, ...] | None:
        """The dense shape, with None for what a trace does not know."""
        return tuple(gradient.shape)

    def dtype_of(self, variable: Variable) -> str:
        return keras.backend.standardize_dtype(variable.dtype)

    def after(self, values: list[Any]) -> contextlib.AbstractContextManager[Any]:
        """A scope whose work waits for `values`, and so is not done if they fail."""
        return contextlib.nullcontext()

    def after_checks(self, values: list[Any]) -> contextlib.AbstractContextManager[Any]:
        """A scope whose work waits for the run-time checks that `gradient` and `require` put on `values`."""
        return contextlib.nullcontext()

    def require(self, condition: Array, message: str, value: Array) -> Array:
        """Returns the scalar `value`. Traced code fails first if `condition` is false, where it can."""
        return value

    def is_ready(self, value: Any, shape: tuple[int, ...], dtype: str) -> bool:
        """A quick test that `value` has this shape, and that `gradient` would return it as it is."""
        return False

    def gradient(self, value: Any, shape: tuple[int, ...], dtype: str) -> Array | Rows:
        """What autodiff or a user gave for a variable of `shape`, as a direction of ascent in `dtype`."""
        return self.tensor(value, dtype)

    def gradient_for(self, value: Any, variable: Variable) -> Array | Rows:
        return self.gradient(value, tuple(variable.shape), working_dtype(self.dtype_of(variable)))

    def dense(self, gradient: Array | Rows, shape: tuple[int, ...]) -> Array:
        return gradient

    def used_rows(self, rows: Rows, shape: tuple[int, ...]) -> Array:
        """Whether each row has a gradient, in a shape that broadcasts to `shape`."""
        raise NotImplementedError

    def gather(self, cell: Cell, ids: Array) -> Array:
        raise NotImplementedError

    def scatter(self, cell: Cell, ids: Array, values: Array) -> None:
        raise NotImplementedError

    def on_all_replicas(self, condition: Array) -> Array:
        return condition

    def sum_over_replicas(self, gradients: list[Any]) -> list[Any]:
        return gradients

    def norms(self, arrays: Sequence[Array], origins: Sequence[Array] | None = None) -> Array:
        """A vector of each array's Euclidean norm, or distance from its origin. No square overflows."""
        raise NotImplementedError

    def eager_norms(self, arrays: Sequence[Array], origins: Sequence[Array] | None = None) -> Array:
        """`norms` for a caller outside any trace."""
        return self.norms(arrays, origins)

    def when(self, condition: Array, action: Callable[[], None], cells: Sequence[Cell]) -> None:
        """Runs an action, which uses only `cells`, if `condition` holds."""
        if condition:
            action()

    def call(self, function: Callable[..., Any], fixed: Hashable, *arguments: Any, large: bool) -> Any:
        """`function(fixed, *arguments)` for one variable: nested cells and tensors."""
        return function(fixed, *arguments)

    def packs(self) -> bool:
        """Whether `run_packed` is cheaper than a `call` for each variable."""
        return False

    def run_packed(
        self, change: Callable[..., Any], cells: Sequence[Sequence[Cell]], gradients: Sequence[Array]
    ) -> list[Any]:
        """Applies `change(values, gradient) -> (new values, sums)` to variables of one dtype, and returns the
        sums. It works element by element, so variables may be joined and cut."""
        raise NotImplementedError

    def fuses(self, dtype: str, decays: bool = False) -> bool:
        """Whether `run_kernel` takes variables of `dtype`, with or without weight decay."""
        return False

    def run_kernel(
        self, kernel: Kernel, cells: Sequence[Sequence[Cell]], gradients: Sequence[Array], decay: Array = None
    ) -> None:
        """Updates variables in place. Each has a sequence of cells: its weight, then its slots. `decay` is
        the share of each weight that comes off it first."""
        raise NotImplementedError

    def compiled(self, update: Callable[..., None], cells: Sequence[Cell]) -> Callable[..., None]:
        """An update of `cells` in a form that is cheap to call eagerly again and again."""
        return update

    def atomically(self, update: Callable[..., None], *arguments: Any) -> None:
        with uninterrupted():
            update(*arguments)
