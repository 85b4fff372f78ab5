import gc
import os
import signal

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
os.environ.setdefault("MPLBACKEND", "agg")
# Idle threads spin on the other worker's core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")

import hypothesis
import keras
import pytest

pytest_plugins = ["tests.selection"]

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("quick")

gc.set_threshold(50_000)  # Tracing makes many objects, and a full collection walks all of the backend's.
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores Ctrl-C.

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
# These folders need one backend. All other tests run on every backend.
collect_ignore = [] if ON_TENSORFLOW else ["tensorflow_only", "solver", "calculus", "plots"]
collect_ignore += [] if keras.backend.backend() == "torch" else ["torch_only"]

if ON_TENSORFLOW:
    import tensorflow as tf

    from tests import fast_batches

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    fast_batches.install()


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)
