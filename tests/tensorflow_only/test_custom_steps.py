"""The callbacks around users' own `train_step`, and sparse gradients."""

import keras
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from numpy.testing import assert_allclose

from keras_gd import GD, AutoGD, Momentum, find_learning_rate, stop
from keras_gd.callbacks import GradientNorms, Rollback, Schedule, StopWhen
from tests.models import fit_ones, fit_rows


class Custom(keras.Model):
    """The loss is x·w², logged by a tracker of its own."""

    def __init__(self):
        super().__init__(name="custom")
        self.w = self.add_weight(shape=(), initializer="ones", name="w")
        self.tracker = keras.metrics.Mean(name="loss")

    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(data[0]) * self.w**2
        self.update(tape.gradient(loss, [self.w]), data[0])
        return self.report(loss)

    def update(self, gradients, x):
        self.optimizer.apply_gradients(zip(gradients, [self.w], strict=True))

    def report(self, loss):
        self.tracker.update_state(loss)
        return {"loss": self.tracker.result()}


class Untracked(Custom):
    def report(self, loss):
        return {"loss": loss, "other": loss}


class Conditional(Custom):
    def update(self, gradients, x):
        tf.cond(x[0, 0] > 0, lambda: self.optimizer.apply(gradients, [self.w]), lambda: None)


class Decorated(Custom):
    @tf.function
    def train_step(self, data):
        x = data[0] if tf.reduce_sum(data[0]) > 0 else -data[0]
        return Custom.train_step(self, (x,))


class TwoPlayers(keras.Model):
    def __init__(self):
        super().__init__(name="game")
        self.a, self.b = (self.add_weight(shape=(), initializer="ones", name=name) for name in "ab")
        self.first, self.second = GD(0.25), keras.optimizers.SGD(0.25)

    def train_step(self, data):
        self.first.apply([3 * self.a], [self.a])
        self.second.apply([4 * self.b], [self.b])
        return {"a_loss": self.a * 1}


@pytest.mark.parametrize("kind", [Custom, Untracked, Conditional, Decorated])
@pytest.mark.parametrize("mode", [{}, {"jit_compile": True}, {"run_eagerly": True}], ids=str)
def test_a_custom_step(kind, mode):
    model, norms, done = kind(), GradientNorms(every=1), StopWhen(stop.absolute_f(0.05), every=1)
    model.compile(keras.optimizers.SGD(), **mode)
    fit_ones(model, norms, done, Schedule(lambda t: 0.25), Rollback(), batches=9)
    assert_allclose(norms.history["gradient_norm/custom/w"], [2, 1, 0.5, 0.25])
    assert (done.status, done.stopped_at) == ("converged", 4)


def test_a_step_that_only_sometimes_updates():
    model, norms = Conditional(), GradientNorms(every=2)
    model.compile(Momentum(0.25, beta=0))
    fit_rows(model, [1, -1, 1, -1, -1, 1, 1], norms)
    assert (norms.history["step"], norms.history["gradient_norm/global"]) == ([1, 2, 4], [2, 1, 0.25])


def test_a_step_with_optimizers_of_its_own():
    model, norms, done = (
        TwoPlayers(),
        GradientNorms(),
        StopWhen(stop.absolute_f(1e-3), every=1, monitor="a_loss"),
    )
    model.compile()
    fit_ones(model, norms, done, batches=9)
    assert norms.history["gradient_norm/global"] == [5]
    assert (done.status, done.stopped_at) == ("converged", 6)
    with pytest.raises(ValueError, match=r"`model\.optimizer`"):
        fit_ones(model, Schedule("cosine"))


@pytest.mark.checkered
@pytest.mark.parametrize("kind", [lambda: Momentum(lazy=True), AutoGD, keras.optimizers.Adam])
@pytest.mark.parametrize("jit_compile", [False, True])
def test_one_id_twice_has_norm_two(kind, jit_compile):
    model, norms = keras.Sequential([keras.layers.Embedding(2**17, 1)]), GradientNorms()
    model.compile(kind(), lambda y, y_pred: keras.ops.sum(y_pred, axis=(1, 2)), jit_compile=jit_compile)
    model.fit(np.array([[3, 3]]), np.zeros(1), callbacks=[norms], verbose=0)
    assert norms.history["gradient_norm/global"] == [2]


def test_a_second_fit_traces_nothing_anew():
    traces = []

    class Counting(Custom):
        def report(self, loss):
            traces.append(1)
            return super().report(loss)

    model = Counting()
    model.compile(GD())
    fit_ones(model, GradientNorms(), StopWhen(), Schedule("cosine"), batches=3)
    count = len(traces)
    fit_ones(model, GradientNorms(), StopWhen(), Schedule("linear"), batches=3)
    assert len(traces) == count


