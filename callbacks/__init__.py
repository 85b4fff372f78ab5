"""Callbacks for `fit`. They work with Keras's own optimizers too."""

from keras_gd.callbacks.gradient_norms import GradientNorms
from keras_gd.callbacks.reduce_when import ReduceWhen
from keras_gd.callbacks.rollback import Rollback
from keras_gd.callbacks.schedule import Schedule
from keras_gd.callbacks.stop_when import StopWhen

__all__ = ["GradientNorms", "ReduceWhen", "Rollback", "Schedule", "StopWhen"]
