import math
import signal

import keras
import numpy as np
import pytest

from keras_gd import GD, AdaptiveGD, AutoGD, Momentum
from keras_gd.callbacks import Schedule
from keras_gd.support.interrupts import uninterrupted


@pytest.mark.parametrize("rate", [1, np.float32(0.5), np.int64(2), np.array(0.25), 0])
def test_a_rate_of_any_number_type(rate):
    w = keras.Variable(0.0)
    Momentum(rate, beta=0).apply([1], [w])
    assert w.numpy() == -rate


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        *[(GD, "learning_rate", rate) for rate in (-0.1, math.nan, math.inf, "0.1", None, True, [0.1])],
        (Momentum, "beta", 1),
        (Momentum, "beta", -0.1),
        (Momentum, "nesterov", "no"),
        (Momentum, "momentum", 0.9),
        (AdaptiveGD, "rho", 1.5),
        (AdaptiveGD, "epsilon", -1),
        (AdaptiveGD, "lazy", "yes"),
        (GD, "clipnorm", -1),
        (GD, "weight_decay", math.nan),
        (GD, "loss_scale_factor", 0),
        (GD, "gradient_accumulation_steps", 2.5),
    ],
)
def test_a_wrong_hyperparameter_is_named_with_its_value(kind, name, value):
    with pytest.raises(ValueError, match=f"`{name}`") as error:
        kind(**{name: value})
    assert f"{name}={value!r}" in str(error.value)


def test_a_wrong_rate_cannot_be_assigned():
    gd = GD(0.5)
    with pytest.raises(ValueError, match="learning_rate=-1"):
        gd.learning_rate = -1
    assert gd.get_config()["learning_rate"] == 0.5


@pytest.mark.parametrize(
    ("gradients", "message"),
    [
        ([[1.0], [1.0]], r"'b' must have its shape, \(2,\). Received: \(1,\)"),
        ([[1.0], 1.0], r"Received: \(\)"),
        ([[1.0], [1j, 1.0]], "must be real"),
        ([[1.0]], "1 for 2"),
        ([None, None], "No gradients"),
    ],
)
def test_wrong_gradients_change_nothing(gradients, message):
    a, b, gd = keras.Variable([1.0], name="a"), keras.Variable([1.0, 1.0], name="b"), GD()
    with pytest.raises(ValueError, match=message):
        gd.apply(gradients, [a, b])
    assert a.numpy() == 1
    assert gd.iterations.numpy() == 0


def test_wrong_variables():
    w, gd = keras.Variable(1.0), GD()
    with pytest.raises(ValueError, match="listed once"):
        gd.apply([1.0, 1.0], [w, w])
    with pytest.raises(TypeError, match="updates variables"):
        gd.apply([1.0], [keras.ops.ones(())])
    with pytest.raises(ValueError, match="int32"):
        gd.apply([1], [keras.Variable(1, dtype="int32", trainable=False)])
    with pytest.raises(TypeError, match="must be a list"):
        gd.apply([1.0], w)
    gd.apply([1.0], [w])
    with pytest.raises(ValueError, match="Unknown variable"):
        gd.apply([1.0], [keras.Variable(1.0)])


def test_a_failing_constraint_changes_nothing():
    class Failing(keras.constraints.Constraint):
        def __call__(self, w):
            raise ZeroDivisionError

    a, b = keras.Variable(1.0), keras.Variable(1.0)
    b.constraint = Failing()
    with pytest.raises(ZeroDivisionError):
        GD().apply([1.0, 1.0], [a, b])
    assert (a.numpy(), b.numpy()) == (1, 1)


def test_a_schedule_that_turns_negative_is_refused():
    w, gd = keras.Variable(0.0), GD(keras.optimizers.schedules.PiecewiseConstantDecay([0], [1.0, -1.0]))
    gd.apply([1.0], [w])
    with pytest.raises(ValueError, match="learning_rate=-1"):
        gd.apply([1.0], [w])
    assert w.numpy() == -1


def test_ctrl_c_waits_for_the_end_of_an_update():
    finished = []
    with pytest.raises(KeyboardInterrupt), uninterrupted():
        signal.raise_signal(signal.SIGINT)
        finished.append(True)
    assert finished


