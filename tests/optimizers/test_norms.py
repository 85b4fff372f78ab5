import math

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from keras_gd.backends import backend

SHAPES = [(), (0,), (63,), (8, 8), (65,), (100, 100), (400, 400), (3,)]  # Each size has its own way.


@pytest.mark.parametrize("special", [0, 1e-30, 1e30, math.inf, math.nan])
def test_each_norm_is_its_own_arrays_whatever_the_others_hold(special):
    random = np.random.default_rng(0)
    for place in range(len(SHAPES)):
        arrays = [
            random.uniform(1, 2, shape) * (special if i == place else 1) for i, shape in enumerate(SHAPES)
        ]
        found = backend.numbers(backend.eager_norms([backend.tensor(x, "float32") for x in arrays]))
        assert_allclose(found, [np.linalg.norm(np.ravel(x)) for x in arrays], rtol=1e-5)


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="For meta-learning through `stateless_apply`.")
def test_a_stretch_of_zeros_leaves_the_norm_a_gradient():
    import jax

    x = np.float32([0] * 200 + [3, 4])
    assert_allclose(jax.grad(lambda x: backend.norms([x])[0])(x), x / 5, atol=1e-6)


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="Its meshes.")
def test_an_array_that_is_sharded_explicitly():
    import jax

    mesh = jax.make_mesh((jax.device_count(),), ("m",))
    x = jax.device_put(np.full((8, 8), 2, "float32"), jax.NamedSharding(mesh, jax.P(None, "m")))
    assert backend.numbers(backend.norms([x, x])) == [16, 16]
