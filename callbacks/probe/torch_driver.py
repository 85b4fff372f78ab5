"""The driver for PyTorch."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import torch

from keras_gd.backends import backend
from keras_gd.callbacks.probe.driver import Driver, Output
from keras_gd.callbacks.probe.row import Detail
from keras_gd.support.arrays import Array


class TorchDriver(Driver):
    """Under `DistributedDataParallel`, the processes share their gradients but not their losses."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(model)
        self._group = None if model.ddp_model is None else model.ddp_model.process_group
        self.is_chief = self._group is None or torch.distributed.get_rank() == 0

    def whole(self, batch: Any) -> Any:
        return batch if self._group is None or self._group.size() == 1 else None

    def step(self, detail: Detail, batch: Any, steering: np.ndarray | None) -> Output:
        output = super().step(detail, batch, steering)
        if self._group is None:
            return output
        numbers = backend.tensor(output.numbers, backend.widest).ravel()
        torch.distributed.all_reduce(numbers[:2], group=self._group)  # The total loss, and the samples.
        return output._replace(numbers=numbers)

    def total(self, variable: keras.Variable) -> float:
        value = backend.copy(variable)
        if self._group is not None:
            torch.distributed.all_reduce(value, group=self._group)
        return float(value)

    def _tensor(self, steering: np.ndarray) -> Array:
        # A compiler would take Python's numbers for constants.
        return backend.tensor(steering, backend.widest) if self.model.jit_compile else steering.tolist()

    def _function(self, train_step: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
        def step(batch: Any) -> Any:
            return train_step(batch)

        # `torch.compile` gives up after 8 graphs for one code object.
        step.__code__ = step.__code__.replace()
        return super()._function(step if self.model.jit_compile else train_step, **settings)
