"""Time at ten times the size, and resident memory over a long run."""

import ctypes
import gc
import tempfile

import numpy as np
import psutil

import keras_gd
from benchmarks import timing
from benchmarks.speed import appliers
from benchmarks.speed.models import MODELS
from benchmarks.speed.peers import BACKEND
from keras_gd import AdaptiveGD, Momentum, stop
from keras_gd.callbacks import GradientNorms, Rollback, Schedule, StopWhen

COLUMNS = "Work", "At a tenth", "At the whole", "Growth", "Target"
LINEAR = 15  # Ten times, and some more for leaving the processor's cache.
FLAT = 10  # MB


def times(work, tenth, whole):
    shown = (f"{timing.figure(1e3 * seconds)} ms" for seconds in (tenth, whole))
    verdict = timing.verdict(f"at most {LINEAR}×", whole / tenth <= LINEAR)
    timing.print_row(work, *shown, f"{whole / tenth:.1f}×", verdict)


def resident():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # What the allocator keeps is not the program's.
    return psutil.Process().memory_info().rss / 2**20


def memory(work, action, count):
    sizes = []
    for numbers in range(count // 10), range(count // 10, count):
        for number in numbers:
            action(number)
        sizes.append(resident())
    growth = sizes[1] - sizes[0]
    verdict = timing.verdict(f"at most {FLAT} MB", growth <= FLAT)
    timing.print_row(work, *(f"{size:.0f} MB" for size in sizes), f"{growth:.1f} MB", verdict)


def update_time():
    for work, shapes, size in (
        ("100M weights", appliers.large, 100),
        ("2,000 variables", appliers.small, 2000),
    ):
        sides = [appliers.USUAL(AdaptiveGD(), shapes(share)) for share in (size // 10, size)]
        first, steady = timing.first_and_steady(sides)
        times(f"`AdaptiveGD`, {work}", *steady)
        times(f"`AdaptiveGD`, {work}, first call", *first)


def update_memory():
    update = appliers.eager(AdaptiveGD(), appliers.small(4))
    memory("100,000 eager updates", lambda _: update(), 100_000)


def fit_memory():
    with tempfile.TemporaryDirectory() as folder:
        spec = MODELS["small dense"]._replace(batches=1000)
        callbacks = [StopWhen(stop.relative_f(0)), Schedule("cosine"), GradientNorms(folder), Rollback()]
        fit = spec.fitter(spec.compiled(AdaptiveGD(1e-5)), lambda: callbacks, epochs=10)
        memory("100,000 updates in ten calls of `fit`, with four callbacks", lambda _: fit(), 10)


def solve_time():
    import tensorflow as tf

    def solver(size, method):
        scales = np.geomspace(1, 1e4, size)

        def f(x):
            return tf.reduce_sum(scales * (x - 1) ** 2)

        return lambda: keras_gd.minimize(f, np.zeros(size), method, stop=stop.max_iterations(50))

    for name, method in ("LBFGS", keras_gd.LBFGS(10)), ("Momentum", Momentum(1e-5)):
        sides = [solver(size, method) for size in (100_000, 1_000_000)]
        times(f"`minimize` by `{name}`, 1,000,000 variables", *timing.in_turn(sides))


def solve_memory():
    import tensorflow as tf

    def distance(x, target):
        return tf.reduce_sum((x - target) ** 2)

    def solve(number, *method, **options):
        keras_gd.minimize(distance, [0, 0], *method, args=(np.array([1.0, number]),), **options)

    def solve_many(number):
        keras_gd.minimize_many(distance, np.eye(2), args=(np.array([1.0, number]),))

    long = {"stop": stop.max_iterations(2000)}
    memory("1,000 solves on changing data", solve, 1000)
    memory("1,000 compiled solves on changing data", lambda number: solve(number, Momentum(), **long), 1000)
    memory("200 calls of `minimize_many` on changing data", solve_many, 200)


PARTS = [update_time, update_memory] + [fit_memory, solve_time, solve_memory] * (BACKEND == "tensorflow")