def test_batches_of_other_shapes_and_structures_in_later_fits():
    """Only batches like the first go straight to their graph."""
    ours, plain = (keras.Sequential([keras.layers.Dense(1, kernel_initializer="ones")]) for _ in range(2))
    x = np.random.default_rng(0).normal(size=(10, 2))
    for model in ours, plain:
        model.compile(GD(0.1), "mse")
        for options in {"batch_size": 4}, {"batch_size": 3}, {"batch_size": 4, "sample_weight": abs(x[:, 0])}:
            callbacks = [GradientNorms(every=2)] if model is ours else []
            model.fit(x, x[:, 0], shuffle=False, verbose=0, callbacks=callbacks, **options)
    assert_allclose(ours.get_weights()[0], plain.get_weights()[0], rtol=1e-6)


def test_a_dead_network_on_sparse_input_is_a_failure():
    x = scipy.sparse.random(64, 5, density=0.5, format="csr", dtype="float32", random_state=0)
    dead = keras.layers.Dense(8, "relu", bias_initializer=keras.initializers.Constant(-99))
    model, done = keras.Sequential([dead, keras.layers.Dense(1)]), StopWhen()
    model.compile(GD(0.25), "mse")
    model.fit(x, x.toarray()[:, 0] + 5, batch_size=64, epochs=99, callbacks=[done], verbose=0)
    assert done.status == "stalled"


def test_rollback_restores_every_optimizer():
    class Pair(keras.Model):
        def __init__(self):
            super().__init__()
            self.a, self.b = (self.add_weight(shape=(), initializer="ones") for _ in range(2))
            self.second = Momentum(0.1)

        def train_step(self, data):
            loss = self.a**2 + self.b**2
            self.second.apply([2 * self.b + self.a], [self.b])
            self.optimizer.apply([2 * self.a], [self.a])
            return {"loss": loss}

    model, guard = Pair(), Rollback(factor=1e-4)
    model.compile(GD(1e3))
    fit_ones(model, guard, batches=20)
    assert guard.rollbacks == 1
    assert int(model.second.iterations) == int(model.optimizer.iterations)


def test_callbacks_that_copy_the_weights_take_ragged_input():
    class Bag(keras.Model):
        def __init__(self):
            super().__init__()
            self.table = keras.layers.Embedding(3, 1, embeddings_initializer="ones")

        def call(self, ids):
            return tf.reduce_mean(self.table(ids.to_tensor()), 1)

    model = Bag()
    model.compile(GD(0.25), "mse")
    data = tf.data.Dataset.from_tensors((tf.ragged.constant([[0, 0], [0]]), tf.zeros((2, 1))))
    model.fit(data, epochs=2, callbacks=[Rollback(), StopWhen(stop.absolute_w(0))], shuffle=False, verbose=0)
    assert_allclose(model.get_weights()[0].ravel(), [0.25, 1, 1])


def test_a_layer_that_only_training_uses():
    class Helped(keras.Model):
        def __init__(self):
            super().__init__()
            self.main, self.helper = keras.layers.Dense(1), keras.layers.Dense(1)

        def call(self, x, training=False):
            return self.main(x) + self.helper(x) if training else self.main(x)

    model = Helped()
    model.compile(GD(), "mse")
    fit_ones(model, Rollback())
    assert len(model.trainable_weights) == 4


class Renamed(Custom):
    """As the VAE of Keras's examples has it."""

    def __init__(self):
        super().__init__()
        self.other, self.total = keras.metrics.Mean(name="kl_loss"), keras.metrics.Mean(name="total_loss")

    def report(self, loss):
        self.total.update_state(loss)
        self.other.update_state(100.0)
        return {"kl_loss": self.other.result(), "loss": self.total.result()}


class Unnamed(Renamed):
    def __init__(self):
        super().__init__()
        self.other, self.total = keras.metrics.Mean(), keras.metrics.Mean()


class Masked(Renamed):
    def report(self, loss):
        self.total.update_state(tf.stack([loss, 1000 * loss * self.total.count]), tf.constant([2.0, 0.0]))
        return {"loss": self.total.result()}


class InParts(Renamed):
    """The mean of the two parts is the loss, and the last part is not."""

    def report(self, loss):
        def part(i):
            self.total.update_state(2 * loss * (1 - i))
            return [i + 1]

        tf.while_loop(lambda i: i < 2, part, [tf.constant(0.0)])
        return {"loss": self.total.result()}


