"""Every use of Keras's private names, so that a Keras release can break this file at most."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras.src.backend import compute_output_spec
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.backend.common.stateless_scope import in_stateless_scope
from keras.src.metrics.reduction_metrics import reduce_to_samplewise_values
from keras.src.trainers.data_adapters import data_adapter_utils
from keras.src.utils.python_utils import is_default

from keras_gd.support.arrays import Array, Variable
from keras_gd.support.names import variable_name


class OpenOptimizer(keras.optimizers.Optimizer):
    """Keras's base optimizer, with public names for the parts that we build on."""

    def __init__(self, learning_rate: Any, rate_dtype: str, **options: Any) -> None:
        super().__init__(learning_rate if callable(learning_rate) else lambda: learning_rate, **options)
        if not callable(learning_rate):
            # Keras would hold the rate in `floatx`, which costs a float64 variable half its digits.
            with keras.name_scope(self.name, caller=self):
                rate = keras.Variable(
                    np.asarray(learning_rate, rate_dtype),
                    dtype=rate_dtype,
                    trainable=False,
                    aggregation="only_first_replica",
                    name="learning_rate",
                )
            self._track_variable(rate)
            self._learning_rate = rate

    def _get_current_learning_rate(self) -> Array:
        if isinstance(self._learning_rate, keras.optimizers.schedules.LearningRateSchedule):
            return self.rate_by(self._learning_rate)
        return super()._get_current_learning_rate()

    def rate_by(self, schedule: keras.optimizers.schedules.LearningRateSchedule) -> Array:
        return schedule(self.iterations)  # Keras would count batches under accumulation.

    def get_config(self) -> dict[str, Any]:
        """With the names that are excluded from weight decay, which Keras forgets."""
        pattern = getattr(self, "_exclude_from_weight_decay_pattern", None)
        return super().get_config() | ({"undecayed": pattern.pattern} if pattern else {})

    def index_of(self, variable: Variable) -> int:
        self._check_variables_are_known([variable])
        return self._get_variable_index(variable)

    def decays(self, variable: Variable) -> bool:
        return self._use_weight_decay(variable)

    def kept_by_keras(self, index: int) -> tuple[Variable | None, Variable | None]:
        """A variable's moving average and its accumulated gradient."""
        average = self._model_variables_moving_average[index] if self.use_ema else None
        return average, self._accumulated_gradients[index] if self.gradient_accumulation_steps else None

    def add_beside(self, variable: Variable, name: str, dtype: str, initializer: Any) -> Variable:
        """A new variable with the shape of `variable`, sharded as it is."""
        name = f"{variable_name(variable).replace('/', '_')}_{name}"
        layout = getattr(variable, "_layout", None)
        return self.add_variable(tuple(variable.shape), initializer, dtype=dtype, layout=layout, name=name)

    def overwrite_with_gradients(
        self, gradients: list[Any], variables: list[Variable]
    ) -> tuple[list[Any], list[Variable]]:
        """Serves float8's variables, which take their gradient as their value, and returns the others."""
        return self._overwrite_variables_directly_with_gradients(gradients, variables)


def values(variables: Iterable[keras.Variable]) -> list[Array]:
    """Their tensors. On PyTorch, `variable.value` costs as much as a small variable's update."""
    return [v.value for v in variables] if in_stateless_scope() else [v._value for v in variables]


def saved_name(store: Any) -> str:
    """The name of the object whose variables a file holds, or "". It is an attribute of their HDF5 group."""
    return getattr(getattr(store, "_h5_entry_group", None), "attrs", {}).get("name", "")


