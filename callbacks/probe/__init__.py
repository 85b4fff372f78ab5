"""Wraps the training step from outside, and hands the callbacks a row of numbers for each batch.

`step` runs inside Keras's trace, a `driver` runs it on one backend, `session` decides on the host what to
measure when, and `count` tells updates from steps.
"""
