"""Every use of Keras's private names, so that a Keras release can break this file at most."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_gd.arrays import Array, Variable
from keras_gd.events import variable_name


class OpenOptimizer(keras.optimizers.Optimizer):
    """Keras's base optimizer, with public names for the parts that we build on."""

    def __init__(self, learning_rate: Any, rate_dtype: str, **options: Any) -> None:
        super().__init__(learning_rate if callable(learning_rate) else lambda: learning_rate, **options)
        if not callable(learning_rate):
            # Keras would hold the rate in `floatx`, which costs a float64 variable half its digits.
            self._learning_rate = self.add_variable(
                (),
                lambda shape, dtype: keras.ops.convert_to_tensor(learning_rate, dtype),
                dtype=rate_dtype,
                aggregation="only_first_replica",
                name="learning_rate",
            )

    def _get_current_learning_rate(self) -> Array:
        if isinstance(self._learning_rate, keras.optimizers.schedules.LearningRateSchedule):
            return self._learning_rate(self.iterations)  # Keras would count batches under accumulation.
        return super()._get_current_learning_rate()

    @property
    def calls(self) -> Variable:
        """The count of `apply` calls. Under accumulation, several make one update."""
        return self._iterations

    @property
    def built_for(self) -> Sequence[Variable]:
        return self._trainable_variables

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
