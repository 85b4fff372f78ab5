"""Copies of the state that `torch.nn` modules hold."""

import keras
import torch

from keras_gd.backends import backend
from keras_gd.backends.snapshot import Snapshot


def test_a_copy_that_grows_keeps_a_buffers_first_value():
    module = torch.nn.BatchNorm1d(1)
    model = keras.Sequential([keras.layers.TorchModuleWrapper(module)])
    snapshot = Snapshot(backend.buffers(model))
    module.running_mean += 5
    snapshot.extend(backend.buffers(model))
    snapshot.restore()
    assert module.running_mean.tolist() == [0]
