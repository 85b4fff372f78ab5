"""PyTorch: in-place updates, a list of variables at a time."""
