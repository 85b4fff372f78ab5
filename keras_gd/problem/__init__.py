"""A user's f, x and gradient, as functions of one flat real vector."""

from keras_gd.problem.function import Function
from keras_gd.problem.layout import Layout
from keras_gd.problem.problem import Problem

__all__ = ["Function", "Layout", "Problem"]