@pytest.mark.parametrize(("name", "value"), [("beta", 1.5), ("clipnorm", -1), ("nesterov", "no")])
def test_a_later_setting_is_checked_too(name, value):
    momentum = Momentum()
    with pytest.raises(ValueError, match=f"`{name}` must be"):
        setattr(momentum, name, value)
    assert momentum.get_config() == Momentum().get_config()


@pytest.mark.parametrize(("name", "ours"), [("lr", "learning_rate"), ("momentum", "beta")])
def test_a_setting_by_another_librarys_name(name, ours):
    with pytest.raises(AttributeError, match=f"calls it `{ours}`"):
        setattr(Momentum(), name, 0.5)


@pytest.mark.parametrize(
    ("name", "value"), [("beta", 0), ("use_ema", True), ("gradient_accumulation_steps", 2)]
)
def test_a_later_setting_that_needs_other_state_changes_nothing(name, value):
    w, adaptive = keras.Variable([1.0]), AdaptiveGD(0.5, epsilon=0)
    adaptive.apply([[1.0]], [w])
    setattr(adaptive, name, value)
    with pytest.raises(ValueError, match=f"{name}.* needs other state"):
        adaptive.apply([[1.0]], [w])
    assert w.numpy() == pytest.approx(0.5)


def test_a_variable_as_the_rate_is_followed_only_through_a_function():
    w, rate = keras.Variable(0.0), keras.Variable(1.0)
    with pytest.raises(ValueError, match="lambda: variable"):
        GD(rate)
    gd = GD(lambda: rate)
    rate.assign(2.0)
    gd.apply([1.0], [w])
    assert w.numpy() == -2
    assert GD(GD(0.5).learning_rate).learning_rate.numpy() == 0.5


@pytest.mark.parametrize("name", ["weight_decay", "beta"])
def test_a_variable_that_would_not_be_followed(name):
    with pytest.raises(ValueError, match=f"`{name}` must be a number"):
        Momentum(**{name: keras.Variable(0.5)})


@pytest.mark.parametrize("rate", ["Cosine", Schedule("cosine")])
def test_a_schedules_name_or_callback_as_the_rate(rate):
    with pytest.raises(ValueError, match="NamedSchedule"):
        GD(rate)


def test_a_function_of_the_step_as_the_rate():
    with pytest.raises(ValueError, match="LearningRateSchedule"):
        GD(lambda step: 0.1 / (1 + step))


@pytest.mark.parametrize(
    ("kind", "name", "hint"),
    [
        (GD, "momentum", "use `Momentum"),
        (GD, "beta", "use `Momentum"),
        (Momentum, "momentum", "calls it `beta`"),
        (Momentum, "beta_2", "takes learning_rate, beta, nesterov, .*lazy"),
        (AutoGD, "eps", "takes learning_rate, rho, beta"),
    ],
)
def test_the_hint_for_an_unknown_argument_names_one_that_exists(kind, name, hint):
    with pytest.raises(ValueError, match=hint):
        kind(**{name: 0.9})


@pytest.mark.parametrize("second", ["clipvalue", "global_clipnorm"])
def test_a_second_way_of_clipping_is_refused_until_the_first_is_unset(second):
    w, gd = keras.Variable([0.0, 0.0]), GD(1, clipnorm=1)
    setattr(gd, second, 100)
    with pytest.raises(ValueError, match=f"clipnorm.*{second}"):
        gd.apply([[3, 4]], [w])
    gd.clipnorm = None
    gd.apply([[3, 4]], [w])
    assert w.numpy().tolist() == [-3, -4]


def test_lazy_is_checked_when_it_is_set():
    for optimizer, value in (GD(), "no"), (AutoGD(), True):
        with pytest.raises(ValueError, match="`lazy`"):
            optimizer.lazy = value
    w, gd = keras.Variable([0.0]), GD(gradient_accumulation_steps=2)
    gd.build([w])
    gd.lazy = True
    with pytest.raises(ValueError, match="`lazy` needs other state"):
        gd.apply([[1]], [w])
