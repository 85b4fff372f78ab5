import keras
import pytest
import torch

from keras_gd import GD, AdaptiveGD
from keras_gd.backends.base import LARGE


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_a_module_that_is_cast_after_it_was_wrapped(dtype):
    module = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(module.weight)
    variables = keras.layers.TorchModuleWrapper(module).trainable_weights
    module.to(dtype)
    AdaptiveGD(0.25).apply([torch.ones(1, 1, dtype=dtype)], variables)
    assert module.weight.item() == pytest.approx(0.75)


def test_autocast_leaves_a_norm_exact():
    w = keras.Variable(torch.zeros(2 * LARGE))
    with torch.autocast("cpu"):
        GD(1, clipnorm=1).apply([torch.full([2 * LARGE], 1.003)], [w])
    assert w.value.double().norm().item() == pytest.approx(1, abs=1e-4)
