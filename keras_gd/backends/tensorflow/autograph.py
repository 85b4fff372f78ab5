"""AutoGraph without a `tf.function` of its own."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def converted(f: Callable[..., Any]) -> Callable[..., Any]:
    """f with Python's `if`, `for` and `while` on tensors rewritten, and none of its caller's code."""
    context = tf.__internal__.autograph.control_status_ctx()
    return tf.__internal__.autograph.tf_convert(f, type(context)(type(context.status).ENABLED))
