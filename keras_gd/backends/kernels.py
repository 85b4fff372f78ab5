"""The forms that libraries' fused kernels compute. A rule that equals one of them says so."""

from typing import NamedTuple

from keras_gd.support.arrays import Array


class SgdKernel(NamedTuple):
    """w ← w − rate·g."""

    rate: Array


class MomentumKernel(NamedTuple):
    """V ← beta·V − rate·g, then w ← w + V, or w ← w + beta·V − rate·g with `nesterov`."""

    rate: Array
    beta: float
    nesterov: bool


class AdamKernel(NamedTuple):
    """w ← w − rate·m / (√v + epsilon), for running means m and v without bias correction."""

    rate: Array
    beta: float
    rho: float
    epsilon: Array


Kernel = SgdKernel | MomentumKernel | AdamKernel
