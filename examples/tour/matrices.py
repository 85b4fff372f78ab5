"""The Hessian is symmetric, and the Jacobian has a row for each output."""

import numpy as np
import tensorflow as tf

from keras_gd import calculus

hessian = calculus.hessian(lambda w: w[0] ** 2 * w[1] + tf.sin(w[1] * w[2]), [1, 2, 3])
print(f"Hessian:\n{hessian.round(4)}")
print(f"largest difference from its transpose: {np.abs(hessian - hessian.T).max():.1g}")

jacobian = calculus.jacobian(lambda w: [w[0] * w[1], w[0], 5 * w[1]], [3, 2])
print(f"Jacobian of 3 outputs by 2 inputs:\n{jacobian}")
