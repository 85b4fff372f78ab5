"""Times `apply` beside Keras's SGD, SGD with momentum and Adam, on TensorFlow.

python benchmarks/optimizers.py [eager] [large] [first] [embedding] [options]
"""

import statistics
import sys

import timing  # isort: skip
import keras
import numpy as np
import tensorflow as tf
from peers import LARGE, PAIRS, SMALL

tf.get_logger().setLevel("ERROR")
rng = np.random.default_rng(0)


def applier(optimizer, shapes, wrap):
    variables = [keras.Variable(rng.standard_normal(shape, "float32")) for shape in shapes]
    gradients = [tf.constant(rng.standard_normal(shape, "float32")) for shape in shapes]
    step = wrap(lambda gradients: optimizer.apply(gradients, variables))
    return lambda: step(gradients)


def steady(shapes, wrap=lambda step: step, rounds=15, **options):
    return [
        timing.in_turn([applier(make(**options), shapes, wrap) for make in pair], rounds) for pair in PAIRS
    ]


def first_call(wrap):
    def median(make):
        return statistics.median(timing.once(applier(make(), SMALL, wrap)) for _ in range(3))

    return [[median(make) for make in pair] for pair in PAIRS]


def embedding_step(optimizer):
    model = keras.Sequential(
        [
            keras.Input((20,), dtype="int32"),
            keras.layers.Embedding(500_000, 32),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(1),
        ]
    )
    x, y = tf.constant(rng.integers(500_000, size=(64, 20)), "int32"), tf.random.normal((64, 1))

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x) - y) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    return lambda: step(x, y)


def eager():
    timing.report("eager `apply`, 200 small variables", steady(SMALL), 5)
    timing.report("eager `apply`, one scalar", steady([()], rounds=200), 1)
    timing.report("`apply` in `tf.function`, 200 small variables", steady(SMALL, tf.function, 50), 1)


def large():
    timing.report("`apply` in `tf.function`, 25M weights in 12 variables", steady(LARGE, tf.function), 2)
    timing.report("the same in 25 variables", steady([(1000, 1000)] * 25, tf.function), 2)


def first():
    timing.report("first call in `tf.function`, 200 variables", first_call(tf.function), 2)
    timing.report("first eager call, 200 variables", first_call(lambda step: step), 1)


def embedding():
    for lazy, target in (True, 10), (False, 1):
        pairs = [
            timing.in_turn([embedding_step(peer()), embedding_step(ours(lazy=lazy))], 30)
            for peer, ours in PAIRS
        ]
        timing.report(f"training step, 500,000 × 32 embedding, `lazy={lazy}`", pairs, target)


def options():
    chosen = {"weight_decay": 0.01, "global_clipnorm": 1.0}
    timing.report("with decay and clipping: eager, 200 small variables", steady(SMALL, rounds=5, **chosen), 1)
    timing.report(
        "with decay and clipping: `tf.function`, 200 small variables", steady(SMALL, tf.function, **chosen), 1
    )
    timing.report(
        "with decay and clipping: `tf.function`, 25M weights", steady(LARGE, tf.function, 7, **chosen), 1
    )


if __name__ == "__main__":
    timing.run([eager, large, first, embedding, options], sys.argv[1:])
