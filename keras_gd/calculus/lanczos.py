"""The largest eigenvalue of a symmetric matrix that is known only by its products (Lanczos, 1950)."""

import math
from collections.abc import Callable

import numpy as np

FIRST_TEST = 12  # An eigenvector with a tiny share in the start needs some steps to show.
LONG_RUN, CREEP = 200, 1e-5  # Crowded eigenvalues never separate, so a long run ends when the value settles.


def largest_eigenvalue(
    product: Callable[[np.ndarray], np.ndarray], size: int, noise: float, most_steps: int
) -> tuple[float, bool]:
    """The value, and whether it settled. `noise` is the relative error of a product.

    Only three vectors are kept. They lose their orthogonality, which repeats eigenvalues but invents none.
    """
    vector, previous = np.random.default_rng(0).standard_normal(size), np.zeros(size)
    vector /= np.linalg.norm(vector)
    diagonal, beside = [], [0.0]
    value, test_at = -math.inf, FIRST_TEST
    for step in range(1, most_steps + 1):
        rest = product(vector) - beside[-1] * previous
        diagonal.append(float(rest @ vector))
        rest -= diagonal[-1] * vector
        largest = float(abs(rest).max())
        if not math.isfinite(largest):
            return math.nan, True
        beside.append(largest and largest * float(np.linalg.norm(rest / largest)))
        if step in (test_at, most_steps) or not largest:
            values, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[1:-1], -1))
            gain, value = values[-1] - value, float(values[-1])
            floor = noise * abs(values).max()
            if beside[-1] * abs(vectors[-1, -1]) <= min(noise**0.5, 1e-4) * abs(value) + floor:
                return value, True
            if step >= LONG_RUN and gain <= CREEP * abs(value) + floor:
                return value, True
            test_at += test_at // 4
        vector, previous = rest / beside[-1], vector
    return value, False
