"""`minimize`: a function or variables, minimized without tuning, with an honest result."""

from keras_gd.solver.many import Results, minimize_many, random_starts
from keras_gd.solver.methods.descent import LBFGS, LineSearchGD
from keras_gd.solver.methods.subgradient import Subgradient
from keras_gd.solver.result import Iterate, Result, Trace
from keras_gd.solver.single import minimize

__all__ = [
    "LBFGS",
    "Iterate",
    "LineSearchGD",
    "Result",
    "Results",
    "Subgradient",
    "Trace",
    "minimize",
    "minimize_many",
    "random_starts",
]
