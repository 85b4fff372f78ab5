"""Gradient descent for Keras 3 and TensorFlow."""

from keras_gd import stop
from keras_gd.optimizers import GD, AdaptiveGD, Momentum
from keras_gd.status import Status

__all__ = ["GD", "AdaptiveGD", "Momentum", "Status", "stop"]
