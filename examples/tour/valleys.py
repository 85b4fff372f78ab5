"""Momentum in a narrow valley, and one rate per dimension on a badly scaled bowl."""

import numpy as np
from common import panels, save, table
from matplotlib import pyplot

from keras_gd import GD, AdaptiveGD, Momentum, minimize, plots, stop


def valley(w):
    """Its floor runs along the diagonal, and its curvatures are 1 and 100."""
    return (w[0] + w[1]) ** 2 / 4 + 25 * (w[0] - w[1]) ** 2


def bowl(w):
    """Its curvatures are 1 and 10,000, along the axes."""
    return w[0] ** 2 / 2 + 5000 * w[1] ** 2


def compare(f, start, optimizers, updates=500):
    runs = {
        label: minimize(f, start, optimizer, stop=stop.max_iterations(updates), trace=True)
        for label, optimizer in optimizers.items()
    }
    table(
        ["Optimizer", "f stays below 1e-6 of its start from update", f"f after {updates}"],
        [(label, settled(run.trace.fun), f"{run.fun:.2g}") for label, run in runs.items()],
    )
    return runs


def settled(values):
    last_above = np.flatnonzero(values >= 1e-6 * values[0])[-1]
    return last_above + 1 if last_above + 1 < len(values) else "not yet"


# Momentum damps each gradient by 1 − β, so these rates give every gradient the same first push.
momenta = {
    f"β = {beta}, ε = {0.015 / (1 - beta):.3g}": Momentum(0.015 / (1 - beta), beta) for beta in (0, 0.9, 0.99)
}
runs = compare(valley, [-3, -2], momenta)
figure, axes = pyplot.subplot_mosaic("abc;ddd", figsize=(10, 7), height_ratios=[5, 4], layout="constrained")
for name, (label, run) in zip("abc", runs.items(), strict=True):
    plots.level_curves(valley, {label: run.trace.x[:61]}, limits=(-3.5, 3.5), arrows=False, ax=axes[name])
plots.convergence(runs, ax=axes["d"])
save(figure, "momentum")

runs = compare(bowl, [3, 1], {"GD(0.00015)": GD(0.00015), "AdaptiveGD(0.1)": AdaptiveGD(0.1)})
figure, (left, right) = panels(2)
plots.level_curves(bowl, runs, arrows=False, ax=left)
plots.convergence(runs, ax=right)
save(figure, "adaptive")
