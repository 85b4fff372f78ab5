import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from keras_gd import AutoGD, NamedSchedule
from keras_gd.callbacks import Schedule
from tests import reference
from tests.models import regression

CENTRE, CURVATURE = np.array([3.0, -1.0, 0.5]), np.array([1.0, 10.0, 0.1])


def descend(steps, scale=1.0, centre=CENTRE, dtype="float32", **options):
    """From zeros, with the dimensions in two variables."""
    parts, auto = [keras.Variable(np.zeros(size), dtype=dtype) for size in (2, 1)], AutoGD(**options)
    w = np.zeros(3)
    for _ in range(steps):
        g = scale * CURVATURE * (w - centre)
        auto.apply(np.split(g.conj() if keras.backend.backend() == "jax" else g, [2]), parts)
        w = np.concatenate([part.numpy() for part in parts]).astype(type(centre[0]))
    return w, auto


@settings(max_examples=8)
@given(scale=st.sampled_from([1e-9, 1, 1e9]), rate=st.floats(0.3, 1.5), is_complex=st.booleans())
def test_equals_the_published_method_at_any_scale_of_the_loss(scale, rate, is_complex):
    centre = CENTRE * (1 + 2j) if is_complex else CENTRE
    expected = reference.AutoGD(0 * centre, rate)
    for _ in range(25):
        expected.apply(CURVATURE * (expected.w - centre))
    w, auto = descend(25, scale, centre, "complex64" if is_complex else "float32", learning_rate=rate)
    assert_allclose(w, expected.w, rtol=1e-3)
    assert_allclose(auto.found_rate, expected.d, rtol=1e-3)


@pytest.mark.checkered
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": "bfloat16"},
        {"global_clipnorm": 1, "use_ema": True},
        {"gradient_accumulation_steps": 2},
        {"weight_decay": 1e-3},
    ],
    ids=str,
)
def test_leaves_zero_and_finds_the_minimum(options):
    assert_allclose(
        descend(400, learning_rate=NamedSchedule("linear", 1, 200), **options)[0], CENTRE, atol=0.05
    )


@pytest.mark.parametrize(
    ("decay", "limit"), [(0.1, np.inf), (0, 0.7)], ids=["weight decay", "user's clipping"]
)
def test_the_distance_is_from_where_the_weights_are(decay, limit):
    w, auto = keras.Variable(np.zeros(3, "float32")), AutoGD(weight_decay=decay)
    expected = reference.AutoGD(np.zeros(3), 1.0, weight_decay=decay)
    for _ in range(60):
        auto.apply([CURVATURE * (w.numpy() - CENTRE)], [w])
        w.assign(w.numpy().clip(-limit, limit))
        expected.w = expected.apply(CURVATURE * (expected.w - CENTRE)).clip(-limit, limit)
    assert_allclose(auto.found_rate, expected.d, rtol=1e-3)
    assert_allclose(w.numpy(), expected.w, atol=1e-2)


def test_weights_that_are_replaced_have_not_travelled():
    w, auto = keras.Variable(np.zeros(3, "float32")), AutoGD()
    for step in range(8):
        if step == 5:
            w.assign(CENTRE - 0.01)
        auto.apply([CURVATURE * (w.numpy() - CENTRE)], [w])
    assert auto.found_rate < 1e-4


def test_leaves_a_start_where_its_first_moves_are_lost_in_rounding():
    w, auto = keras.Variable(1e4), AutoGD()
    for _ in range(200):
        auto.apply([2 * (w - 10_040)], [w])
    assert w.numpy() == pytest.approx(10_040, abs=1)


def test_a_variable_without_a_gradient_still_counts_for_the_rate():
    def found_rate(count):
        parts, auto = [keras.Variable(np.zeros(size, "float32")) for size in (2, 1)], AutoGD()
        for step in range(12):
            g = np.split(CURVATURE * (np.concatenate([part.numpy() for part in parts]) - CENTRE), [2])
            g[0] *= step < 11
            auto.apply(*(listed[-(count if step == 11 else 2) :] for listed in (g, parts)))
        return auto.found_rate

    assert_allclose(found_rate(1), found_rate(2), rtol=1e-5)


def test_a_zero_gradient_moves_nothing():
    assert not descend(3, scale=0)[0].any()


def test_trains_a_model():
    model, x, y = regression(AutoGD())
    assert model.fit(x, y, batch_size=8, epochs=25, callbacks=[Schedule("cosine")], verbose=0).history[
        "loss"
    ][-1] < 0.05 * np.var(y)


def test_has_no_lazy_form():
    with pytest.raises(ValueError, match="lazy=True"):
        AutoGD(lazy=True)
