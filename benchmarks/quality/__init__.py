"""How good the answers are. Each file runs as `python -m benchmarks.quality.<name>`."""
