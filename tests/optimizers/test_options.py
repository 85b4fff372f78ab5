"""The base class's options and constraints, on any backend."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from keras_gd import GD, AutoGD, Momentum, NamedSchedule
from tests.models import fit_ones, slope, weight
from tests.reference import MAIN_RULES, optimizer, reference


def after(any_optimizer, starts, *gradient_lists):
    variables = [keras.Variable(start, dtype="float32") for start in starts]
    for gradients in gradient_lists:
        any_optimizer.apply(gradients, variables)
    return np.concatenate([variable.numpy().ravel() for variable in variables])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"clipnorm": 1}, [0.6, 0.8, 1]),
        ({"clipnorm": 6}, [3, 4, 6]),
        ({"global_clipnorm": 1}, np.array([3, 4, 12]) / 13),
        ({"clipvalue": 3.5}, [3, 3.5, 3.5]),
        ({"loss_scale_factor": 4}, [0.75, 1, 3]),
        ({"loss_scale_factor": 4, "clipvalue": 1}, [0.75, 1, 1]),
    ],
)
def test_clipping_and_scaling(options, expected):
    assert_allclose(-after(GD(1, **options), [[0, 0], [0]], [[3, 4], [12]]), expected, rtol=1e-6)


@pytest.mark.parametrize("option", ["clipnorm", "global_clipnorm"])
def test_clips_a_gradient_whose_square_overflows(option):
    assert_allclose(-after(GD(1, **{option: 1}), [[0, 0]], [[3e25, 4e25]]), [0.6, 0.8], rtol=1e-6)


def test_weight_decay_is_decoupled_and_can_exclude_variables():
    kernel, bias = keras.Variable(2.0, name="kernel"), keras.Variable(2.0, name="bias")
    gd = GD(0.1, weight_decay=0.5)
    gd.exclude_from_weight_decay(var_names=["bias"])
    gd.apply([1.0, 1.0], [kernel, bias])
    assert_allclose([kernel.numpy(), bias.numpy()], [1.8, 1.9], rtol=1e-6)


def test_an_option_that_changes_between_updates_takes_effect():
    w, gd = keras.Variable(0.0), GD(1, clipvalue=1)
    gd.apply([5.0], [w])
    gd.clipvalue = 2
    gd.apply([5.0], [w])
    assert w.numpy() == -3


@pytest.mark.parametrize("rule", MAIN_RULES)
def test_accumulation_updates_by_the_mean(rule):
    ours = optimizer(rule, gradient_accumulation_steps=2, weight_decay=0.1)
    expected = reference(rule, [1.0], weight_decay=0.1)
    expected.apply([2.0])
    expected.apply([-1.0])
    assert_allclose(after(ours, [[1]], [[1]], [[3]], [[0]], [[-2]], [[9]]), expected.w, rtol=1e-6)
    assert int(keras.ops.convert_to_numpy(ours.iterations)) == 2


@pytest.mark.filterwarnings("ignore:Gradients do not exist")
def test_accumulation_keeps_a_gradient_that_the_last_batch_lacks():
    gd = GD(1, gradient_accumulation_steps=2, weight_decay=0.5)
    assert_allclose(after(gd, [[0], [0], [1]], [[2], [2], None], [[2], None, None]), [-2, -1, 1])


def test_a_schedule_counts_updates_not_batches():
    halving = keras.optimizers.schedules.ExponentialDecay(1.0, 1, 0.5)
    assert_allclose(after(GD(halving, gradient_accumulation_steps=2), [[0]], *[[[1]]] * 4), [-1.5])


def test_a_callable_rate_is_called_for_each_update():
    rates = iter([1.0, 2.0])
    assert_allclose(after(GD(lambda: next(rates), clipvalue=5), [[0]], [[1]], [[1]]), [-3])


def test_moving_average():
    w, gd = keras.Variable(0.0), GD(1, use_ema=True, ema_momentum=0.75)
    for _ in range(3):
        gd.apply([1.0], [w])
    assert w.numpy() == -3
    gd.finalize_variable_values([w])
    assert_allclose(w.numpy(), 0.75 * (0.75 * -1 + 0.25 * -2) + 0.25 * -3)


def test_moving_average_overwrites_at_its_frequency():
    gd = GD(1, use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=2)
    assert_allclose(after(gd, [[0]], *[[[1]]] * 3), [-2.5])


def test_an_average_of_no_updates_leaves_the_weights():
    w, gd = keras.Variable(5.0), GD(use_ema=True)
    gd.build([w])
    gd.finalize_variable_values([w])
    assert w.numpy() == 5


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="Keras's scaler needs `fit` on JAX")
def test_dynamic_loss_scaling_skips_an_overflow():
    scaler = keras.optimizers.LossScaleOptimizer(Momentum(1, beta=0.5), initial_scale=4.0)
    gradients = [[keras.ops.convert_to_tensor([g])] for g in (4.0, np.inf, 2.0)]
    assert_allclose(after(scaler, [[0]], *gradients), [-1.25])


@pytest.mark.parametrize(("nesterov", "expected"), [(False, 0.45), (True, 0.75)])
def test_a_blocked_move_stores_no_speed(nesterov, expected):
    w, momentum = keras.Variable([0.1]), Momentum(1, beta=0.5, nesterov=nesterov)
    w.constraint = keras.constraints.NonNeg()
    momentum.apply([[10.0]], [w])
    assert_array_equal(w.numpy(), [0])
    momentum.apply([[-1.0]], [w])
    assert_allclose(w.numpy(), [expected], rtol=1e-5)


def test_a_variable_can_take_its_gradient_as_its_value():
    scale, w = keras.Variable(1.0), keras.Variable(1.0)
    scale.overwrite_with_gradient = True
    Momentum(1, beta=0.5).apply([keras.ops.convert_to_tensor(7.0), 1.0], [scale, w])
    assert (scale.numpy(), w.numpy()) == (7, 0.5)


def test_settings_that_change_between_two_updates_take_effect():
    w, optimizer = keras.Variable(0.0), Momentum(1.0, beta=0.5)
    optimizer.apply([1.0], [w])
    optimizer.beta = 0.0
    optimizer.apply([1.0], [w])
    assert float(w.numpy()) == -1.5
    optimizer.clipvalue = 0.25
    optimizer.apply([1.0], [w])
    assert float(w.numpy()) == -1.75
    w.constraint = keras.constraints.NonNeg()
    optimizer.apply([1.0], [w])
    assert float(w.numpy()) == 0


@pytest.mark.parametrize("rate", [1e-14, 3e-8, 1e3])
def test_momentum_keeps_the_digits_of_any_rate(rate):
    w, optimizer = keras.Variable([0.0]), Momentum(rate, beta=0.5)
    for _ in range(2):
        optimizer.apply([keras.ops.ones(1)], [w])
    assert_allclose(w.numpy(), [-1.25 * rate], rtol=3e-7)


def test_a_second_fit_goes_on_from_the_average():
    model = slope(GD(1, use_ema=True, ema_momentum=0.5))
    for expected in -1.5, -2.75:
        fit_ones(model, batches=2)
        assert weight(model) == expected


@pytest.mark.parametrize("nesterov", [False, True])
@pytest.mark.parametrize(
    ("constraint", "start", "expected"),
    [
        (keras.constraints.NonNeg(), [-1.0, 3.0], [0, 3]),
        (keras.constraints.MaxNorm(2), [3.0, 4.0], [1.2, 1.6]),
    ],
)
def test_a_start_outside_the_constraint_gives_no_speed(constraint, start, expected, nesterov):
    w, momentum = keras.Variable(start), Momentum(nesterov=nesterov)
    w.constraint = constraint
    for _ in range(10):
        momentum.apply([[0.0, 0.0]], [w])
    assert_allclose(w.numpy(), expected, rtol=1e-5)


def test_along_a_constraint_the_speed_is_the_last_move():
    w, momentum = keras.Variable([0.6, 0.8]), Momentum(0.2, beta=0.5)
    w.constraint = keras.constraints.UnitNorm()
    before = expected = np.array([0.6, 0.8])
    for _ in range(4):
        momentum.apply([[1.0, 0.0]], [w])
        free = expected + 0.5 * (expected - before) - [0.1, 0]
        before, expected = expected, free / np.linalg.norm(free)
    assert_allclose(w.numpy(), expected, rtol=1e-5)


def test_auto_gd_finds_its_rate_from_outside_a_constraint():
    w, optimizer = keras.Variable([-5.0, 0.0]), AutoGD()
    w.constraint = keras.constraints.NonNeg()
    for _ in range(200):
        optimizer.apply([[1.0, 2 * (w.numpy()[1] - 3)]], [w])
    assert_allclose(w.numpy(), [0, 3], atol=0.05)


def test_only_the_listed_variables_get_their_average():
    a, b, gd = keras.Variable(0.0), keras.Variable(0.0), GD(1, use_ema=True, ema_momentum=0.5)
    for _ in range(2):
        gd.apply([1.0, 1.0], [a, b])
    gd.finalize_variable_values([a, keras.Variable(7.0)])
    assert (a.numpy(), b.numpy()) == (-1.5, -2)


@pytest.mark.parametrize("rule", MAIN_RULES)
def test_a_weight_that_lies_transposed_in_memory(rule):
    start = np.arange(6.0).reshape(3, 2).astype("float32")
    w = keras.Variable(lambda shape, dtype: keras.ops.transpose(start), (2, 3))
    gradients = np.random.default_rng(0).normal(size=(3, 2, 3)).astype("float32")
    own, expected = optimizer(rule), reference(rule, start.T)
    for g in gradients:
        own.apply([keras.ops.convert_to_tensor(g)], [w])
        assert_allclose(w.numpy(), expected.apply(g), rtol=1e-5, atol=1e-6)


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="Only PyTorch's graphs hold live weights")
@pytest.mark.parametrize("rule", MAIN_RULES)
def test_autograd_sees_that_a_weight_has_changed(rule):
    a, b = keras.Variable([2.0]), keras.Variable([3.0])
    loss = (a.value * b.value).sum()
    optimizer(rule).apply([keras.ops.ones(1)], [a])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_soft_constraint_leaves_the_speed_alone():
    class Pull(keras.constraints.Constraint):
        def __call__(self, w):
            return 0.9 * w

    w, momentum = keras.Variable([100.0]), Momentum(1, beta=0.5)
    w.constraint = Pull()
    for _ in range(2):
        momentum.apply([[1.0]], [w])
    assert_allclose(w.numpy(), [0.9 * (0.9 * (100 - 0.5) - 0.75)], rtol=1e-6)


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="JAX's")
def test_a_schedule_under_vmap():
    import jax

    w, gd = keras.Variable(0.0), GD(NamedSchedule("linear", 1, 4))
    gd.build([w])
    (moved,), _ = jax.vmap(lambda t: gd.stateless_apply([t], [1.0], [w.value]))(np.arange(3, dtype="int32"))
    assert moved.tolist() == [-1, -0.75, -0.5]


@pytest.mark.parametrize(
    "options", [{"gradient_accumulation_steps": 2}, {"use_ema": True, "ema_overwrite_frequency": 2}]
)
def test_a_variable_that_is_frozen_between_two_updates_stays(options):
    frozen, other, optimizer = keras.Variable(1.0), keras.Variable(1.0), GD(0.25, **options)
    optimizer.apply([1.0, 1.0], [frozen, other])
    frozen.assign(7.0)
    frozen.trainable = False
    optimizer.apply([1.0], [other])
    assert frozen.numpy() == 7 and other.numpy() < 1
