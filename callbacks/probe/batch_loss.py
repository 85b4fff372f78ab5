"""The loss of one batch. A step logs only the running mean of its epoch."""

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras

from keras_gd.backends import backend
from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Array

xp = backend.xp
Sums = tuple[Array, Array]  # The loss times its weight, and the weight.


class _Seen(threading.local):
    """Of the running step, by the id of each mean. `tf.distribute` traces each replica in a thread."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.trace: Any = None
        self.before: dict[int, Sums] = {}
        self.given: dict[int, list[tuple[Array, Array]]] = {}
        self.results: list[tuple[int, Array]] = []


class BatchLoss:
    """Taps what a step hands to its mean named "loss", or else to the one that it logs under that name."""

    def __init__(self, model: keras.Model) -> None:
        self._model, self._seen = model, _Seen()
        self._means = {id(mean): mean for mean in internals.plain_means(model)}
        self._named = [key for key, mean in self._means.items() if mean.name == "loss"]
        self.taps = [
            (mean, method, functools.partial(tap, key, getattr(mean, method)))
            for key, mean in self._means.items()
            for method, tap in (("update_state", self._update_state), ("result", self._result))
        ]

    def begin(self, state: Sequence[Any] | None) -> None:
        """`state` is that of a stateless step."""
        self._seen.clear()
        self._seen.trace = backend.current_trace()
        if self._seen.trace is not None:
            self._seen.before = {key: self._held(key, state) for key in self._means}

    def end(self, logs: Mapping[str, Any], state: Sequence[Any] | None) -> Sums:
        """The weight is 0 if the step has no loss."""
        before, given = self._seen.before, self._seen.given
        logged = [key for key, result in self._seen.results if result is logs.get("loss")]
        self._seen.clear()
        for key in *self._named, *logged:
            if key in given:
                totals, weights = zip(*(_sums(*update) for update in given[key]), strict=True)
                return sum(totals[1:], totals[0]), sum(weights[1:], weights[0])
        for key in logged if before else []:  # It was updated in a loop or a branch. This loses digits.
            total, weight = self._held(key, state)
            return total - before[key][0], weight - before[key][1]
        return _sums(logs["loss"], None) if "loss" in logs else _sums(0, 0)

    def _held(self, key: int, state: Sequence[Any] | None) -> Sums:
        mean = self._means[key]
        values = dict(zip(map(id, self._model.metrics_variables), state[-1], strict=True)) if state else {}
        total, count = (backend.scalar(values.get(id(v), v)) for v in (mean.total, mean.count))
        return total, count

    def _update_state(
        self, key: int, update_state: Callable[..., None], values: Array, sample_weight: Array = None
    ) -> None:
        if backend.current_trace() == self._seen.trace:
            self._seen.given.setdefault(key, []).append((values, sample_weight))
        update_state(values, sample_weight=sample_weight)

    def _result(self, key: int, result: Callable[[], Array]) -> Array:
        value = result()
        self._seen.results.append((key, value))
        return value


def _sums(values: Array, weight: Array) -> Sums:
    if len(getattr(weight, "shape", ())):
        total, weight = (backend.scalar(x, xp.sum) for x in internals.weighted(values, weight))
        return total, weight + 1e-20  # A batch that is all masked still has a loss.
    weight = backend.scalar(1 if weight is None else weight, xp.sum)
    return backend.scalar(values, xp.mean) * weight, weight
