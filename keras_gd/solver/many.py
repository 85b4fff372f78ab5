"""Many starts at once."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_gd.problem import Problem, failures, graphs
from keras_gd.problem import layout as layouts
from keras_gd.problem.pairs import Unclear, pair
from keras_gd.solver import report, scipy_names, single, solve
from keras_gd.solver.arrays import MANY
from keras_gd.solver.drivers import progress as bars
from keras_gd.solver.drivers.base import Driver
from keras_gd.solver.look_ahead import creases, strides
from keras_gd.solver.loop import Loop
from keras_gd.solver.methods.descent import LBFGS
from keras_gd.solver.methods.optimizers import ApplyMethod
from keras_gd.solver.result import Result
from keras_gd.status import Status
from keras_gd.stop.rules import Rule
from keras_gd.support import arguments
from keras_gd.support.arrays import Array

GROUP_NUMBERS = 20_000_000  # Starts run in groups that hold about this many numbers at a time.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Results:
    """What `minimize_many` hands back: `results` has a `Result` for each start, in their order.

    >>> len(minimize_many(lambda x: (x**2 - 1) ** 2, [-2, 3]).results)
    2
    """

    results: list[Result]

    @property
    def best(self) -> Result:
        """The result with the lowest f, whatever its status; of those level with it, a successful one."""
        lowest = min(self.results, key=lambda result: math.inf if math.isnan(result.fun) else result.fun)
        level = (r for r in self.results if r.success and math.isclose(r.fun, lowest.fun, rel_tol=1e-12))
        return lowest if lowest.success else min(level, key=lambda result: result.fun, default=lowest)

    def __repr__(self) -> str:
        counts = {status: sum(result.status is status for result in self.results) for status in Status}
        tally = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
        return f"{len(self.results)} starts: {tally}. The best:\n{self.best}"


@scipy_names.explained
def minimize_many(
    f: Callable[..., Any],
    starts: Any,
    optimizer: Any = None,
    *,
    args: Any = (),
    stop: Rule | None = None,
    gradient: str | Callable[..., Any] = "autodiff",
    bounds: Any = None,
    trace: bool = False,
    progress: bool | str = "auto",
) -> Results:
    """`minimize` from each row of `starts`, each with its own stop and status. f is written for one x.

    The starts run together, vectorized, if f can be traced, the optimizer is one of ours without options,
    and no `trace` is asked for; otherwise one after another. `starts` may also be a list of structures.

    >>> many = minimize_many(lambda x: (x**2 - 1) ** 2, [-2, 3])
    >>> [round(float(result.x), 6) for result in many.results]
    [-1.0, 1.0]
    """
    optimizer, trace, shown = solve.chosen(optimizer), arguments.flag("trace", trace), bars.setting(progress)
    first, rows = _rows(starts)
    with np.errstate(all="ignore"), bars.bar(shown, len(rows), "start") as bar:
        problem = Problem(f, first, args, gradient, bounds, name="starts[0]")
        rows = rows.astype(problem.layout.dtype)
        rows = rows if problem.box is None else np.clip(rows, *problem.box)
        loop = solve.loop_for(problem, optimizer, stop)
        evaluate = None if trace or isinstance(loop.method, ApplyMethod) else _vectorized(problem)
        results: list[Result] = []
        runs = (
            _in_turn(problem, loop, rows, trace, bar)
            if evaluate is None
            else _together(problem, loop, evaluate, rows, bar)
        )
        with contextlib.suppress(KeyboardInterrupt):
            results.extend(runs)
    return Results([*results, *_not_begun(problem, rows[len(results) :])])


def _rows(starts: Any) -> tuple[Any, np.ndarray]:
    """The first start as the user gave it, and each as a flat vector."""
    is_array = hasattr(starts, "shape") and not isinstance(starts, keras.Variable | tf.Variable)
    items = np.asarray(starts) if is_array else layouts.with_arrays(starts, "starts")
    if not (isinstance(items, list | tuple) or np.ndim(items) > 0) or not len(items):
        raise ValueError(
            arguments.complaint("starts", "an array or a list, with one start in each row", starts)
        )
    if isinstance(items, np.ndarray) and items.dtype.kind in "iuf":
        layouts.read(items, "starts")
        return items[0], items.reshape(len(items), -1)
    read = [layouts.read(item, "starts") for item in items]
    if any(variables for _, _, variables in read):
        raise TypeError("`starts` must hold values. Variables can hold only one answer: use `minimize`.")
    if len({tuple((leaf.name, leaf.shape) for leaf in layout.leaves) for layout, _, _ in read}) > 1:
        raise ValueError(
            arguments.complaint("starts", "starts that all have one shape and structure", starts)
        )
    return items[0], np.stack([read[0][0].join(values) for _, values, _ in read])


def _vectorized(problem: Problem) -> Callable[[Array], Sequence[Array]] | None:
    if problem.traced is None:
        return None

    def evaluate(rows: tf.Tensor) -> list[tf.Tensor]:
        values, gradients = tf.vectorized_map(problem.differentiated, rows, warn=False)
        return [values[:, None], gradients]

    try:
        traced = graphs.trace(evaluate, [tf.TensorSpec([None, problem.layout.size], problem.layout.dtype)])
        traced(problem.start[None])
    except Exception:  # An operation that cannot be vectorized.
        return None
    return failures.as_nan(traced, failures.is_singular)


def _in_turn(problem: Problem, loop: Loop, rows: np.ndarray, trace: bool, bar: Any) -> Iterator[Result]:
    for index, row in enumerate(rows):
        problem.restart()
        try:
            result, _ = single.run(problem, loop, row, trace, [], is_alone=False)
        except Exception as error:
            error.__notes__ = [*getattr(error, "__notes__", ()), f"In the run from starts[{index}] = {row}."]
            raise
        problem.calls = 0
        yield result
        bar.update()
        if result.status is Status.INTERRUPTED:
            return


def _together(problem: Problem, loop: Loop, evaluate: Any, rows: np.ndarray, bar: Any) -> Iterator[Result]:
    assert problem.traced is not None
    size = problem.layout.size
    pairs = max(loop.method.pairs(size), LBFGS().pairs(size))
    # The look ahead has a history too, or matrices, or the normals of kinks.
    matrices = 3 * size if size <= strides.MOST_NUMBERS else creases.most_among(size)
    memory = 2 * (pairs + 10) * (size + pairs) + matrices * size
    group = max(1, GROUP_NUMBERS // (problem.traced.graph.numbers + memory))
    for begin in range(0, len(rows), group):
        driver = _Counting(dataclasses.replace(loop, xp=MANY, evaluate=evaluate), bar)
        part = rows[begin : begin + group]
        outcome = solve.solve(driver, solve.first_course(driver, part), problem)
        for index in range(len(part)):
            yield report.result(
                problem, loop, MANY.row(outcome, index), f"vectorized, {len(part)} starts together"
            )
        if driver.is_interrupted:
            return


class _Counting(Driver):
    """Counts each start on the progress bar when it first ends."""

    def __init__(self, loop: Loop, bar: Any) -> None:
        super().__init__(loop)
        self._bar = bar

    def reviewed(self, course: Any) -> Any:
        course = super().reviewed(course)
        self._bar.update(min(np.count_nonzero(course.ending), self._bar.total - self._bar.n))
        return course


def _not_begun(problem: Problem, rows: np.ndarray) -> Iterator[Result]:
    for row in rows:
        x, g = problem.layout.structured(row), problem.layout.structured(row * math.nan)
        yield Result(
            x, math.nan, g, 0, 0, Status.INTERRUPTED, "Ctrl-C came before this start.", (), "not at all"
        )


def random_starts(bounds: Any, count: int, seed: int | None = None) -> Any:
    """`count` rows for `minimize_many`, each uniform within finite bounds.

    Args:
        bounds: A (lower, upper) pair for each number of x, all lower and all upper bounds, or SciPy's
            `Bounds`. A dict of these gives a list of dicts.
        count: The number of rows.
        seed: Equal seeds give equal rows.

    >>> random_starts([(-5, 5), (0, 1)], 100, seed=0).shape
    (100, 2)
    """
    count = arguments.count("count", count)
    seed = seed if seed is None or isinstance(seed, np.random.Generator) else arguments.count("seed", seed, 0)
    if isinstance(bounds, Mapping) and bounds:
        random: Any = np.random.default_rng(seed)
        columns = [random_starts(bound, count, random) for bound in bounds.values()]
        return [dict(zip(bounds, row, strict=True)) for row in zip(*columns, strict=True)]
    requirement = "a (lower, upper) pair of finite numbers for each number of x, with lower <= upper"
    try:
        shape = _shape_of_x(bounds)
        lower, upper = pair(bounds, shape)
    except Unclear:
        raise
    except TypeError, ValueError:
        raise ValueError(arguments.complaint("bounds", requirement, bounds)) from None
    if not np.all(np.isfinite(lower) & np.isfinite(upper) & (lower <= upper)):
        raise ValueError(arguments.complaint("bounds", requirement, bounds))
    return np.random.default_rng(seed).uniform(lower, upper, (count, *shape))


def _shape_of_x(bounds: Any) -> tuple[int, ...]:
    if hasattr(bounds, "lb"):
        return np.broadcast(bounds.lb, bounds.ub).shape
    if isinstance(bounds, tuple) and len(bounds) == 2:
        lower, upper = map(np.shape, bounds)
        if lower != upper or all(hasattr(side, "shape") for side in bounds):
            return np.broadcast_shapes(lower, upper)
    shape = np.shape(bounds)
    return shape[:-1] if shape[-1:] == (2,) else shape[1:]  # Pairs, or else two sides.
