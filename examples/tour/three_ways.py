"""Automatic, symbolic and numerical gradients of Rosenbrock's function: their error and their cost.

python examples/tour/three_ways.py [sizes, by default 10 100 1000]
"""

import sys
import timeit

import numpy as np
import sympy
import tensorflow as tf
from common import table

from keras_gd import calculus


def terms(w):
    return 100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2


def by_hand(w):
    gaps = w[1:] - w[:-1] ** 2
    return np.append(-400 * w[:-1] * gaps - 2 * (1 - w[:-1]), 0) + np.append(0, 200 * gaps)


def in_tensorflow(w):
    return tf.reduce_sum(terms(tf.convert_to_tensor(w)))


def in_numpy(w):
    return terms(w).sum()


def measured(f, w, method):
    """The relative error, the calls of f, and the milliseconds of one gradient."""
    calls = []
    found = calculus.gradient(lambda w: calls.append(1) or f(w), w, method)
    error = np.linalg.norm(found - by_hand(w)) / np.linalg.norm(by_hand(w))
    seconds = min(timeit.repeat(lambda: calculus.gradient(f, w, method), number=1, repeat=3))
    return f"{error:.0e}, {len(calls):,}", f"{1e3 * seconds:.3g}"


errors, times = [], []
for n in [int(size) for size in sys.argv[1:]] or [10, 100, 1000]:
    w, symbols = np.random.default_rng(0).uniform(1, 2, n), sympy.symbols(f"w:{n}")
    f, symbolic = calculus.from_sympy(sympy.Add(*terms(np.array(symbols))), symbols)
    ways = (in_tensorflow, "autodiff"), (f, symbolic), (in_tensorflow, "forward"), (in_tensorflow, "central")
    cells = [measured(f, w, method) for f, method in (*ways, (in_numpy, "forward"))]
    errors.append([f"{n:,}", *(error for error, _ in cells[:-1])])
    times.append([f"{n:,}", *(time for _, time in cells)])

header = ["n", "Autodiff", "Symbolic", "Forward", "Central"]
print("Relative error, and calls of f:\n")
table(header, errors)
print("Milliseconds for one gradient:\n")
table([*header, "Forward, f in NumPy"], times)
