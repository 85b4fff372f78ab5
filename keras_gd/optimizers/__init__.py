"""Keras optimizers. Each file holds one pure rule and the class that users see."""

from keras_gd.optimizers.adaptive_gd import AdaptiveGD
from keras_gd.optimizers.auto_gd import AutoGD
from keras_gd.optimizers.gd import GD
from keras_gd.optimizers.momentum import Momentum

__all__ = ["GD", "AdaptiveGD", "AutoGD", "Momentum"]
