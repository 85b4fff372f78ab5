"""Times `hessian` and `jacobian` beside `GradientTape.jacobian`, nested for the Hessian.

python benchmarks/calculus.py [sizes, by default 10 100 1000]
"""

import itertools
import sys

import timing  # isort: skip
import numpy as np
import tensorflow as tf

from keras_gd import calculus

tf.get_logger().setLevel("ERROR")
rng = np.random.default_rng(0)


def tape_jacobian(f, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = f(x)
    return tape.jacobian(value, x)


def tape_hessian(f, x):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = f(x)
        return tape.gradient(value, x)

    return tape_jacobian(gradient, x)


def chain(n):
    """Rosenbrock's residuals: cheap operations, number by number."""
    return lambda x: tf.concat([10 * (x[1:] - x[:-1] ** 2), 1 - x[:1]], 0)


def layer(n):
    """A dense layer: matrix products."""
    weights = tf.constant(rng.standard_normal((n, n)) / n**0.5)
    return lambda x: tf.tanh(tf.linalg.matvec(weights, x))


def squared(f):
    return lambda x: tf.reduce_sum(f(x) ** 2)


WORK = {
    "hessian": (tape_hessian, calculus.hessian, squared),
    "jacobian": (tape_jacobian, calculus.jacobian, lambda f: f),
}


def times(peer, ours, n):
    """Each side gets a new x at each call."""
    x = tf.constant(rng.standard_normal(n))
    np.testing.assert_allclose(ours(x), peer(x), rtol=1e-9, atol=1e-9)
    sides = [lambda side=side: np.asarray(side(tf.constant(rng.standard_normal(n)))) for side in (peer, ours)]
    return timing.in_turn(sides, rounds=5, warmup=1)


def first(peer, ours, f, n):
    return times(lambda x: peer(lambda x: f(x), x), lambda x: ours(lambda x: f(x), x), n)


def first_traced(peer, ours, f, n):
    return times(
        lambda x: peer(tf.function(lambda x: f(x)), x), lambda x: ours(tf.function(lambda x: f(x)), x), n
    )


def repeated(peer, ours, f, n):
    peers_f, our_f = tf.function(f), tf.function(f)
    return times(lambda x: peer(peers_f, x), lambda x: ours(our_f, x), n)


def repeated_in_a_graph(peer, ours, f, n):
    our_f = tf.function(f)
    return times(tf.function(lambda x: peer(f, x)), lambda x: ours(our_f, x), n)


CALLS = [
    ("first call", first, 1),
    ("first call, f a `tf.function`", first_traced, 1),
    ("repeated call, f a `tf.function`", repeated, 2),
    ("repeated call, the peer's tapes inside a `tf.function`", repeated_in_a_graph, None),
]

if __name__ == "__main__":
    sizes = [int(size) for size in sys.argv[1:]] or [10, 100, 1000]
    print("Each row: Rosenbrock's residuals, then a dense layer (squared and summed for `hessian`).")
    timing.header()
    for (name, (peer, ours, wrap)), (call, measure, target), n in itertools.product(
        WORK.items(), CALLS, sizes
    ):
        pairs = [measure(peer, ours, wrap(make(n)), n) for make in (chain, layer)]
        timing.report(f"`{name}`, n = {n:,}, {call}", pairs, target)