@pytest.mark.parametrize("kind", [Renamed, Unnamed, Masked, InParts])
@pytest.mark.parametrize("run_eagerly", [False, True])
def test_any_tracker_gives_each_batch_its_own_loss(kind, run_eagerly):
    model, done = kind(), StopWhen(stop.absolute_f(0.5), every=1)
    model.compile(GD(0), run_eagerly=run_eagerly)
    fit_rows(model, [9, 1, 5, 2, 2, 7], done)  # The running means begin 9, 5, 5.
    assert done.stopped_at == 5


class Unbuilt(Custom):
    """Its layer is built by its first step. The loss is x·k², from k = 2."""

    def __init__(self):
        super().__init__()
        self.layer = keras.layers.Dense(1, use_bias=False, kernel_initializer=keras.initializers.Constant(2))

    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(data[0]) * tf.reduce_sum(self.layer(tf.ones((1, 1))) ** 2)
            scaled = self.optimizer.scale_loss(loss)
        self.optimizer.apply(tape.gradient(scaled, self.layer.weights), self.layer.weights)
        return self.report(loss)


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_what_the_first_step_creates_is_restored_to_its_start(run_eagerly):
    def new(optimizer):
        model = Unbuilt()
        model.compile(optimizer, run_eagerly=run_eagerly)
        return model

    swept, guarded, best = new(GD()), new(keras.optimizers.LossScaleOptimizer(GD(4), 8)), new(GD(4))
    find_learning_rate(swept, np.ones((20, 1), "float32"), np.ones(20), updates=20, batch_size=1)
    fit_ones(best, StopWhen(restore_best_weights=True), batches=60)
    assert swept.layer.kernel.numpy() == best.layer.kernel.numpy() == 2
    fit_ones(guarded, Rollback(retries=0), batches=160, batch_size=16)
    assert (guarded.layer.kernel.numpy(), guarded.optimizer.dynamic_scale.numpy()) == (2, 8)


class TwoOptimizers(Custom):
    def __init__(self):
        super().__init__()
        self.second = Momentum(0.1)

    def update(self, gradients, x):
        super().update(gradients, x)
        self.second.apply(gradients, [self.w])


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_the_finder_leaves_a_second_optimizer_as_it_was(run_eagerly):
    model = TwoOptimizers()
    model.compile(GD(), run_eagerly=run_eagerly)
    find_learning_rate(model, np.ones((20, 1), "float32"), np.ones(20), updates=20, batch_size=1)
    assert [variable.numpy() for variable in model.second.variables] == [0, 0.1, 0]


def test_a_multi_optimizer_that_only_a_custom_step_builds_is_refused():
    model, own = Custom(), GD()
    model.compile(keras.optimizers.MultiOptimizer(lambda variable: own))
    with pytest.raises(ValueError, match=r"optimizer\.build"):
        fit_ones(model, Schedule("linear"))


class DecoratedHelper(Custom):
    @tf.function
    def update(self, gradients, x):
        self.optimizer.apply(gradients, [self.w])


@pytest.mark.parametrize("kind", [Decorated, DecoratedHelper])
def test_a_schedule_reaches_a_tf_function_that_was_traced_before(kind):
    model = kind()
    model.compile(GD(0.25))
    fit_ones(model)
    fit_ones(model, Schedule("linear"), batches=2)
    assert model.w.numpy() == 0.5 * 0.5 * 0.75


def test_a_schedule_refuses_an_update_that_it_cannot_reach():
    model = Custom()
    model.update = tf.function(model.update)
    model.compile(GD(0.25))
    fit_ones(model)
    with pytest.raises(ValueError, match="compiled earlier"):
        fit_ones(model, Schedule("linear"), batches=2)


def test_a_step_without_loss_is_judged_by_its_other_losses():
    class Student(keras.Sequential):
        def train_step(self, data):
            return {"student_loss": super().train_step(data)["loss"], "acc": 1.0}

    x, done = (
        np.ones((1, 1)),
        StopWhen(stop.absolute_f(0.1, steps=5), monitor="acc", restore_best_weights=True),
    )
    model = Student([keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")])
    model.compile(GD(0.25), "mse")
    model.fit(x, 0 * x, epochs=9, callbacks=[done], verbose=0)
    assert done.status == "converged" and "The loss fell from 1 to" in done.message
    with pytest.raises(ValueError, match=r"logs no `loss`.*student_loss"):
        model.fit(x, 0 * x, callbacks=[StopWhen()], verbose=0)
