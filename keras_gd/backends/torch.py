"""PyTorch: in-place updates, a list of variables at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from keras_gd.backends.base import Backend, Cell
from keras_gd.backends.kernels import AdamKernel, Kernel, MomentumKernel
from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Array, Arrays, working_dtype


class TorchArrays(Arrays):
    def maximum(self, a: Array, b: Array) -> Array:
        return torch.clamp(a, min=b)

    def scale(self, factor: Array, x: Array) -> Array:
        return factor.to(x.dtype) * x

    def cast(self, x: Array, dtype: str) -> Array:
        return x.to(getattr(torch, dtype))

    def dtype(self, x: Array) -> str:
        return str(x.dtype).removeprefix("torch.")


def _momentum(
    kernel: MomentumKernel,
    rate: float,
    weights: list[Array],
    velocities: list[Array],
    gradients: Sequence[Array],
) -> None:
    # The fused kernel computes V ← β·V + (1 − dampening)·g and w ← w − lr·V, in one pass. On a CPU it
    # subtracts in float64, which keeps all the digits that float32 has of such a rate.
    is_exact = weights[0].is_cpu and weights[0].dtype == torch.float32 and rate > 1e-8
    if is_exact and kernel.beta and not kernel.nesterov:
        torch._fused_sgd_(
            *(weights, gradients, velocities),
            **{"momentum": kernel.beta, "dampening": 1 + rate, "lr": -1.0, "weight_decay": 0.0},
            **{"nesterov": False, "maximize": False, "is_first_step": False},
        )
        return
    torch._foreach_mul_(velocities, torch.tensor(kernel.beta, dtype=weights[0].dtype))
    torch._foreach_add_(velocities, gradients, alpha=-rate)
    torch._foreach_add_(weights, velocities, alpha=kernel.beta if kernel.nesterov else 1)
    if kernel.nesterov:
        torch._foreach_add_(weights, gradients, alpha=-rate)


class TorchBackend(Backend):
    xp = TorchArrays(torch)
    widest = "float32" if torch.backends.mps.is_available() else "float64"  # Apple's GPUs have no float64.

    def read(self, cell: Cell) -> Array:
        return cell.value.detach()

    def write(self, cell: Cell, value: Array) -> None:
        cell.value.detach().copy_(value)

    def tensor(self, value: Any, dtype: str) -> Array:
        # Keras would take a Python float through float32.
        return super().tensor(np.asarray(value) if isinstance(value, float | list) else value, dtype).detach()

    def is_tracing(self) -> bool:
        return torch.compiler.is_compiling()

    def is_ready(self, value: Any, shape: tuple[int, ...], dtype: str) -> bool:
        is_dense = isinstance(value, torch.Tensor) and not value.is_sparse
        return is_dense and value.shape == shape and value.dtype == getattr(torch, dtype)

    def gradient(self, value: Any, shape: tuple[int, ...], dtype: str) -> Array:
        if self.is_ready(value, shape, dtype):
            return value
        return self.tensor(value.to_dense() if isinstance(value, torch.Tensor) else value, dtype)

    def norms(self, arrays: Sequence[Array], origins: Sequence[Array] | None = None) -> Array:
        xp = self.xp
        arrays = [xp.cast(x.detach(), working_dtype(xp.dtype(x))) for x in arrays]
        if origins is not None:
            arrays = torch._foreach_sub(arrays, list(origins))
        arrays = [x.abs() if x.is_complex() else x for x in arrays]
        return torch.stack(torch._foreach_norm(arrays, 2, dtype=getattr(torch, self.widest)))

    def fuses(self, dtype: str) -> bool:
        # Under `torch.compile` the pure rule is fused anyway.
        return dtype in ("float32", "float64") and not self.is_tracing()

    def run_kernel(self, kernel: Kernel, cells: Sequence[Sequence[Cell]], gradients: Sequence[Array]) -> None:
        weights, *slots = map(internals.values, zip(*cells, strict=True))
        rate, gradients = float(kernel.rate), [g.contiguous() for g in gradients]
        if isinstance(kernel, AdamKernel):
            late = torch.full((), 2.0**40, device=weights[0].device)  # A step at which no bias is left.
            torch._fused_adam_(
                *(weights, gradients, *slots, [], [late] * len(weights)),
                **{"lr": rate, "beta1": kernel.beta, "beta2": kernel.rho, "eps": float(kernel.epsilon)},
                **{"weight_decay": 0.0, "amsgrad": False, "maximize": False},
            )
        elif isinstance(kernel, MomentumKernel):
            _momentum(kernel, rate, weights, slots[0], gradients)
        else:
            torch._foreach_add_(weights, gradients, alpha=-rate)

    def atomically(self, update: Callable[..., None], *arguments: Any) -> None:
        with torch.no_grad():
            super().atomically(update, *arguments)