def inner(optimizer: keras.Optimizer) -> keras.Optimizer:
    """The optimizer that owns the rate and the count, also under loss scaling."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def is_several(optimizer: keras.Optimizer) -> bool:
    return isinstance(inner(optimizer), keras.optimizers.MultiOptimizer)


def movers(optimizer: keras.Optimizer) -> list[keras.Optimizer]:
    """Those that move the weights, each at its own rate. A `MultiOptimizer` may know them only once built."""
    return list(inner(optimizer).optimizers) if is_several(optimizer) else [inner(optimizer)]


def calls(optimizer: keras.Optimizer) -> Variable:
    """The count of `apply` calls that were not skipped. Under accumulation, several make one update."""
    return inner(optimizer)._iterations


def built_for(optimizer: keras.Optimizer) -> list[Variable]:
    return list(optimizer._trainable_variables)


def accumulated_gradient(optimizer: keras.Optimizer, variable: Variable) -> Variable:
    owner = inner(optimizer)
    return owner._accumulated_gradients[owner._get_variable_index(variable)]


def accumulators(optimizer: keras.Optimizer) -> list[Variable]:
    return list(getattr(inner(optimizer), "_accumulated_gradients", ()))


def averaged(optimizer: keras.Optimizer) -> list[tuple[Variable, Variable]]:
    """Each weight that has a moving average, with it."""
    owners = [owner for owner in movers(optimizer) if getattr(owner, "_model_variables_moving_average", ())]
    return [
        (weight, average)
        for owner in owners
        for weight, average in zip(built_for(owner), owner._model_variables_moving_average, strict=True)
        if average is not None
    ]


def holds_averages(optimizer: keras.Optimizer) -> bool:
    """Whether the weights are their moving averages, as the end of `fit` leaves them under `use_ema`."""
    pairs = averaged(optimizer)
    return bool(pairs) and all(
        np.array_equal(weight.numpy(), average.numpy().astype(weight.dtype))
        for weight, average in pairs
        if weight.trainable
    )


def has_swapped(callback: keras.callbacks.SwapEMAWeights) -> bool:
    return callback._ema_weights_in_model


def given_rate(optimizer: keras.Optimizer) -> Any:
    """The rate's variable, schedule or function. Keras's public name gives only the current value."""
    return inner(optimizer)._learning_rate


def rate_variable(optimizer: keras.Optimizer) -> Variable | None:
    rate = given_rate(optimizer)
    return rate if isinstance(rate, keras.Variable) else None


def fresh_copy(
    optimizer: keras.Optimizer, stand_ins: Iterable[tuple[Variable, Variable]], **changes: Any
) -> Any:
    """An unbuilt optimizer with the same settings, but for `changes`. For each (variable, stand-in), the
    stand-in is excluded from weight decay as the variable is, which the config does not record."""
    if is_several(optimizer):
        raise ValueError("`optimizer` must have one learning rate here. Received a `MultiOptimizer`.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About saving a rate that is a lambda.
        copy = type(optimizer).from_config(optimizer.get_config() | changes)
    keys = getattr(optimizer, "_exclude_from_weight_decay", ())
    pattern = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
    excluded = [stand_in for variable, stand_in in stand_ins if optimizer._var_key(variable) in keys]
    copy.exclude_from_weight_decay(excluded, pattern and [pattern.pattern])
    return copy


EAGER_SETTING = "_run_eagerly"
ENTRY_METHOD = "_check_super_called"  # Each call of a layer begins with it. It only checks the constructor.
READ_METHOD = "_maybe_autocast"  # Each read of a variable passes its value through it.
RATE_METHOD = "_get_current_learning_rate"  # Every optimizer reads its rate through this method.


def layers_of(model: keras.Model) -> list[keras.Layer]:
    """The model and its layers at any depth."""
    return model._flatten_layers()


def variables_beside_sublayers(layer: keras.Layer) -> list[Variable]:
    """Its own trainable ones, if it also has layers within it."""
    return list(layer._trainable_variables) if layer._layers else []


def recurrent_states(model: keras.Model) -> list[Variable]:
    """Those of stateful layers, which are not among the model's variables."""
    stateful = [layer for layer in layers_of(model) if isinstance(layer, keras.layers.RNN) and layer.stateful]
    return [state for layer in stateful for state in keras.tree.flatten(layer.states or [])]


def mask_of(output: Array) -> Array | None:
    """The places that the loss counts, for padded sequences."""
    return get_keras_mask(output)


def with_mask(output: Array, mask: Array | None) -> Array:
    if mask is not None:
        set_keras_mask(output, mask)
    return output


def plain_means(model: keras.Model) -> list[keras.Metric]:
    """The metrics that a step may hand its batch's loss to."""
    metrics = {id(metric): metric for metric in [model._loss_tracker, *model.metrics, *model._metrics]}
    means = [m for m in metrics.values() if isinstance(m, keras.metrics.Mean)]
    return [m for m in means if m.name == "loss" or type(m).update_state is keras.metrics.Mean.update_state]


def weighted(values: Array, weights: Array) -> tuple[Array, Array]:
    """The two arrays whose sums a `Mean` adds up."""
    return reduce_to_samplewise_values(values, weights, keras.ops.mean, "float32")


