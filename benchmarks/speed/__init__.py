"""One suite a file, run by `python -m benchmarks`."""
