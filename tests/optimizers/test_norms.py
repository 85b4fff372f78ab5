import math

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
