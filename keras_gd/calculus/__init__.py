"""Derivatives of a function or of a model's loss, as NumPy values. They are computed by TensorFlow."""

from keras_gd.calculus.check import GradientCheck, check_gradient
from keras_gd.calculus.curvature import sharpness
from keras_gd.calculus.matrices import hessian, jacobian
from keras_gd.calculus.slopes import directional_derivative, gradient
from keras_gd.calculus.symbolic import from_sympy

__all__ = [
    "GradientCheck",
    "check_gradient",
    "directional_derivative",
    "from_sympy",
    "gradient",
    "hessian",
    "jacobian",
    "sharpness",
]
