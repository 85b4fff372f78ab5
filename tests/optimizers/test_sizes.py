"""Backends join small variables and cut large ones. Neither may change a result."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from keras_gd import GD, AutoGD
from keras_gd.backends.base import LARGE
from tests import reference

SHAPES = [(), (3, 2), (LARGE // 2,), (700, 500), (LARGE - 1,), (0, 2), (1, 2 * LARGE), (5,)]


def split(flat):
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in SHAPES])
    return [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), SHAPES, strict=True)]


@pytest.mark.checkered
@pytest.mark.parametrize("rule", ["momentum", "adam", "rmsprop", "auto"])
def test_mixed_sizes_with_decay_and_clipping_equal_one_flat_vector(rule):
    size = sum(np.prod(shape, dtype=int) for shape in SHAPES)
    start, *gradients = np.random.default_rng(0).uniform(0.5, 2, (4, size)).astype("float32")
    if rule == "auto":
        start *= 0
        ours, expected = AutoGD(global_clipnorm=100), reference.AutoGD(start, 1.0)
    else:
        ours = reference.optimizer(rule, weight_decay=0.5, global_clipnorm=100)
        expected = reference.reference(rule, start, weight_decay=0.5)
    variables = [keras.Variable(part.copy()) for part in split(start)]
    for g in gradients:
        ours.apply(list(map(keras.ops.convert_to_tensor, split(g))), variables)
        expected.apply(100 * g / np.linalg.norm(g.astype("float64")))
    assert_allclose(np.concatenate([v.numpy().ravel() for v in variables]), expected.w, rtol=2e-4)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_a_large_gradients_norm_survives_any_scale(scale):
    w = keras.Variable(np.zeros((4, LARGE), "float32"))
    GD(1, clipnorm=scale).apply([np.full(w.shape, -scale, "float32")], [w])
    assert_allclose(w.numpy(), scale / np.sqrt(4 * LARGE), rtol=1e-4)


@pytest.mark.checkered
@pytest.mark.parametrize("batches", [1, 2])
def test_many_variables_of_one_shape(batches):
    start, *gradients = np.random.default_rng(0).normal(size=(5, 60, 2)).astype("float32")
    ours = reference.optimizer("adam", weight_decay=0.5, gradient_accumulation_steps=batches)
    expected, variables = (
        reference.reference("adam", start, weight_decay=0.5),
        list(map(keras.Variable, start.copy())),
    )
    for update in np.reshape(gradients, (-1, batches, 60, 2)):
        for g in update:
            ours.apply(list(g), variables)
        expected.apply(update.mean(0))
    assert_allclose([v.numpy() for v in variables], expected.w, atol=1e-5)
