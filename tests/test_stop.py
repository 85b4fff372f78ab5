"""The stopping rules by themselves, and in a hand-written loop."""

import math

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_gd import GD, stop


def stops_at(rule, losses):
    watch = stop.Watch(rule)
    return next((number for number, loss in enumerate(losses, 1) if watch.done(loss)), None)


def descend(rule, rate):
    """w² from (3, 4)."""
    w, gd = keras.Variable([3.0, 4.0], trainable=False), GD(rate)
    watch = stop.Watch(rule | stop.max_iterations(500), [w])
    while True:
        loss, gradients = keras.ops.sum(w * w), [2 * w]
        gd.apply(gradients, [w])
        if watch.done(loss, gradients):
            return watch


@pytest.mark.parametrize(
    ("rule", "updates"),  # At rate 0.25 each update halves w: the n-th moves by 5/2ⁿ, from f = 100/4ⁿ.
    [
        (stop.absolute_w(0.1), 6),
        (stop.absolute_w(0.1, steps=3), 8),
        (stop.gradient_norm(0.1), 8),
        (stop.absolute_f(0.1), 6),
        (stop.relative_w(0.51, steps=4), 4),
        (stop.relative_f(0.76), 2),
        (stop.absolute_w(0.1) & stop.gradient_norm(0.1), 8),
        (stop.absolute_w(0.1) | stop.gradient_norm(0.1), 6),
        (stop.absolute_w(0.1) & stop.max_iterations(9), 9),
    ],
    ids=repr,
)
def test_each_rule_holds_where_it_should(rule, updates):
    for _ in range(2):  # One object serves any number of runs.
        watch = descend(rule, 0.25)
        assert (watch.iterations, watch.status) == (updates, "converged")


@pytest.mark.parametrize(
    ("rule", "rate", "status", "words"),
    [
        (stop.absolute_w(0.1), 0.25, "converged", "absolute_w(0.1): |change in w| = 0.0781 < 0.1"),
        (stop.relative_f(1e-4), 1e-9, "stalled", "larger learning rate"),
        (stop.relative_f(1e-4), 1.0, "stalled", "from 25 to 25"),
        (stop.relative_f(1e-4), 2.0, "diverged", "inf"),
        (stop.no_improvement(1e-3), 1.1, "diverged", "rose"),
        (stop.max_iterations(3), 0.1, "exhausted", "3 updates"),
    ],
)
def test_status_and_message(rule, rate, status, words):
    watch = descend(rule, rate)
    assert watch.status == status
    assert words in watch.message


@given(scale=st.sampled_from([1e-6, 1, 1e6, -1, -1e6]))
def test_relative_f_ignores_scale_and_sign_and_a_large_change_resets_it(scale):
    losses = [10, 5, 5.001, 5.002, 3, 3.001, 3.002, 3.003, 3.004]
    assert stops_at(stop.relative_f(1e-3, steps=3), [scale * loss for loss in losses]) == 8


def test_zero_over_zero_is_no_change_but_leaving_zero_is_one():
    assert stops_at(stop.relative_f(1e3), [0, 1e-30, 1, 0]) == 4
    assert stops_at(stop.relative_f(1e-9), [1, 0, 0]) == 3


@given(losses=st.lists(st.integers(-9, 9), min_size=1, max_size=20), delta=st.sampled_from([0, 0.3]))
def test_no_improvement_equals_a_plain_loop(losses, delta):
    best, idle, expected = losses[0], 0, None
    for number, loss in enumerate(losses[1:], 2):
        best, idle = (loss, 0) if best - loss > delta * abs(best) else (best, idle + 1)
        if idle == 3:
            expected = number
            break
    assert stops_at(stop.no_improvement(delta, steps=3), losses) == expected


