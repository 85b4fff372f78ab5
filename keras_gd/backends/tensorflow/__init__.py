"""TensorFlow: fused kernels where they fit, and shared traced functions elsewhere."""
