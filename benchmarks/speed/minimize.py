"""All in float64, on Rosenbrock's function unless the row names another. A first call gets a function that
no library has seen, in a process that is already warm. The peer is named after the semicolon."""

import functools
import itertools

import jax
import keras
import numpy as np
import optax
import optimistix
import scipy.optimize
import tensorflow as tf
import tensorflow_probability as tfp

from benchmarks import timing
from benchmarks.quality.nist import value_and_gradient
from keras_gd import LBFGS, LineSearchGD, Momentum, Subgradient, minimize, minimize_many, random_starts, stop

RATE, BETA = 1e-3, 0.9
jax.config.update("jax_enable_x64", True)
tf.get_logger().setLevel("ERROR")
unseen = itertools.count(10**7)


def rosenbrock(total):
    return lambda x: total(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def anew(f):
    """The same function with another graph. Other data alone would let us reuse all our work."""
    end = next(unseen)
    return lambda x: f(x[:end])


def start(size):
    return np.tile([-1.2, 1.0], size // 2)


def our_momentum(size, updates, wrap=lambda f: f):
    f, x0, rule = wrap(rosenbrock(tf.reduce_sum)), start(size), stop.max_iterations(updates)
    optimizer = Momentum(RATE, BETA)

    def run():
        assert minimize(f, x0, optimizer, stop=rule, progress=False).nit == updates

    return run


def optimistix_momentum(size, updates, wrap=lambda f: f):
    f, x0 = wrap(rosenbrock(jax.numpy.sum)), jax.numpy.asarray(start(size))
    solver = optimistix.OptaxMinimiser(optax.sgd(RATE * (1 - BETA), BETA), rtol=0, atol=0)

    def with_args(x, _):
        return f(x)

    def run():
        assert (
            optimistix.minimise(with_args, solver, x0, max_steps=updates, throw=False).stats["num_steps"]
            == updates
        )

    return run


def keras_momentum(size, updates):
    f, x = rosenbrock(tf.reduce_sum), tf.Variable(start(size))
    optimizer = keras.optimizers.SGD(RATE * (1 - BETA), momentum=BETA)

    @tf.function
    def update():
        with tf.GradientTape() as tape:
            value = f(x)
        optimizer.apply(tape.gradient(value, [x]), [x])

    return lambda: [update() for _ in range(updates)]


def step():
    theirs, ours = 1000, 20_000
    for size in 2, 1000:
        peer, own = timing.in_turn([keras_momentum(size, theirs), our_momentum(size, ours)])
        work = f"`Momentum`, an iteration, {size:,} variables; a `tf.function` step"
        timing.report(work, [(peer / theirs, own / ours)], 20)


def repeated():
    cases = [(2, 20_000, 2), (100, 20_000, 2), (2000, 20_000, 2), (1_000_000, 500, 1)]
    for size, updates, target in cases:
        # JAX freezes what f closes over, as a `tf.function` does. We trace a plain f anew at each call.
        ours = [our_momentum(size, updates), our_momentum(size, updates, wrap=tf.function)]
        peer, *own = timing.in_turn([optimistix_momentum(size, updates), *ours], rounds=2)
        for kind, seconds in zip(("plain f", "f a `tf.function`"), own, strict=True):
            work = f"`Momentum`, {updates:,} iterations, {size:,} variables, repeated, {kind}; optimistix"
            timing.report(work, [(peer, seconds)], target)


def first():
    def fresh(make, size):
        return lambda: make(size, 20_000, anew)()

    for size in 2, 100, 2000:
        pair = timing.in_turn([fresh(optimistix_momentum, size), fresh(our_momentum, size)])
        timing.report(f"`Momentum`, whole first call, {size:,} variables; optimistix", [pair], 1)


def small():
    def ours(x0):
        minimize(anew(rosenbrock(tf.reduce_sum)), x0)

    def with_tfp(x0):
        both = functools.partial(tfp.math.value_and_gradient, anew(rosenbrock(tf.reduce_sum)))
        solve = functools.partial(tfp.optimizer.lbfgs_minimize, both, max_iterations=5000)
        tf.function(lambda x: solve(x), autograph=False)(tf.constant(x0))

    def with_optimistix(x0):
        f, solver = anew(rosenbrock(jax.numpy.sum)), optimistix.BFGS(rtol=1e-10, atol=1e-10)
        optimistix.minimise(
            lambda x, _: f(x), solver, x0, max_steps=5000, throw=False
        ).value.block_until_ready()

    for name, peer in ("TensorFlow Probability", with_tfp), ("optimistix's BFGS", with_optimistix):
        sizes = [2, 10]
        pairs = [
            timing.in_turn([functools.partial(solve, start(size)) for solve in (peer, ours)])
            for size in sizes
        ]
        timing.report(f"`LBFGS`, whole first call, {sizes} variables; {name}", pairs, 4)


def iteration():
    def per_iteration(size, updates, memory):
        f, x0, counts = rosenbrock(tf.reduce_sum), start(size), {}
        both = value_and_gradient(f)

        def peer():
            options = {"maxcor": memory, "maxiter": updates, "maxfun": 10 * updates, "ftol": 0, "gtol": 0}
            counts[peer] = scipy.optimize.minimize(both, x0, jac=True, method="L-BFGS-B", options=options).nit

        def ours():
            counts[ours] = minimize(
                f, x0, LBFGS(memory), stop=stop.max_iterations(updates), progress=False
            ).nit

        seconds = timing.in_turn([peer, ours], rounds=1)
        return seconds[0] / counts[peer], seconds[1] / counts[ours]

    for (size, updates), memory in itertools.product([(1000, 4000), (1_000_000, 60)], (10, 50)):
        work = f"`LBFGS`, an iteration, {size:,} variables, memory {memory}; SciPy"
        timing.report(work, [per_iteration(size, updates, memory)], 2)


def many():
    f, starts = rosenbrock(tf.reduce_sum), random_starts([(-2, 2)] * 2, 1000, seed=0)
    sample = starts[:50]  # The loop's time is scaled up from these.
    loop, together = timing.in_turn(
        [lambda: [minimize(f, x0) for x0 in sample], lambda: minimize_many(f, starts)]
    )
    pair = loop * len(starts) / len(sample), together
    timing.report(f"`minimize_many`, {len(starts):,} starts; a loop over `minimize`", [pair], 20)


def fits():
    """Whole solves. SciPy's L-BFGS-B gets the tolerances at which it reaches the same f."""
    rng = np.random.default_rng(0)
    t = np.linspace(0, 10, 200)
    wave = 3 * np.exp(-0.3 * t) * np.cos(2 * t + 0.5) + rng.normal(0, 0.05, t.shape)
    inputs = rng.normal(size=(5000, 100)) * np.geomspace(0.1, 3, 100)
    signs = np.sign(inputs @ rng.normal(size=100) + rng.normal(0, 5, 5000))

    def curve(b, m=tf):
        residuals = b[0] * m.exp(-b[1] * t) * m.cos(b[2] * t + b[3]) - wave
        return m.tensordot(residuals, residuals, 1)

    def logistic(w):
        return tf.reduce_sum(tf.nn.softplus(-signs * tf.linalg.matvec(inputs, w)))

    def side_by_side(peer, ours):
        assert ours().fun <= peer().fun * (1 + 1e-7) + 1e-12
        return [timing.in_turn([peer, ours])]

    def with_scipy(f, x0, **options):
        tight = {"ftol": 1e-14, "gtol": 1e-9, "maxfun": 10**6}
        return scipy.optimize.minimize(f, x0, method="L-BFGS-B", options=tight, **options)

    cases = {
        "a damped wave, 4 variables": (curve, np.array([1, 0.1, 1.8, 0]), None),
        "a logistic regression, 100 variables": (logistic, np.zeros(100), None),
        "the same within bounds": (logistic, np.zeros(100), [(-0.5, 0.5)] * 100),
    }

    def first_and_repeated(name, f, x0, bounds):
        pair = side_by_side(
            lambda: with_scipy(value_and_gradient(anew(f)), x0, jac=True, bounds=bounds),
            lambda: minimize(anew(f), x0, bounds=bounds),
        )
        timing.report(f"`LBFGS`, {name}, whole first call; SciPy around a `tf.function`", pair, 1)
        both, frozen = value_and_gradient(f), tf.function(f)
        pair = side_by_side(
            lambda: with_scipy(both, x0, jac=True, bounds=bounds), lambda: minimize(frozen, x0, bounds=bounds)
        )
        timing.report(f"`LBFGS`, {name}, repeated, f a `tf.function`; SciPy", pair, 1)

    for name, case in cases.items():
        first_and_repeated(name, *case)
    f, x0 = functools.partial(curve, m=np), np.array([1, 0.1, 1.8, 0])
    pair = side_by_side(lambda: with_scipy(f, x0, jac="3-point"), lambda: minimize(f, x0, gradient="central"))
    timing.report("`LBFGS`, the damped wave in NumPy, central differences; SciPy", pair, 1)
    f, gradient, x0 = scipy.optimize.rosen, scipy.optimize.rosen_der, start(100)
    pair = side_by_side(lambda: with_scipy(f, x0, jac=gradient), lambda: minimize(f, x0, gradient=gradient))
    timing.report("`LBFGS`, 100 variables, f and its gradient in NumPy; SciPy", pair, 1)


def other_methods():
    """Neither has a library's counterpart, so the peer is the loop that a user would write."""
    for method, updates in (LineSearchGD(), 20_000), (Subgradient(), 5000):
        run = functools.partial(minimize, rosenbrock(tf.reduce_sum), start(100), method)
        run = functools.partial(run, stop=stop.max_iterations(updates), progress=False)
        peer, own = timing.in_turn([keras_momentum(100, 1000), run])
        work = f"`{type(method).__name__}`, an iteration, 100 variables; a `tf.function` step"
        timing.report(work, [(peer / 1000, own / run().nit)], 2)


PARTS = [step, repeated, first, small, iteration, fits, other_methods, many]
