"""The gradient is the steepest direction, and is at right angles to the level curves."""

import numpy as np
from common import panels, save, table

from keras_gd import calculus, plots


def f(w):
    return w[0] ** 2 + w[0] * w[1] + 2 * w[1] ** 2


def slope(degrees):
    return calculus.directional_derivative(
        f, point, [np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]
    )


point = [1.0, 0.5]
gradient = calculus.gradient(f, point)
uphill = np.degrees(np.arctan2(gradient[1], gradient[0]))
print(f"gradient {gradient}, of length {np.linalg.norm(gradient):.4f}\n")
table(
    ["Angle to the gradient", "Slope"],
    [(f"{turn}°", f"{round(slope(uphill + turn), 4) + 0:.4f}") for turn in (0, 45, 90, 180)],
)

figure, (left, right) = panels(2)
plots.level_curves(f, limits=(-2, 2), ax=left)
left.plot(*point, "o", color="#D55E00")
angles = np.arange(0, 361, 5)
right.plot(angles, [slope(angle) for angle in angles])
for turn, name, dashes in (0, "the gradient", "--"), (90, "the level curve", ":"):
    right.axvline(uphill + turn, color="#D55E00", linestyle=dashes, label=f"along {name}")
right.axhline(0, color="grey", linewidth=0.5)
right.set(xlabel="direction, in degrees", ylabel="slope at the marked point", xticks=range(0, 361, 90))
right.legend()
save(figure, "directions")
