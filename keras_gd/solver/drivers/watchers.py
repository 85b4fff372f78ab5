"""What follows a run from outside: its path, a callback, a TensorBoard log and a progress bar."""

import array
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_gd.problem import Layout
from keras_gd.solver.arrays import ONE
from keras_gd.solver.loop import Loop, Run
from keras_gd.solver.methods.optimizers import KerasMethod
from keras_gd.solver.result import Iterate, Trace
from keras_gd.support import events

PATH_NUMBERS, PATH_POINTS = 4_000_000, 4  # The most numbers kept of x, and the fewest points allowed for.


class Watcher:
    def begin(self, run: Run) -> None:
        """Sees the start."""

    def due(self, iteration: int) -> float:
        """The next iteration that a compiled loop must stop at."""
        return math.inf

    def see(self, before: Run, after: Run) -> bool:
        """Sees one or more updates, and says whether to stop."""
        return False

    def end(self, run: Run) -> None:
        """Sees the last point."""


class Path(Watcher):
    def __init__(self, loop: Loop, layout: Layout) -> None:
        self._space, self._layout = loop.space, layout
        self._values, self._norms = array.array("d"), array.array("d")
        self._points: dict[int, np.ndarray] = {}
        self._stride, self._room = 1, max(PATH_NUMBERS // layout.size, PATH_POINTS)

    def begin(self, run: Run) -> None:
        if run.record.iteration == len(self._values):
            norm = ONE.norm(self._space.free_gradient(ONE, run.point))
            self.extend(np.concatenate([[run.record.iteration, run.point.f, norm], run.point.x])[None])

    def see(self, before: Run, after: Run) -> bool:
        self.begin(after)
        return False

    def extend(self, rows: np.ndarray) -> None:
        """Takes rows of the iteration, f, the gradient's norm and x. A rejected trial repeats its row."""
        rows = rows[np.diff(rows[:, 0], prepend=len(self._values) - 1) > 0]
        self._values.extend(rows[:, 1].tolist())
        self._norms.extend(rows[:, 2].tolist())
        self._points.update((int(row[0]), row[3:].copy()) for row in rows[rows[:, 0] % self._stride == 0])
        while len(self._points) > self._room:
            self._stride *= 2
            self._points = {i: x for i, x in self._points.items() if i % self._stride == 0}

    def end(self, run: Run) -> None:
        # Ctrl-C may have come between an update's being recorded and its being counted.
        last = int(run.record.iteration)
        del self._values[last + 1 :], self._norms[last + 1 :]
        self._points = {i: x for i, x in self._points.items() if i < last} | {last: run.point.x}

    def trace(self) -> Trace:
        points = self._layout.structured(np.stack(list(self._points.values())))
        return Trace(np.array(self._values), np.array(self._norms), points, np.array(list(self._points)))


class Callback(Watcher):
    def __init__(
        self, callback: Callable[[Iterate], Any], layout: Layout, assign: Callable[..., None]
    ) -> None:
        self._callback, self._layout, self._assign = callback, layout, assign

    def see(self, before: Run, after: Run) -> bool:
        x, f, g = after.point
        self._assign(x)
        iterate = Iterate(
            self._layout.structured(x), float(f), self._layout.structured(g), int(after.record.iteration)
        )
        try:
            answer = self._callback(iterate)
        except StopIteration:
            return True
        # Only a true bool stops: what `print` or `file.write` happens to return does not.
        return getattr(answer, "dtype", type(answer)) == bool and bool(answer)  # noqa: E721


class Log(Watcher):
    """Writes each of the first 100 updates, and then those whose number has two leading digits."""

    def __init__(self, log: events.EventLog, loop: Loop, layout: Layout) -> None:
        self._log, self._loop, self._layout = log, loop, layout
        self._last = 0

    def begin(self, run: Run) -> None:
        self._log.write(0, {"f": run.point.f})

    def due(self, iteration: int) -> float:
        spacing = 10 ** max(len(str(iteration)) - 2, 0)
        logged = (iteration // spacing + 1) * spacing
        return max(logged - 1, iteration + 1)  # The point before it is needed too.

    def see(self, before: Run, after: Run) -> bool:
        step = int(after.record.iteration)
        if len(str(step).rstrip("0")) > 2:
            return False
        (x, _, g), move = before.point, after.point.x - before.point.x
        places = {
            leaf.name: place for leaf, place in zip(self._layout.leaves, self._layout.slices, strict=True)
        }
        norms = {name: ONE.norm(g[place]) for name, place in places.items()}
        ratios = {
            name: events.update_ratio(ONE.norm(move[place]), ONE.norm(x[place]))
            for name, place in places.items()
        }
        scalars = events.gradient_scalars(ONE.norm(g), norms, ratios) | {"f": after.point.f}
        if isinstance(self._loop.method, KerasMethod):
            scalars["learning_rate"] = self._loop.method.rate_at(ONE, before.record.iteration)
        self._log.write(step, scalars)
        self._last = step
        return False

    def end(self, run: Run) -> None:
        if run.record.iteration > self._last:
            self._log.write(int(run.record.iteration), {"f": run.point.f})


class Bar(Watcher):
    def __init__(self, bar: Any) -> None:
        self._bar = bar

    def see(self, before: Run, after: Run) -> bool:
        self._bar.set_postfix_str(f"f={after.point.f:.6g}", refresh=False)
        self._bar.update(int(after.record.iteration) - self._bar.n)
        return False
