"""The loss of one batch. A step logs only the running mean of its epoch."""

import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any

import keras

from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Array


class _Seen(threading.local):
    """`tf.distribute` traces each replica in a thread."""

    def __init__(self) -> None:
        self.given: dict[str, tuple[Array, Array]] = {}
        self.results: list[tuple[str, Array]] = []


class BatchLoss:
    """Taps what a step hands to its mean named "loss", or else to the one that it logs under that name."""

    def __init__(self, model: keras.Model) -> None:
        self._seen = _Seen()
        self.taps = [
            (mean, method, functools.partial(tap, mean.name, getattr(mean, method)))
            for mean in internals.plain_means(model)
            for method, tap in (("update_state", self._update_state), ("result", self._result))
        ]

    def forget(self) -> None:
        self._seen.given, self._seen.results = {}, []

    def take(self, logs: Mapping[str, Any]) -> tuple[Array, Array]:
        """After a step: the loss, and its weight, which is 0 if there is no loss."""
        given, results = self._seen.given, self._seen.results
        self.forget()
        for name in "loss", *(name for name, result in results if result is logs.get("loss")):
            if name in given:
                return given[name]
        return (logs["loss"], 1) if "loss" in logs else (0, 0)

    def _update_state(
        self, name: str, update_state: Callable[..., None], values: Array, sample_weight: Array = None
    ) -> None:
        self._seen.given[name] = values, 1 if sample_weight is None else sample_weight
        update_state(values, sample_weight=sample_weight)

    def _result(self, name: str, result: Callable[[], Array]) -> Array:
        self._seen.results.append((name, value := result()))
        return value
