"""How work runs on Keras's backend. Only the backend in use is imported."""

import keras

from keras_gd.backends.base import Backend


def _load() -> Backend:
    name = keras.backend.backend()
    if name == "tensorflow":
        from keras_gd.backends.tensorflow.backend import TensorFlowBackend

        return TensorFlowBackend()
    if name == "jax":
        from keras_gd.backends.jax.backend import JaxBackend

        return JaxBackend()
    if name == "torch":
        from keras_gd.backends.torch.backend import TorchBackend

        return TorchBackend()
    raise ImportError(f"keras_gd needs Keras's tensorflow, jax or torch backend. Keras is using {name!r}.")


backend = _load()
