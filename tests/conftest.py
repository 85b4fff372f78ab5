import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import hypothesis
import keras
import pytest

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("quick")

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
# These folders need TensorFlow as Keras's backend. All other tests run on every backend.
collect_ignore = [] if ON_TENSORFLOW else ["tensorflow_only", "solver", "calculus", "plots"]


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)
