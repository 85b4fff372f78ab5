"""Whole training steps, with the optimizers paired as for the update. A `fit` is one epoch. Most of a step
is the model's own work and Keras's, so the target is to be no slower."""

import functools

import keras

from benchmarks import timing
from benchmarks.speed.models import MODELS
from benchmarks.speed.peers import BACKEND, PAIRS

CHOSEN = "small dense", "convolutional", "transformer block", "embedding"


def by_fit(spec, optimizer, **options):
    return spec.fitter(spec.compiled(optimizer, **options))


def on_a_batch(spec, optimizer):
    return functools.partial(spec.compiled(optimizer).train_on_batch, *spec.data(1))


def by_tape(spec, optimizer, traced=False):
    import tensorflow as tf

    model, (x, y) = spec.compiled(optimizer), map(tf.constant, spec.data(1))

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=True) - y) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    step = tf.function(step) if traced else step
    return lambda: step(x, y).numpy()


def side_by_side(interface, trainer, models=CHOSEN):
    for name in models:
        spec = MODELS[name]
        trainer(spec, keras.optimizers.RMSprop())()  # Fills the caches of the model's own operations.
        measures = [timing.first_and_steady([trainer(spec, make()) for make in pair]) for pair in PAIRS]
        timing.report_both(f"{interface}, {name}", measures, 1)
        keras.utils.clear_session()


def noise():
    spec = MODELS["small dense"]
    times = [timing.in_turn([by_fit(spec, peer()), by_fit(spec, peer())]) for peer, _ in PAIRS]
    timing.report("The noise: Keras's optimizers on both sides, `fit`, small dense", times)


def fit():
    side_by_side("`fit`", by_fit, [*CHOSEN, "wide dense"])


def train_on_batch():
    side_by_side("`train_on_batch`", on_a_batch)


def xla():
    side_by_side("`fit` under XLA", functools.partial(by_fit, jit_compile=True))


def compiled():
    import torch

    with torch._inductor.config.patch(force_disable_caches=True):  # They outlast the process.
        side_by_side("`fit` under `torch.compile`", functools.partial(by_fit, jit_compile=True), CHOSEN[:1])


def tape():
    side_by_side("Eager tape", by_tape)


def function():
    side_by_side("Tape in a `tf.function`", functools.partial(by_tape, traced=True))


def lazy():
    spec, trainer = MODELS["embedding"], functools.partial(by_tape, traced=True)
    times = [timing.in_turn([trainer(spec, peer()), trainer(spec, ours(lazy=True))]) for peer, ours in PAIRS]
    timing.report("Tape in a `tf.function`, embedding, `lazy=True`", times, 10)


PARTS = [noise, fit, train_on_batch] + [xla, tape, function, lazy] * (BACKEND == "tensorflow")
PARTS += [compiled] * (BACKEND == "torch")