def metric_named(model: keras.Model, name: str) -> keras.Metric | None:
    """By its name in the logs, where Keras puts the output's name first, and "weighted" on a repeat."""
    compiled = getattr(model, "_compile_metrics", None)
    for kind, groups in ("", "_flat_metrics"), ("weighted_", "_flat_weighted_metrics"):
        for group in filter(None, getattr(compiled, groups, ())):
            output = f"{group.output_name}_" if group.output_name else ""
            for metric in group.metrics:
                if name in (output + metric.name, output + kind + metric.name):
                    return metric
    metrics = [own for metric in model.metrics for own in getattr(metric, "metrics", None) or [metric]]
    return next((metric for metric in metrics if metric.name == name), None)


def direction(metric: keras.Metric | None) -> str | None:
    """Whether "up" or "down" is better, if the metric knows."""
    return getattr(metric, "_direction", None)


def build_from_batch(model: keras.Model, batch: Any) -> None:
    """Creates the variables of the model, its metrics and its optimizer. On TensorFlow, `fit` leaves
    that to the first step."""
    x = keras.utils.unpack_x_y_sample_weight(batch)[0]
    if model._call_has_training_arg and not _is_built(model):
        with contextlib.suppress(Exception):  # Keras would miss the layers that only training uses.
            symbols = keras.tree.map_structure(lambda part: keras.KerasTensor(part.shape, part.dtype), x)
            compute_output_spec(model, symbols, training=True)
    try:
        model._symbolic_build(data_batch=batch)
    except RuntimeError:  # Keras's symbols cannot stand for all inputs, such as ragged ones.
        if not _is_built(model):
            model(x)
        model.optimizer.build(model.trainable_variables)


def _is_built(model: keras.Model) -> bool:
    return all(layer.built for layer in layers_of(model))


def keep_variables_on_jax(model: keras.Model) -> None:
    """Stops a failing `fit` from overwriting the variables with the state of an earlier step."""
    model._jax_state_synced = True


def is_stack(item: Any) -> bool:
    """Whether an item of JAX's data holds an execution's batches in one array."""
    return not isinstance(item, data_adapter_utils.PartialBatchList)


class FitCall(NamedTuple):
    validates: bool
    callbacks: list[keras.callbacks.Callback]
    batches: int | None  # In the data, if it tells.


def running_fit() -> FitCall | None:
    """What `fit` does not tell its callbacks; None under a loop other than Keras's."""
    local = _locals_of("fit")
    if local is None:
        return None
    batches = local["epoch_iterator"].data_adapter.num_batches
    return FitCall(local["validation_data"] is not None, local["callbacks"].callbacks, batches)


def skip_idle_batch_ends() -> None:
    """The running `fit` hands each step's logs to a thread, also if no callback takes them. On a small model
    that costs as much as all that our callbacks do."""
    callbacks: Any = (_locals_of("fit") or {}).get("callbacks")
    if type(callbacks) is keras.callbacks.CallbackList:
        hooks = (hook for one in callbacks.callbacks for hook in (one.on_batch_end, one.on_train_batch_end))
        if all(map(is_default, hooks)):
            callbacks.on_train_batch_end = lambda batch, logs=None: None


def extend_overflow_check(optimizer: keras.Optimizer, on_all_replicas: Callable[[Array], Array]) -> None:
    """Keras's loss scaling looks for an overflow on replica 0 only. If it is building `optimizer`, this
    makes it look on all."""
    scaler = _building_wrapper("loss_scale")
    if scaler is not None and scaler.inner_optimizer is optimizer:
        check = scaler.check_finite
        vars(scaler)["check_finite"] = lambda gradients: on_all_replicas(check(gradients))


def name_apart(optimizer: keras.Optimizer) -> None:
    """If a `MultiOptimizer` is building it beside one of the same name, numbers it by its place there. A
    state tree, as for `OrbaxCheckpoint`, needs distinct paths."""
    owner = _building_wrapper("multi")
    if owner is not None and optimizer in owner.optimizers:
        place, name = owner.optimizers.index(optimizer), optimizer.name
        if any(other.name == name for other in owner.optimizers[:place]):
            optimizer.name = f"{name}_{place}"
            for variable in optimizer.variables:
                variable._path = f"{optimizer.name}/{variable.name}"


def _building_wrapper(kind: str) -> Any:
    """The optimizer from this module of Keras's whose `build` is running, or None."""
    return (_locals_of("build", module=f"keras.src.optimizers.{kind}") or {}).get("self")


def _locals_of(function: str, module: str = "keras.") -> Any:
    """Of the nearest such function of Keras's that is running, or None."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == function and frame.f_globals.get("__name__", "").startswith(module):
            return frame.f_locals
    return None
