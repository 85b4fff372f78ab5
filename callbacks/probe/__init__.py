"""Wraps the training step from outside, and hands the callbacks a row of numbers for each batch.

`step` runs inside Keras's trace, a `driver` runs it on one backend, `plan` decides on the host what to
measure when, `count` tells updates from steps, and `session` ties them to the callbacks.
"""