def test_rules_are_immutable_values():
    rule = stop.relative_f(1e-4, steps=3)
    assert {rule, stop.relative_f(1e-4, steps=3.0)} == {rule} != {stop.absolute_f(1e-4, steps=3)}
    with pytest.raises(AttributeError):
        rule.delta = 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: stop.relative_f(-1), "delta=-1"),
        (lambda: stop.absolute_w(math.nan), "delta=nan"),
        (lambda: stop.gradient_norm(1, steps=0), "steps=0"),
        (lambda: stop.max_iterations(2.5), "n=2.5"),
        (lambda: stop.absolute_f(1) or stop.absolute_w(1), "Combine rules with"),
        (lambda: stop.absolute_f(1) | 3, "a rule from"),
        (lambda: stop.Watch(stop.absolute_w(1)), "`variables` must be given"),
        (lambda: stop.Watch(stop.absolute_f(1)).done([1, 2]), "one number"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_a_watch_sees_weights_that_the_last_update_spoilt():
    w = keras.Variable([1.0])
    watch = stop.Watch(stop.absolute_f(0.1), [w])
    assert not any(map(watch.done, [9, 1]))
    w.assign([math.nan])
    assert watch.done(1)
    assert watch.status == "diverged"


@pytest.mark.parametrize(
    ("losses", "status"),
    [
        ([4.9, 5.3, 4.2], "stalled"),
        ([6.0, 5.0, 2.9], "stalled"),
        ([4.9, 4.2, 4.2], "converged"),
        ([16, 4, 1], "converged"),
    ],
)
def test_a_few_batches_show_a_fall_only_beyond_their_noise(losses, status):
    w = keras.Variable(0.0)
    watch = stop.Watch(stop.absolute_w(1e-4, steps=3), [w])
    for loss in losses:
        w.assign_add(1e-7)
        watch.done(loss)
    assert watch.status == status


def test_variables_that_the_loop_never_writes_are_no_success():
    watch = stop.Watch(stop.absolute_w(1e-4, steps=3), [keras.Variable(0.0)])
    assert [watch.done(loss) for loss in (16, 4, 1)] == [False, False, True]
    assert watch.status == "stalled"
    assert "never changed" in watch.message


def test_gradients_in_the_structure_of_the_variables():
    variables = {"a": keras.Variable([0.0]), "b": [keras.Variable([0.0, 0.0])]}
    a, b = np.float32([3]), np.float32([0, 4])
    for gradients in {"b": [b], "a": a}, [a, b]:
        watch = stop.Watch(stop.gradient_norm(6), variables)
        assert watch.done(1.0, gradients)
        assert "= 5 <" in watch.message
    for wrong in [a], [b, a]:
        with pytest.raises(ValueError, match="`gradients` must be"):
            stop.Watch(stop.gradient_norm(6), variables).done(1.0, wrong)


def test_tensors_are_refused_as_variables():
    with pytest.raises(TypeError, match="`variables` must be"):
        stop.Watch(stop.absolute_f(1), [keras.ops.ones(2)])


def test_the_message_says_that_its_last_loss_is_a_mean():
    watch = stop.Watch(stop.max_iterations(4))
    assert [watch.done(loss) for loss in (9, 5, 3, 1)][-1]
    assert "from 9 to 2 (the mean of the last 2 steps)" in watch.message


@pytest.mark.parametrize(
    "losses",
    [
        100 * 0.96 ** np.arange(200) + 2e-4 * 1.21 ** np.arange(200),
        [*np.geomspace(2.3, 0.05, 500), *[1.9] * 200],
    ],
    ids=["blows up", "collapses"],
)
def test_a_loop_whose_loss_has_come_back_has_not_converged(losses):
    watch = stop.Watch(stop.no_improvement(1e-3, steps=20 if len(losses) == 200 else 100))
    assert any(map(watch.done, losses))
    assert watch.status == "stalled" and "smaller learning rate" in watch.message


def test_a_rule_prints_as_the_call_that_makes_it():
    assert repr(stop.no_improvement(0.5, steps=1)) == "no_improvement(0.5, steps=1)"
