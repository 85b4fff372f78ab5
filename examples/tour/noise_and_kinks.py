"""A noisy gradient still descends, and a subgradient handles a kink."""

import numpy as np
from common import panels, save, table

from keras_gd import GD, Subgradient, minimize, plots, stop


def bowl(w):
    return w[0] ** 2 + 2 * w[1] ** 2


def noisy_run(rate):
    rng = np.random.default_rng(0)

    def gradient(w):
        return np.array([2, 4]) * w + rng.normal(scale=2, size=2)

    return minimize(bowl, [3, 2], GD(rate), gradient=gradient, stop=stop.max_iterations(1000), trace=True)


def kinked(w):
    return abs(w[0]) + 3 * abs(w[1])


def show(name, f, runs):
    figure, (left, right) = panels(2, height=4.4)
    plots.level_curves(f, runs, arrows=False, ax=left)
    plots.convergence(runs, ax=right)
    save(figure, name)


runs = {f"GD({rate})": noisy_run(rate) for rate in (0.1, 0.01)}
table(
    ["Optimizer", "First update with f below 1", "Mean f of the last 500"],
    [
        (name, np.argmax(run.trace.fun < 1), f"{run.trace.fun[-500:].mean():.2g}")
        for name, run in runs.items()
    ],
)
show("noise", bowl, runs)

runs = {
    "GD(0.07)": minimize(kinked, [3, 1], GD(0.07), stop=stop.max_iterations(500), trace=True),
    "Subgradient()": minimize(kinked, [3, 1], Subgradient(), trace=True),
}
table(
    ["Optimizer", "Updates", "Least f", "Status"],
    [(name, run.nit, f"{run.trace.fun.min():.2g}", run.status) for name, run in runs.items()],
)
show("kink", kinked, runs)
