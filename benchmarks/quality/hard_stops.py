"""Counts false successes at kinks and in narrow valleys, on problems whose minimum is known.

python -m benchmarks.quality.hard_stops [--seed N]
"""

import argparse
import collections
import itertools

import numpy as np
import scipy.optimize
import tensorflow as tf

from benchmarks import timing
from benchmarks.quality.nist import value_and_gradient
from keras_gd import minimize

TOO_HIGH = 0.002
SIZES = {"autodiff": (3, 8, 25), "central": (3, 8)}


def problems(rng, size, dtype, total, largest):
    """Each as its name, f, the bounds and the least f. `total` and `largest` are f's reductions."""

    def times(matrix, x):
        return total(matrix.astype(dtype) * x, -1)

    a, b = rng.normal(size=(size // 3, size)), rng.normal(size=size // 3)
    centre, weights = 3 * rng.normal(size=size), np.geomspace(1, 30, size)
    gap = b - a @ centre

    def penalized(penalty):
        own = centre.astype(dtype)
        return lambda x: times(weights, (x - own) ** 2) + total(penalty(times(a, x) - b.astype(dtype)))

    gram = a / weights @ a.T
    yield "exact penalty", penalized(lambda r: 3e3 * abs(r)), None, gap @ np.linalg.solve(gram, gap)
    least = gap @ np.linalg.solve(gram + 1e-6 * np.eye(len(a)), gap)
    yield "stiff penalty", penalized(lambda r: 1e6 * r**2), None, least

    factors = rng.normal(0, 0.1, (2 * size, size))
    shares = scipy.optimize.nnls(np.vstack([factors, np.ones(size)]), np.eye(2 * size + 1)[-1])[0]

    def risk(x):
        return total(times(factors, x) ** 2) + 100 * abs(total(x) - 1)

    yield "portfolio within bounds", risk, (0, 1), np.sum((factors @ shares / shares.sum()) ** 2)

    inputs = rng.normal(size=(4 * size + 30, size)) * np.geomspace(0.1, 10, size) + 1
    y = (inputs @ rng.normal(size=size) + rng.standard_t(2, len(inputs))).astype(dtype)
    for name, reduce, slack in (
        ("median fit", total, np.eye(len(y))),
        ("minimax fit", largest, y[:, None] ** 0),
    ):
        cost, table = (
            np.r_[np.zeros(size), np.ones(slack.shape[1])],
            np.block([[inputs, -slack], [-inputs, -slack]]),
        )
        least = scipy.optimize.linprog(cost, table, np.r_[y, -y], bounds=(None, None)).fun
        yield name, lambda x, reduce=reduce: reduce(abs(times(inputs, x) - y)), None, least

    raw = np.c_[np.ones(60), rng.uniform(1990, 2020, 60), rng.normal(100, 10, (60, size - 2))]
    z = ((raw - raw.mean(0)) @ rng.normal(0, 0.1, size) + rng.normal(size=60)).astype(dtype)
    least = np.linalg.lstsq(raw, z)[1][0]
    yield "fit to raw features", lambda x: total((times(raw, x) - z) ** 2), None, least


def with_scipy(f, x0, gradient, bounds):
    def narrowed(x):
        return f(tf.cast(x, x0.dtype))

    both, jac = (value_and_gradient(narrowed), True) if gradient == "autodiff" else (f, "3-point")
    return scipy.optimize.minimize(both, x0, jac=jac, method="L-BFGS-B", bounds=bounds and [bounds] * len(x0))


def main(seed):
    tf.get_logger().setLevel("ERROR")
    rng, counts = np.random.default_rng(seed), collections.defaultdict(collections.Counter)
    for dtype, gradient in itertools.product(("float32", "float64"), SIZES):
        reductions = (tf.reduce_sum, tf.reduce_max) if gradient == "autodiff" else (np.sum, np.max)
        for size in 2 * SIZES[gradient]:
            for name, f, bounds, least in problems(rng, size, dtype, *reductions):
                x0 = np.zeros(size, dtype)
                ours, theirs = (
                    minimize(f, x0, gradient=gradient, bounds=bounds),
                    with_scipy(f, x0, gradient, bounds),
                )
                counts[name]["runs"] += 1
                for side, result in ("ours", ours), ("theirs", theirs):
                    is_solved = result.fun <= (1 + TOO_HIGH) * least
                    counts[name][side, "solved"] += is_solved
                    counts[name][side, "false"] += result.success and not is_solved
    timing.print_row(
        "Problem", "Runs", "Solved", "False successes", "L-BFGS-B solved", "False successes", is_header=True
    )
    for name, count in counts.items():
        cells = (count[key] for key in itertools.product(("ours", "theirs"), ("solved", "false")))
        timing.print_row(name, count["runs"], *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    main(parser.parse_args().seed)
