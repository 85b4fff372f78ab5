"""Times `minimize` beside a Keras loop, optimistix, TensorFlow Probability and SciPy, all in float64.

python benchmarks/minimize.py [step] [repeated] [first] [small] [iteration] [many] [--tiny]

A first call gets a function that no library has seen, in a process that is already warm.
`--tiny` only checks that the benchmark runs. The peers come with `pip install ".[benchmarks]"`.
"""

import functools
import itertools
import sys

import timing  # isort: skip
import jax
import keras
import numpy as np
import optax
import optimistix
import scipy.optimize
import tensorflow as tf
import tensorflow_probability as tfp
from nist import value_and_gradient

from keras_gd import LBFGS, Momentum, minimize, minimize_many, random_starts, stop

TINY = "--tiny" in sys.argv
RATE, BETA = 1e-3, 0.9
jax.config.update("jax_enable_x64", True)
tf.get_logger().setLevel("ERROR")
unseen = (1 + number / 1024 for number in itertools.count(1))


def rosenbrock(total, scale=1.0):
    return lambda x: scale * total(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def start(size):
    return np.tile([-1.2, 1.0], size // 2)


def timed(actions, rounds):
    return timing.in_turn(actions, 1, 0) if TINY else timing.in_turn(actions, rounds, 1)


def full(value, tiny):
    return tiny if TINY else value


def our_momentum(size, updates, scale=1.0, wrap=lambda f: f):
    f, x0, rule = wrap(rosenbrock(tf.reduce_sum, scale)), start(size), stop.max_iterations(updates)

    def run():
        assert minimize(f, x0, Momentum(RATE, BETA), stop=rule, progress=False).nit == updates

    return run


def optimistix_momentum(size, updates, scale=1.0):
    f, x0 = rosenbrock(jax.numpy.sum, scale), jax.numpy.asarray(start(size))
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
    theirs, ours = full((1000, 20_000), (3, 700))
    for size in full([2, 100, 1000], [2]):
        peer, own = timed([keras_momentum(size, theirs), our_momentum(size, ours)], 5)
        work = f"`Momentum`, an iteration, {size:,} variables; a `tf.function` step"
        timing.report(work, [(peer / theirs, own / ours)], 20)


def repeated():
    cases = [(2, 20_000, 2), (100, 20_000, 2), (2000, 20_000, 2), (1_000_000, 500, 1)]
    for size, updates, target in full(cases, [(2, 700, 2)]):
        # JAX freezes what f closes over, as a `tf.function` does. We trace a plain f anew at each call.
        ours = [our_momentum(size, updates), our_momentum(size, updates, wrap=tf.function)]
        peer, *own = timed([optimistix_momentum(size, updates), *ours], 5 if size < 10_000 else 2)
        for kind, seconds in zip(("plain f", "f a `tf.function`"), own, strict=True):
            work = f"`Momentum`, {updates:,} iterations, {size:,} variables, repeated, {kind}; optimistix"
            timing.report(work, [(peer, seconds)], target)


def first():
    def fresh(make, size):
        return lambda: make(size, full(20_000, 700), next(unseen))()

    for size in full([2, 100, 2000], [2]):
        pair = timed([fresh(optimistix_momentum, size), fresh(our_momentum, size)], 5)
        timing.report(f"`Momentum`, whole first call, {size:,} variables; optimistix", [pair], 1)


def small():
    def ours(x0):
        minimize(rosenbrock(tf.reduce_sum, next(unseen)), x0)

    def with_tfp(x0):
        both = functools.partial(tfp.math.value_and_gradient, rosenbrock(tf.reduce_sum, next(unseen)))
        solve = functools.partial(tfp.optimizer.lbfgs_minimize, both, max_iterations=5000)
        tf.function(lambda x: solve(x), autograph=False)(tf.constant(x0))

    def with_optimistix(x0):
        f, solver = rosenbrock(jax.numpy.sum, next(unseen)), optimistix.BFGS(rtol=1e-10, atol=1e-10)
        optimistix.minimise(
            lambda x, _: f(x), solver, x0, max_steps=5000, throw=False
        ).value.block_until_ready()

    for name, peer in ("TensorFlow Probability", with_tfp), ("optimistix's BFGS", with_optimistix):
        sizes = full([2, 10], [2])
        pairs = [
            timed([functools.partial(solve, start(size)) for solve in (peer, ours)], 5) for size in sizes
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

        seconds = timed([peer, ours], 3 if size < 10_000 else 1)
        return seconds[0] / counts[peer], seconds[1] / counts[ours]

    for (size, updates), memory in itertools.product(
        full([(1000, 4000), (1_000_000, 60)], [(10, 5)]), (10, 50)
    ):
        work = f"`LBFGS`, an iteration, {size:,} variables, memory {memory}; SciPy"
        timing.report(work, [per_iteration(size, updates, memory)], 2)


def many():
    f, starts = rosenbrock(tf.reduce_sum), random_starts([(-2, 2)] * 2, full(1000, 4), seed=0)
    sample = starts[: full(50, 2)]  # The loop's time is scaled up from these.
    loop, together = timed([lambda: [minimize(f, x0) for x0 in sample], lambda: minimize_many(f, starts)], 3)
    pair = loop * len(starts) / len(sample), together
    timing.report(f"`minimize_many`, {len(starts):,} starts; a loop over `minimize`", [pair], 20)


if __name__ == "__main__":
    timing.header()
    names = [name for name in sys.argv[1:] if name != "--tiny"]
    for benchmark in step, repeated, first, small, iteration, many:
        if benchmark.__name__ in names or not names:
            benchmark()
