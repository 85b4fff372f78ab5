"""Without a GPU: every op of the update and the probe has a GPU kernel for its dtypes, or runs under XLA."""

import keras
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

from keras_gd import GD, AdaptiveGD, AutoGD, Momentum
from keras_gd.backends.base import LARGE
from keras_gd.callbacks.probe.row import Detail
from keras_gd.callbacks.probe.step import ProbedStep, patched

pytestmark = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow has no GPU kernels")
STRUCTURE = {"Const", "Placeholder", "PartitionedCall", "StatefulPartitionedCall", "If", "StatelessIf"}
OPTIONS = {"weight_decay": 0.1, "use_ema": True, "ema_overwrite_frequency": 2, "loss_scale_factor": 2}


def has_gpu_kernel(node):
    def accepts(kernel):
        return all(
            node.attr[c.name].type in c.allowed_values.list.type
            for c in kernel.constraint
            if node.attr[c.name].type
        )

    return any(
        k.device_type in ("GPU", "DEFAULT") and accepts(k)
        for k in kernels.get_registered_kernels_for_op(node.op).kernel
    )


def ops_left_on_the_host(concrete_function):
    graph = concrete_function.graph.as_graph_def()
    uncompiled = [function for function in graph.library.function if not function.attr["_XlaMustCompile"].b]
    nodes = [*graph.node, *(node for function in uncompiled for node in function.node_def)]
    return {
        (node.op, node.attr["T"].type)
        for node in nodes
        if node.op not in STRUCTURE and not has_gpu_kernel(node)
    }


def test_the_check_can_fail():
    assert ops_left_on_the_host(tf.function(lambda: tf.strings.as_string(1.0)).get_concrete_function())


@pytest.mark.checkered
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "complex64"])
@pytest.mark.parametrize(
    "make",
    [
        GD,
        lambda: Momentum(lazy=True, clipnorm=1, gradient_accumulation_steps=2, **OPTIONS),
        AdaptiveGD,
        lambda: AdaptiveGD(lazy=True, clipvalue=1, **OPTIONS),
        lambda: AutoGD(global_clipnorm=1),
    ],
)
def test_the_update(make, dtype):
    variables, optimizer = [tf.Variable(tf.zeros((height, 1), dtype)) for height in (4, LARGE) * 2], make()

    @tf.function
    def step(ids):
        sparse = tf.IndexedSlices(tf.ones((2, 1), dtype), ids)
        optimizer.apply([variables[0] + 0, variables[1] + 0, sparse, sparse], variables)

    assert not ops_left_on_the_host(step.get_concrete_function(tf.constant([0, 1])))


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_the_probe(policy):
    model = keras.Sequential(
        [
            keras.Input((2,), dtype="int32"),
            keras.layers.Embedding(LARGE, 2, dtype=policy),
            keras.layers.Dense(1, dtype=policy),
        ]
    )
    model.compile(Momentum(), "mse")
    probe = ProbedStep(model, Detail.MOVES, steered=True, export=lambda tensor: lambda: tensor)
    batch = tf.zeros((1, 2), "int32"), tf.zeros((1, 2, 1))
    with patched(probe.patches):
        probed = tf.function(probe.train_step).get_concrete_function((batch, tf.ones(2, "float64")))
    assert not ops_left_on_the_host(probed)
