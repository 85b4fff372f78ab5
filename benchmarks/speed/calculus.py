"""Two values are for Rosenbrock's residuals and for a dense layer, squared and summed where f must be one
number. The peer of `hessian` and `jacobian` is `GradientTape.jacobian`, nested for the Hessian. A repeated
call is the median from the third on."""

import itertools

import numpy as np
import scipy.optimize
import scipy.sparse.linalg
import sympy
import tensorflow as tf

from benchmarks import timing
from keras_gd import calculus

tf.get_logger().setLevel("ERROR")
rng = np.random.default_rng(0)


def tape_jacobian(f, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = f(x)
    return tape.jacobian(value, x)


def tape_gradient(f, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = f(x)
    return tape.gradient(value, x)


def tape_hessian(f, x):
    return tape_jacobian(lambda x: tape_gradient(f, x), x)


def tape_sharpness(f, x):
    def product(v):
        return tape_gradient(lambda x: tf.reduce_sum(tape_gradient(f, x) * v.ravel()), x).numpy()

    operator = scipy.sparse.linalg.LinearOperator((len(x), len(x)), product, dtype=float)
    return scipy.sparse.linalg.eigsh(operator, 1, which="LA", tol=1e-8)[0][0]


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
    np.testing.assert_allclose(ours(x), peer(x), rtol=1e-7, atol=1e-9)
    sides = [lambda side=side: np.asarray(side(tf.constant(rng.standard_normal(n)))) for side in (peer, ours)]
    return timing.in_turn(sides, seconds=0.5)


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
    ("repeated call, the peer's tapes inside a `tf.function`", repeated_in_a_graph, 1),
]

SIZES = 10, 100, 1000


def matrices():
    for (name, (peer, ours, wrap)), (call, measure, target), n in itertools.product(
        WORK.items(), CALLS, SIZES
    ):
        pairs = [measure(peer, ours, wrap(make(n)), n) for make in (chain, layer)]
        timing.report(f"`{name}`, n = {n:,}, {call}", pairs, target)


def others():
    def along_ones(f, x):
        return calculus.directional_derivative(f, x, np.ones(len(x)))

    work = {
        "`gradient` beside a tape": (tape_gradient, calculus.gradient),
        "`directional_derivative` beside a tape": (
            lambda f, x: np.sum(tape_gradient(f, x)) / len(x) ** 0.5,
            along_ones,
        ),
        "`sharpness` beside SciPy's `eigsh` on tapes": (tape_sharpness, calculus.sharpness),
    }
    for (name, (peer, ours)), n in itertools.product(work.items(), (10, 1000)):
        timing.report(f"{name}, n = {n:,}", [first(peer, ours, squared(m(n)), n) for m in (chain, layer)], 1)


def check():
    f, gradient, x = scipy.optimize.rosen, scipy.optimize.rosen_der, rng.standard_normal(100)
    sides = lambda: scipy.optimize.check_grad(f, gradient, x), lambda: calculus.check_gradient(f, gradient, x)
    timing.report("`check_gradient` beside SciPy's `check_grad`, n = 100", [timing.in_turn(sides)], 1)


def symbolic():
    x = sympy.symbols("x:100")
    expression = sum(100 * (b - a**2) ** 2 + (1 - a) ** 2 for a, b in itertools.pairwise(x))

    def by_hand():
        sympy.core.cache.clear_cache()
        return sympy.lambdify([x], expression), sympy.lambdify([x], [expression.diff(s) for s in x])

    def ours():
        sympy.core.cache.clear_cache()
        return calculus.from_sympy(expression, x)

    timing.report("`from_sympy` beside `diff` and `lambdify`, n = 100", [timing.in_turn([by_hand, ours])], 1)


PARTS = [matrices, others, check, symbolic]
