"""One update of random variables as a function to time, through each interface of Keras's backend."""

import functools

import keras
import numpy as np

from benchmarks.speed.peers import BACKEND


def small(count):
    return [
        [(16 + i // 4 % 50, 32), (32,), (32, 16 + i // 4 % 50), (16 + i // 4 % 50,)][i % 4]
        for i in range(count)
    ]


def large(millions):
    """Blocks of a transformer's feed-forward layers."""
    return [(1000, 5000), (5000,), (5000, 1000), (1000,)] * (millions // 10)


def arrays(shapes):
    rng = np.random.default_rng(0)
    return [keras.ops.convert_to_tensor(np.asarray(rng.random(shape, "float32"))) for shape in shapes]


def finished(action):
    """A device may still be at work when a call returns."""

    def call():
        result = action()
        if BACKEND == "jax":
            jax.block_until_ready(result)
        elif BACKEND == "torch" and torch.cuda.is_available():
            torch.cuda.synchronize()
        elif BACKEND == "tensorflow" and has_gpu:
            tf.test.experimental.sync_devices()

    return call


def built(optimizer, shapes):
    variables = list(map(keras.Variable, arrays(shapes)))
    optimizer.build(variables)
    return variables, arrays(shapes)


def eager(optimizer, shapes):
    variables, gradients = built(optimizer, shapes)

    def update():
        optimizer.apply(gradients, variables)
        return variables[-1].value

    return finished(update)


def in_a_function(optimizer, shapes, **options):
    variables, gradients = built(optimizer, shapes)
    step = tf.function(lambda gradients: optimizer.apply(gradients, variables), **options)
    return finished(lambda: step(gradients))


def jitted(optimizer, shapes):
    variables, gradients = built(optimizer, shapes)
    state = [[v.value for v in variables], [v.value for v in optimizer.variables]]
    # Results reuse donated buffers in the order of the arguments, so both must be in one order.
    step = jax.jit(lambda state, g: optimizer.stateless_apply(state[1], g, state[0]), donate_argnums=0)

    def update():
        state[:] = step(state, gradients)
        return state

    return finished(update)


def copier(size):
    """Reads and writes `size` numbers, in place."""
    (array,) = arrays([size])
    if BACKEND == "jax":
        state, step = [array], jax.jit(lambda x: x + 1, donate_argnums=0)
        return finished(lambda: (state.append(step(state.pop())), state))
    if BACKEND == "torch":
        return finished(lambda: array.add_(1))
    variable = tf.Variable(array)

    @tf.function(jit_compile=True)
    def step():
        variable.assign(variable + 1)

    return finished(step)


# The interfaces, and the one that a large model would use.
if BACKEND == "tensorflow":
    import tensorflow as tf

    has_gpu = bool(tf.config.list_physical_devices("GPU"))
    xla = functools.partial(in_a_function, jit_compile=True)
    INTERFACES, USUAL = {"eager": eager, "`tf.function`": in_a_function, "XLA": xla}, in_a_function
elif BACKEND == "jax":
    import jax

    INTERFACES, USUAL = {"eager": eager, "`jax.jit`": jitted}, jitted
else:
    import torch

    INTERFACES, USUAL = {"eager": eager}, eager
