"""Counts the NIST StRD nonlinear regressions that `minimize` solves at its defaults, and its false claims.

python -m benchmarks.quality.nist FOLDER [--scipy] [--jitter SEED]

FOLDER holds the 27 `.dat` files of https://www.itl.nist.gov/div898/strd/nls/nls_main.shtml.
"""

import argparse
import pathlib
import re
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_gd import minimize


def decays(m, b, x):
    return sum(b[i] * m.exp(-b[i + 1] * x) for i in (0, 2, 4))


def peaks(m, b, x):
    return b[0] * m.exp(-b[1] * x) + sum(b[i] * m.exp(-((x - b[i + 1]) ** 2) / b[i + 2] ** 2) for i in (2, 5))


def cubics(m, b, x):
    return (b[0] + b[1] * x + b[2] * x**2 + b[3] * x**3) / (1 + b[4] * x + b[5] * x**2 + b[6] * x**3)


def cycles(m, b, x):
    waves = [(12, b[1], b[2]), (b[3], b[4], b[5]), (b[6], b[7], b[8])]
    return b[0] + sum(c * m.cos(2 * np.pi * x / t) + s * m.sin(2 * np.pi * x / t) for t, c, s in waves)


# Each takes the array library, the parameters and the predictors.
MODELS = {
    "Bennett5": lambda m, b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    **dict.fromkeys(["BoxBOD", "Misra1a"], lambda m, b, x: b[0] * (1 - m.exp(-b[1] * x))),
    **dict.fromkeys(["Chwirut1", "Chwirut2"], lambda m, b, x: m.exp(-b[0] * x) / (b[1] + b[2] * x)),
    "DanWood": lambda m, b, x: b[0] * m.pow(x, b[1]),
    "ENSO": cycles,
    "Eckerle4": lambda m, b, x: b[0] / b[1] * m.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    **dict.fromkeys(["Gauss1", "Gauss2", "Gauss3"], peaks),
    **dict.fromkeys(["Hahn1", "Thurber"], cubics),
    "Kirby2": lambda m, b, x: (b[0] + b[1] * x + b[2] * x**2) / (1 + b[3] * x + b[4] * x**2),
    **dict.fromkeys(["Lanczos1", "Lanczos2", "Lanczos3"], decays),
    "MGH09": lambda m, b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda m, b, x: b[0] * m.exp(b[1] / (x + b[2])),
    "MGH17": lambda m, b, x: b[0] + b[1] * m.exp(-x * b[3]) + b[2] * m.exp(-x * b[4]),
    "Misra1b": lambda m, b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda m, b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda m, b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda m, b, x1, x2: b[0] - b[1] * x1 * m.exp(-b[2] * x2),
    "Rat42": lambda m, b, x: b[0] / (1 + m.exp(b[1] - b[2] * x)),
    "Rat43": lambda m, b, x: b[0] / (1 + m.exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda m, b, x: b[0] - b[1] * x - m.atan(b[2] / (x - b[3])) / np.pi,
}


class DataSet(NamedTuple):
    name: str
    starts: np.ndarray
    certified: np.ndarray
    rss: float
    y: np.ndarray
    predictors: np.ndarray

    def f(self, b):
        return tf.reduce_sum((self.y - MODELS[self.name](tf, b, *self.predictors)) ** 2)


def read(path):
    text = path.read_text()
    table = np.array([row.split() for row in re.findall(r"^\s*b\d+ =(.*)$", text, re.MULTILINE)], float)
    rss = float(re.search(r"Residual Sum of Squares:\s*(\S+)", text)[1])
    y, *predictors = np.loadtxt(path, skiprows=60).T
    y = np.log(y) if path.stem == "Nelson" else y
    return DataSet(path.stem, table[:, :2].T, table[:, 2], rss, y, np.array(predictors))


def value_and_gradient(f):
    """f as SciPy takes it, around a `tf.function`."""

    @tf.function(autograph=False)
    def traced(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = f(x)
        return value, tape.gradient(value, x)

    return lambda x: [part.numpy() for part in traced(tf.constant(x))]


def with_scipy(method):
    import scipy.optimize

    return lambda f, x0: scipy.optimize.minimize(value_and_gradient(f), x0, jac=True, method=method)


def score(name, solver, runs):
    solved = false = unclaimed = 0
    for data, number, start in runs:
        result = solver(data.f, start)
        is_solved = np.all(abs(result.x / data.certified - 1) <= 1e-4) or result.fun <= data.rss * (1 + 1e-9)
        is_false = not is_solved and result.success and result.fun > 1.01 * data.rss
        solved, false = solved + is_solved, false + is_false
        unclaimed += is_solved and not result.success
        if solver is minimize and not (is_solved and result.success):
            print(
                f"{data.name}, start {number}: {result.status}, RSS {result.fun / data.rss:.6g} x certified"
            )
    return f"| {name} | {solved} of {len(runs)} | {false} | {unclaimed} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("--scipy", action="store_true", help="also run SciPy's L-BFGS-B and BFGS")
    parser.add_argument("--jitter", type=int, metavar="SEED", help="move each start by up to 10%%")
    options = parser.parse_args()
    if missing := [name for name in MODELS if not (options.folder / f"{name}.dat").is_file()]:
        parser.error(f"{options.folder} lacks the .dat files of {', '.join(missing)}")
    random, spread = np.random.default_rng(options.jitter), 0 if options.jitter is None else 0.1
    runs = [
        (data, number, start * random.uniform(1 - spread, 1 + spread, start.shape))
        for data in (read(options.folder / f"{name}.dat") for name in sorted(MODELS))
        for number, start in enumerate(data.starts, 1)
    ]
    solvers = {"`minimize`": minimize}
    if options.scipy:
        solvers |= {f"SciPy {method}": with_scipy(method) for method in ("L-BFGS-B", "BFGS")}
    tf.get_logger().setLevel("ERROR")
    rows = [score(name, solver, runs) for name, solver in solvers.items()]
    print(
        "\n| Solver | Solved | False successes | Solved but not claimed |\n|---|---|---|---|", *rows, sep="\n"
    )
