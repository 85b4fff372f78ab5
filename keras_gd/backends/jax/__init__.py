"""JAX: changes to variables become pure functions of their values."""
