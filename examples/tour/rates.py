"""Descent from random starts, and a rate that is too small, right and too large."""

from common import panels, save, table

from keras_gd import GD, calculus, minimize, plots, random_starts, stop


def himmelblau(w):
    return (w[0] ** 2 + w[1] - 11) ** 2 + (w[0] + w[1] ** 2 - 7) ** 2


def bowl(w):
    return w[0] ** 2 + 5 * w[1] ** 2


runs = [
    minimize(himmelblau, start, GD(0.005), trace=True) for start in random_starts([(-5, 5)] * 2, 6, seed=1)
]
table(["Start", "End", "Status"], [(run.trace.x[0].round(2), run.x.round(4), run.status) for run in runs])
figure, ax = panels(1, height=6)
plots.level_curves(himmelblau, runs, limits=(-5.5, 5.5), arrows=False, ax=ax)
save(figure, "starts")

start, rates = [3, 1], [0.005, 0.15, 0.21]
sharpness = calculus.sharpness(bowl, start)
print(f"sharpness {sharpness:g}, so the limit is {2 / sharpness:g}\n")
runs = {
    f"ε = {rate}": minimize(bowl, start, GD(rate), stop=stop.max_iterations(50), trace=True) for rate in rates
}
table(["Rate", "f after 50 updates"], [(name, f"{run.trace.fun[-1]:.3g}") for name, run in runs.items()])
figure, (left, right) = panels(2, height=4.4)
plots.level_curves(bowl, runs, limits=[(-1, 4), (-2, 2)], arrows=False, ax=left)
plots.learning_rates(bowl, start, rates, ax=right)
save(figure, "rates")
print(minimize(bowl, start, GD(rates[-1])).message)
