"""A custom step creates its variables as it goes, too late for a copy that was taken before it."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import keras

from keras_gd.backends import backend
from keras_gd.callbacks.probe.step import optimizers_of, patched


class LateBuilds:
    """Watches for an eager step to build an optimizer. Its layers then exist too, and are not yet updated."""

    def __init__(self, model: keras.Model) -> None:
        self._unbuilt = optimizers_of(model)

    @property
    def are_pending(self) -> bool:
        self._unbuilt = self._unbuilt and [one for one in self._unbuilt if not one.built]
        return bool(self._unbuilt)

    def watched(self, tell: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
        def build(own: Callable[[Any], None], variables: Any) -> None:
            own(variables)
            if not backend.is_tracing():
                tell()

        if not self.are_pending:
            return contextlib.nullcontext()
        return patched([(one, "build", functools.partial(build, one.build)) for one in self._unbuilt])
