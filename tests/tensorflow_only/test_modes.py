"""Eager, graph and XLA; dense and sparse; Keras's and TensorFlow's variables."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from keras_gd import GD, AdaptiveGD, Momentum, NamedSchedule
from keras_gd.backends.base import LARGE
from tests.models import fit_ones, slope, weight
from tests.reference import MAIN_RULES, RULES, optimizer, reference
from tests.replicas import mirrored_strategy

MODES = {"eager": lambda f: f, "graph": tf.function, "xla": tf.function(jit_compile=True)}
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
both_heights = pytest.mark.parametrize("height", [6, LARGE], ids=["small", "large"])


def rows(ids, values, dtype="float32"):
    return tf.IndexedSlices(tf.cast(values, dtype), tf.cast(ids, "int64"))


@pytest.mark.checkered
@every_mode
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.1}], ids=["plain", "decay"])
def test_same_numbers_in_every_mode(mode, rule, options):
    starts = [np.array([1.0, -2.0]), np.linspace(1, 2, LARGE, dtype="float32"), np.array(1 + 2j, "complex64")]
    variables, ours = [tf.Variable(start) for start in starts], optimizer(rule, **options)
    expected = [reference(rule, start, **options) for start in starts]
    step = mode(lambda: ours.apply([w * w for w in variables], variables))
    for _ in range(3):
        step()
        for one in expected:
            one.apply(one.w**2)
    for variable, one, tolerance in zip(variables, expected, [1e-13, 2e-6, 2e-6], strict=True):
        assert_allclose(variable, one.w, rtol=tolerance)


@every_mode
def test_all_options_at_once_equal_a_hand_calculation(mode):
    w = tf.Variable([0.0, 0.0])
    options = {"use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 2, "loss_scale_factor": 2}
    gd = GD(1, gradient_accumulation_steps=2, global_clipnorm=5, weight_decay=0.5, **options)
    step = mode(lambda g: gd.apply([g], [w]))
    for g in [24, 0], [0, 32], [4, 0], [0, 0]:
        step(tf.constant(g, "float32"))
    assert_allclose(w, (np.array([-3, -4]) + np.array([-2.5, -2])) / 2, rtol=1e-6)


def test_complex_descent():
    def descend(any_optimizer, steps):
        z = tf.Variable(0j)
        for _ in range(steps):
            with tf.GradientTape() as tape:
                value = tf.abs(z - (1 + 3j)) ** 2
            any_optimizer.apply(tape.gradient(value, [z]), [z])
        return z.numpy()

    assert_allclose(descend(GD(0.25), 1), 0.5 + 1.5j)
    assert_allclose(descend(AdaptiveGD(0.1), 300), 1 + 3j, atol=1e-3)


@every_mode
def test_mixed_variables_and_an_absent_gradient(mode):
    variables, momentum = [keras.Variable(1.0), tf.Variable(1.0, name="a/b"), tf.Variable(1.0)], Momentum(1)
    with pytest.warns(UserWarning, match="Gradients do not exist"):
        mode(lambda: momentum.apply_gradients(zip([1.0, 2.0, None], variables, strict=True)))()
    assert_allclose([variable.numpy() for variable in variables], [0.9, 0.8, 1], rtol=1e-6)


@every_mode
def test_a_tensorflow_variables_constraint(mode):
    w, gd = tf.Variable([1.0, 3.0], constraint=tf.nn.relu), GD(1)
    mode(lambda: gd.apply([[2.0, 2.0]], [w]))()
    assert_array_equal(w, [0, 1])


@every_mode
@both_heights
@pytest.mark.parametrize(("lazy", "expected"), [(False, -1.375), (True, -1.25)])
def test_a_row_that_is_absent_once(mode, height, lazy, expected):
    table, momentum = tf.Variable(tf.zeros((height, 1))), Momentum(1, beta=0.5, lazy=lazy)
    step = mode(lambda ids: momentum.apply([rows(ids, [[1.0]])], [table]))
    for used in 0, 1, 0:
        step(tf.constant([used]))
    assert table[0] == expected
    assert not table.numpy()[2:].any()


@every_mode
@both_heights
def test_repeated_ids_are_summed_before_clipping(mode, height):
    table, gd = tf.Variable(tf.zeros((height, 1))), GD(1, clipnorm=1.5)
    mode(lambda ids: gd.apply([rows(ids, [[1.0], [1.0]])], [table]))(tf.constant([3, 3]))
    assert_allclose(table.numpy()[:, 0], -1.5 * (np.arange(height) == 3))


@pytest.mark.checkered
@both_heights
@pytest.mark.parametrize("rule", [*MAIN_RULES, "adagrad"])
@settings(max_examples=6)
@given(
    batches=st.lists(st.lists(st.integers(0, 5), max_size=7), min_size=2, max_size=4),
    lazy=st.booleans(),
    decay=st.sampled_from([0, 0.1]),
    accumulate=st.sampled_from([1, 2]),
)
def test_sparse_equals_numpy(height, rule, batches, lazy, decay, accumulate):
    rng = np.random.default_rng(0)
    start = rng.normal(size=(height, 2))
    table, expected = tf.Variable(start), reference(rule, start, weight_decay=decay)
    options = {"loss_scale_factor": 2, "global_clipnorm": 1, "gradient_accumulation_steps": accumulate}
    ours = optimizer(rule, lazy=lazy, weight_decay=decay, **options)
    signature = [tf.TensorSpec([None], "int64"), tf.TensorSpec([None, 2], "float64")]
    step = tf.function(
        lambda ids, g: ours.apply([tf.IndexedSlices(g, ids)], [table]), input_signature=signature
    )
    total, used = np.zeros_like(start), []
    for number, ids in enumerate(batches, 1):
        values = rng.normal(size=(len(ids), 2))
        step(np.array(ids, "int64"), values)
        np.add.at(total, ids, values / 2 / accumulate)
        used += ids
        if number % accumulate == 0:
            expected.apply(total / max(1, np.linalg.norm(total)), used if lazy else None)
            total, used = np.zeros_like(start), []
    assert_allclose(table, expected.w, atol=1e-12)


def test_lazy_with_a_constraint_leaves_other_rows():
    table = tf.Variable([[-1.0], [1.0]], constraint=tf.nn.relu)
    Momentum(1, beta=0.5, lazy=True).apply([rows([1], [[4.0]])], [table])
    assert_array_equal(table, [[-1], [0]])


@both_heights
@pytest.mark.parametrize("wrong", [-1, LARGE])
def test_an_id_outside_the_table_is_refused(height, wrong):
    table = tf.Variable(tf.zeros((height, 1)))
    with pytest.raises(ValueError, match="indices must be in"):
        GD().apply([rows([0, wrong], [[1.0], [1.0]])], [table])
    assert not table.numpy().any()


def test_a_wrong_shape_known_only_at_run_time_changes_nothing():
    a, b, gd = tf.Variable([1.0]), tf.Variable([1.0, 1.0]), GD()
    step = tf.function(lambda g: gd.apply([[1.0], g], [a, b]), input_signature=[tf.TensorSpec([None])])
    with pytest.raises(tf.errors.InvalidArgumentError):
        step([1.0])
    assert a == 1
    assert gd.iterations.numpy() == 0


def test_a_negative_rate_is_refused_in_a_graph():
    w, gd = tf.Variable(1.0), GD(keras.optimizers.schedules.PolynomialDecay(-1.0, 10))
    with pytest.raises(tf.errors.InvalidArgumentError, match="learning_rate"):
        tf.function(lambda: gd.apply([1.0], [w]))()
    assert w == 1


@both_heights
def test_a_value_read_before_an_update_stays(height):
    table = tf.Variable(tf.zeros((height, 1)))
    before = table.read_value()
    GD(1).apply([rows([0], [[1.0]])], [table])
    assert (before[0], table[0]) == (0, -1)


def test_an_optimizer_from_outside_the_strategys_scope_is_refused():
    outside = GD(1)
    with mirrored_strategy().scope():
        model = slope(outside)
    with pytest.raises(ValueError, match=r"optimizer inside `strategy.scope\(\)`"):
        fit_ones(model, batches=2, batch_size=2)
    assert weight(model) == 0


def test_a_named_schedule_outside_a_trace_on_two_replicas():
    strategy = mirrored_strategy()
    with strategy.scope():
        w, gd = tf.Variable(0.0), GD(NamedSchedule("linear", 1, 4))
    for _ in range(2):
        strategy.run(lambda: gd.apply([tf.constant(0.5)], [w]))
    assert (w.numpy(), float(gd.learning_rate)) == (-1.75, 0.5)


def test_a_constraint_that_fails_in_a_graph_changes_nothing():
    checked = tf.Variable(
        [1.0, 1.0], constraint=lambda w: tf.debugging.check_numerics(w / tf.norm(w), "norm")
    )
    other, optimizer = tf.Variable([3.0, 4.0]), GD(0.5)
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.function(lambda: optimizer.apply([tf.ones(2), tf.fill([2], 2.0)], [other, checked]))()
    assert (other.numpy().tolist(), int(optimizer.iterations)) == ([3, 4], 0)
