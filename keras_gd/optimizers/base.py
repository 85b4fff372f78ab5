"""What all our optimizers share: Keras's interface around a pure rule."""

import dataclasses
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import keras
import numpy as np

from keras_gd.backends import backend
from keras_gd.backends.base import Cell
from keras_gd.optimizers import checks
from keras_gd.optimizers.loading import PatientOptimizer
from keras_gd.optimizers.rule import UpdateRule
from keras_gd.optimizers.target import Target
from keras_gd.optimizers.update import Options, Update, overwrite_with_averages
from keras_gd.schedules import NamedSchedule
from keras_gd.support import arguments
from keras_gd.support import keras_internals as internals
from keras_gd.support.arrays import Array, Variable, real_dtype, working_dtype

type Rate = float | keras.optimizers.schedules.LearningRateSchedule | Callable[[], Any]


@dataclasses.dataclass
class _Workings:
    """Kept in one plain object, because Keras and TensorFlow wrap and walk an optimizer's containers."""

    targets: list[Target | None] = dataclasses.field(default_factory=list)
    by_id: dict[int, Target | None] = dataclasses.field(default_factory=dict)
    shared: list[Cell] = dataclasses.field(default_factory=list)
    update: Update | None = None


class RuleOptimizer(PatientOptimizer):
    """A Keras optimizer that runs an `UpdateRule`. A subclass gives `rule`, and keeps each of its own
    arguments in an attribute of the same name. `own_checks` guards those, in the constructor and later.

    Args:
        learning_rate: A number, a Keras schedule, or a function without arguments.
        lazy: For a sparse gradient, leave the weights and state of unused rows as they are.
        **options: Those of `keras.optimizers.Optimizer`.
    """

    own_checks: ClassVar[dict[str, checks.Check]] = {}

    def __init__(self, learning_rate: Rate, lazy: bool = False, **options: Any) -> None:
        # Keras would number the name, and TensorFlow keeps 35 KB for ever for each variable's name.
        name = re.sub("(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()
        undecayed = options.pop("undecayed", None)  # From `get_config`.
        options = {"name": name} | checks.options(options, self.own_checks)
        super().__init__(checks.first_rate(learning_rate), backend.widest, **options)
        self.lazy = arguments.flag("lazy", lazy)
        self._workings = _Workings()
        if undecayed:
            self.exclude_from_weight_decay(var_names=[undecayed])

    def __setattr__(self, name: str, value: Any) -> None:
        if type(self).__module__.startswith("keras_gd."):  # A user's subclass may have any attribute.
            checks.own_name(name, self.own_checks)
        super().__setattr__(name, checks.setting(name, value, self.own_checks))

    @property
    def rule(self) -> UpdateRule:
        raise NotImplementedError

    @internals.OpenOptimizer.learning_rate.setter
    def learning_rate(self, value: Rate) -> None:
        is_symbol = keras.ops.is_tensor(value) and backend.is_tracing()
        value = value if is_symbol or callable(value) else np.asarray(checks.rate(value), backend.widest)
        internals.OpenOptimizer.learning_rate.fset(self, value)
        if not (is_symbol or callable(value)):
            self.outlast_loading(internals.rate_variable(self))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | dataclasses.asdict(self.rule) | {"lazy": self.lazy}  # type: ignore[call-overload]

    @backend.as_written
    def build(self, variables: Iterable[Variable]) -> None:
        if self.built:
            return
        variables = checks.variables(variables)
        internals.name_apart(self)
        super().build(variables)
        internals.extend_overflow_check(self, backend.on_all_replicas)
        workings = self._workings
        workings.shared = [self._add((), backend.widest, name) for name in self.rule.shared]
        workings.targets = [self._new_target(index, variable) for index, variable in enumerate(variables)]
        workings.by_id = dict(zip(map(id, variables), workings.targets, strict=True))
        with backend.eagerly():
            self.finish_loading()

    def add_variable_from_reference(
        self, reference_variable: Variable, name: str | None = None, initializer: Any = "zeros"
    ) -> Variable:
        """As in Keras, but in float32 for a half-precision variable."""
        dtype = working_dtype(backend.dtype_of(reference_variable))
        return self.add_beside(reference_variable, name or "var", dtype, initializer)

    def _add(self, shape: tuple[int, ...], dtype: str, name: str) -> Cell:
        return backend.cell(self.add_variable(shape, dtype=dtype, name=name))

    def _new_target(self, index: int, variable: Variable) -> Target | None:
        if getattr(variable, "overwrite_with_gradient", False):
            return None
        shape, dtype = tuple(variable.shape), backend.dtype_of(variable)
        working = working_dtype(dtype)

        def slot(name: str) -> Cell:
            slot_dtype = real_dtype(working) if name in self.rule.real_slots else working
            return backend.cell(self.add_beside(variable, name, slot_dtype, "zeros"))

        average, total = (None if kept is None else backend.cell(kept) for kept in self.kept_by_keras(index))
        marks_rows = self.lazy and total is not None and shape
        return Target(
            shape,
            dtype,
            decays=self.decays(variable),
            weight=backend.cell(variable),
            slots=tuple(map(slot, self.rule.slots)),
            remainder=slot("remainder") if working != dtype else None,
            average=average,
            total=total,
            used=self._add((shape[0], *[1] * (len(shape) - 1)), "float32", f"used_{index}")
            if marks_rows
            else None,
        )

    @property
    def options(self) -> Options:
        return Options(*operator.attrgetter(*Options._fields)(self))

    @property
    def shared(self) -> list[Cell]:
        """The rule's shared scalars."""
        return self._workings.shared

    def target(self, variable: Variable) -> Target:
        """What is kept for a variable that this optimizer was built for."""
        target = self._workings.by_id.get(id(variable))
        return target or self._workings.targets[self.index_of(variable)]  # type: ignore[return-value]

    @backend.as_written
    def apply(self, grads: Sequence[Any], trainable_variables: Iterable[Variable] | None = None) -> None:
        """Updates the variables by their gradients. On an error, nothing has changed."""
        grads, variables = checks.pairs(grads, trainable_variables, internals.built_for(self))
        if not grads:
            return
        self.build(variables)
        update, rate = self._update(), self._checked_rate()
        grads, variables = checks.present(grads, variables)
        targets = tuple(map(self.target, variables))
        are_ready = checks.fit(grads, variables, targets)
        if None in targets:
            grads, variables = self.overwrite_with_gradients(grads, variables)
            targets = tuple(filter(None, targets))
        grads = backend.sum_over_replicas(grads)
        if not are_ready:
            grads = [
                backend.gradient(g, t.shape, t.working_dtype) for g, t in zip(grads, targets, strict=True)
            ]
        with backend.after_checks([*grads, rate]):
            backend.atomically(update.runner(targets), grads, rate)

    def _update(self) -> Update:
        """For the settings of now: a user may change any of them between two calls."""
        workings, rule, options = self._workings, self.rule, self.options
        variables, frozen = internals.built_for(self), []
        pairs = zip(workings.targets, variables, strict=True)
        constraints = {target: v.constraint for target, v in pairs if v.constraint is not None and target}
        if options.ema_overwrite_frequency or options.gradient_accumulation_steps:  # These move absent ones.
            frozen = [t for t, v in zip(workings.targets, variables, strict=True) if t and not v.trainable]
        last, settings = workings.update, (rule, options, constraints, frozen)
        if last and (last.rule, last.options, last.constraints, last.frozen) == settings:
            return last
        targets, calls = list(filter(None, workings.targets)), backend.cell(internals.calls(self))
        checks.one_clip(options)
        checks.has_state(targets, rule, options)
        update = Update(rule, options, targets, constraints, frozen, calls, workings.shared)
        if not backend.is_tracing():  # `torch.compile` would see the change, and compile again.
            workings.update = update
        return update

    def rate_by(self, schedule: keras.optimizers.schedules.LearningRateSchedule) -> Array:
        """A dozen eager operations would take several times as long as a small update."""
        if type(schedule) is not NamedSchedule or backend.is_tracing():
            return super().rate_by(schedule)
        updates = np.float32(keras.ops.convert_to_numpy(self.iterations))
        return backend.tensor(schedule.rate(np, updates), "float32")

    def _checked_rate(self) -> Array:
        rate = self.learning_rate
        if isinstance(rate, keras.Variable):
            return backend.read(backend.cell(rate))
        rate = backend.tensor(rate, backend.widest)
        if not backend.is_tracing():
            arguments.non_negative("learning_rate", float(rate))
            return rate
        valid = (rate >= 0) & backend.xp.isfinite(rate)
        rate = backend.require(valid, "`learning_rate` must be a finite number, 0 or more. Received:", rate)
        return backend.xp.where(valid, rate, 0.0)  # Where a trace cannot fail, a bad rate moves nothing.

    @backend.as_written
    def finalize_variable_values(self, var_list: Sequence[Variable]) -> None:
        if self.use_ema and self.built:
            listed = {id(backend.cell(variable)) for variable in var_list}  # A frozen layer's are not.
            targets = [target for target in self._update().targets if id(target.weight) in listed]
            # Before the first update the averages are zeros, which must not reach the weights.
            overwrite_with_averages(targets, backend.tensor(self.iterations, "int32") > 0)
