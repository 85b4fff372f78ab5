"""The order in which data passes a model's variables. A subclass may declare its layers in any other."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import keras

from keras_gd.callbacks.probe.step import patched
from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Variable


def symbols_for(inputs: Any) -> Any:
    """What stands for a batch's inputs, and holds no data. None if nothing can."""
    with contextlib.suppress(Exception):
        return keras.tree.map_structure(lambda x: keras.KerasTensor(tuple(x.shape), x.dtype), inputs)
    return None


def variables_in_order(model: keras.Model, symbols: Any) -> list[Variable]:
    """The trainable ones, each at its last use. In the declared order if the model cannot be traced."""
    called = [model]

    def noted(layer: keras.Layer, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        called.append(layer)
        return call(*arguments, **options)

    taps = [
        (layer, "call", functools.partial(noted, layer, layer.call)) for layer in internals.layers_of(model)
    ]
    try:
        with patched(taps):
            internals.trace_call(model, symbols)
    except Exception:
        return model.trainable_variables
    backwards = {id(v): v for layer in reversed(called) for v in reversed(layer.trainable_variables)}
    return list(backwards.values())[::-1]
