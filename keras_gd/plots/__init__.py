"""Pictures of gradient descent. They need Matplotlib, which comes with the `plots` extra."""

from keras_gd.plots.curves import convergence
from keras_gd.plots.levels import level_curves
from keras_gd.plots.rates import learning_rates

__all__ = ["convergence", "learning_rates", "level_curves"]
