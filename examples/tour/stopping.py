"""Every stopping rule on one bowl, with f and w rescaled and shifted.

The rate is rescaled with them, so the path is the same, and a good rule would stop at the same place.
"""

import numpy as np
from common import table

from keras_gd import GD, minimize, stop

DELTA, BUDGET, CLOSE = 1e-6, 1000, 0.01
CURVATURES, BOTTOM = np.array([1.0, 10.0]), np.array([1.0, 2.0])
NAMES = "absolute_f", "relative_f", "absolute_w", "relative_w", "gradient_norm", "no_improvement"
RULES = {name: getattr(stop, name)(DELTA) for name in NAMES} | {"max_iterations": stop.max_iterations(100)}
PROBLEMS = {
    "as it is": {},
    "f × 1e-6": {"f_scale": 1e-6},
    "f × 1e6": {"f_scale": 1e6},
    "f + 1e6": {"f_shift": 1e6},
    "f − 1: least value 0": {"f_shift": -1},
    "w × 1e-6": {"w_scale": 1e-6},
    "w × 1e6": {"w_scale": 1e6},
    "w + 1e6": {"w_shift": 1e6},
    "w − (1, 2): minimum at 0": {"w_shift": -BOTTOM},
    "rate × 1e-8": {"rate": 9e-10},
    "noisy f and gradient": {"noise": 0.003},
}


def outcome(rule, f_scale=1, f_shift=0, w_scale=1, w_shift=0, rate=0.09, noise=0):
    """The number of updates, and whether the run stopped early, with its status, or not at all."""
    rng = np.random.default_rng(0)
    start, bottom = np.zeros(2) + w_shift, w_scale * BOTTOM + w_shift

    def offset(w):
        return (w - bottom) / w_scale + noise * rng.standard_normal(2)

    def f(w):
        return f_scale * CURVATURES @ offset(w) ** 2 / 2 + (f_scale + f_shift) + noise * rng.standard_normal()

    def gradient(w):
        return f_scale * CURVATURES * offset(w) / w_scale

    optimizer = GD(rate * w_scale**2 / f_scale)
    result = minimize(f, start, optimizer, gradient=gradient, stop=rule | stop.max_iterations(BUDGET))
    if result.nit == BUDGET:
        return "**never**"
    is_close = np.linalg.norm(result.x - bottom) < CLOSE * np.linalg.norm(start - bottom)
    return result.nit if is_close else f"**{result.nit}, early** ({result.status})"


table(
    ["Problem", *(f"`{name}`" for name in RULES)],
    [(name, *(outcome(rule, **changes) for rule in RULES.values())) for name, changes in PROBLEMS.items()],
)
