"""PyTorch's kernels over lists of tensors."""

from collections.abc import Sequence

import torch

from keras_gd.backends.kernels import AdamKernel, Kernel, MomentumKernel
from keras_gd.support.arrays import Array


def run(kernel: Kernel, weights: list[Array], slots: list[list[Array]], gradients: Sequence[Array]) -> None:
    """Fused kernels pair elements by their place in memory, and Keras's orthogonal weights lie transposed."""
    in_order = [w.contiguous() for w in weights]
    _run(kernel, float(kernel.rate), in_order, slots, [g.contiguous() for g in gradients])
    for weight, updated in zip(weights, in_order, strict=True):
        if updated is not weight:
            weight.copy_(updated)
    torch.autograd.graph.increment_version(weights)  # Or autograd would use them for a stale graph.


def _run(
    kernel: Kernel, rate: float, weights: list[Array], slots: list[list[Array]], gradients: list[Array]
) -> None:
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
