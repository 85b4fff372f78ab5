"""The PyTorch backend."""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import torch

from keras_gd.backends.base import LARGE, Backend, Cell, Copier
from keras_gd.backends.kernels import Kernel
from keras_gd.backends.torch import fused, interrupts, packing
from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Array, Arrays, Variable, working_dtype


class _Buffer(NamedTuple):
    """Such as a statistic of `torch.nn.BatchNorm1d`. A module may put a new tensor in its place."""

    module: torch.nn.Module
    name: str


class TorchArrays(Arrays):
    def maximum(self, a: Array, b: Array) -> Array:
        return torch.clamp(a, min=b)

    def scale(self, factor: Array, x: Array) -> Array:
        return factor.to(x.dtype) * x

    def cast(self, x: Array, dtype: str) -> Array:
        return x.to(getattr(torch, dtype))

    def rounded(self, x: Array, dtype: str) -> Array:
        """`torch.compile` holds half precision in float32, unless an operation needs its bits."""
        bits = self.cast(x, dtype).view(torch.int16)
        return torch.where(x == 0, 0, bits).view(getattr(torch, dtype))

    def dtype(self, x: Array) -> str:
        return str(x.dtype).removeprefix("torch.")


class TorchCopier(Copier):
    def __call__(self, cell: Cell) -> Array:
        value = self._backend.read(cell)
        if value.numel() < LARGE or not value.is_cpu or self._backend.is_tracing():
            return super().__call__(cell)
        if id(cell) not in self._spares:
            self._spares[id(cell)] = torch.empty_like(value)
        return self._spares[id(cell)].copy_(value)


class TorchBackend(Backend):
    copier = TorchCopier
    xp = TorchArrays(torch)
    widest = "float32" if torch.backends.mps.is_available() else "float64"  # Apple's GPUs have no float64.

    def buffers(self, model: keras.Model) -> list[Variable]:
        layers = internals.layers_of(model)  # PyTorch does not see those in a list.
        modules = dict.fromkeys(module for layer in layers for module in layer.modules())
        return [
            _Buffer(module, name) for module in modules for name, _ in module.named_buffers(recurse=False)
        ]

    def names(self, model: keras.Model) -> dict[int, str]:
        paths = {
            id(parameter): f"{layer.name}/{name.replace('.', '/')}"
            for layer in internals.layers_of(model)
            if isinstance(layer, keras.layers.TorchModuleWrapper)
            for name, parameter in layer.module.named_parameters()
        }
        return {id(v): paths[id(v.value)] for v in model.weights if id(v.value) in paths}

    def keeping_randomness(self) -> contextlib.AbstractContextManager[Any]:
        return torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else [])

    def read(self, cell: Cell) -> Array:
        return (getattr(*cell) if type(cell) is _Buffer else internals.values([cell])[0]).detach()

    def write(self, cell: Cell, value: Array) -> None:
        if type(cell) is _Buffer:
            setattr(*cell, value)
        else:
            self.read(cell).copy_(value)

    def copy(self, cell: Cell) -> Array:
        return self.read(cell).clone()

    def tensor(self, value: Any, dtype: str) -> Array:
        return super().tensor(value, dtype).detach()

    def scalar(self, value: Any, reduce: Callable[[Array], Array] | None = None) -> Array:
        """Python's float, where that costs no wait: an operation on a tensor is far slower."""
        value = self.read(value) if isinstance(value, keras.Variable) else value
        if not self.is_tracing():
            if isinstance(value, int | float):
                return float(value)
            if isinstance(value, torch.Tensor) and value.is_cpu and value.numel() == 1:
                return float(value.item())
        return super().scalar(value, reduce)

    def vector(self, scalars: Sequence[Array], *rest: Array) -> Array:
        """Python's list, as for `scalar`."""
        if all(type(x) is float for x in scalars) and all(type(x) is list or x.is_cpu for x in rest):
            return [*scalars, *itertools.chain.from_iterable(map(self.numbers, rest))]
        return super().vector(
            [self.tensor(x, self.widest) for x in scalars], *(self.tensor(x, self.widest) for x in rest)
        )

    def numbers(self, tensor: Array) -> list[float]:
        return tensor if type(tensor) is list else tensor.ravel().tolist()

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
        def norms(arrays: Sequence[Array]) -> Array:
            return torch.stack(torch._foreach_norm(arrays, 2, dtype=getattr(torch, self.widest)))

        def size(x: Array, origin: Array = None) -> Array:
            x = self.xp.cast(x, working_dtype(self.xp.dtype(x)))
            x = x if origin is None else x - origin
            return x.abs() if x.is_complex() else x

        def reduced(*pair: Array) -> Array:
            """Fewer numbers with the same norm. On a CPU, a norm in float64 is slow, and makes a copy."""
            if pair[0].numel() <= LARGE or not pair[0].is_cpu or self.is_tracing():
                return size(*pair)
            blocks = (size(*block).reshape(-1) for block in packing.cut(pair))
            squares = torch.stack([block.dot(block) for block in blocks])
            if 1e-20 < squares.max() < math.inf:  # No square that matters has left the dtype's range.
                return squares.sqrt()
            return torch.cat([norms([size(*block)]) for block in packing.cut(pair)])

        with torch.no_grad():
            return norms(list(map(reduced, arrays, *([] if origins is None else [origins]))))

    def dtype_of(self, variable: Variable) -> str:
        """Keras does not notice `module.half()`."""
        return self.xp.dtype(self.read(self.cell(variable)))

    def packs(self) -> bool:
        return not self.is_tracing()

    def run_packed(
        self, change: Callable[..., Any], cells: Sequence[Sequence[Cell]], gradients: Sequence[Array]
    ) -> list[Any]:
        return packing.run(
            change, [(*internals.values(own), g) for own, g in zip(cells, gradients, strict=True)]
        )

    def fuses(self, dtype: str, decays: bool = False) -> bool:
        # Under `torch.compile` the pure rule is fused anyway.
        return dtype in ("float32", "float64") and not self.is_tracing()

    def run_kernel(
        self, kernel: Kernel, cells: Sequence[Sequence[Cell]], gradients: Sequence[Array], decay: Array = None
    ) -> None:
        weights, *slots = map(internals.values, zip(*cells, strict=True))
        if decay is not None:
            torch._foreach_add_(weights, weights, alpha=-float(decay))
        fused.run(kernel, weights, slots, gradients)

    def atomically(self, update: Callable[..., None], *arguments: Any) -> None:
        with torch.no_grad(), interrupts.held():
            update(*arguments)
