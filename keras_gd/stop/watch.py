"""A rule for a hand-written loop."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_gd.backends import backend
from keras_gd.backends.base import Rows, entries
from keras_gd.backends.snapshot import total_norm
from keras_gd.status import Status
from keras_gd.stop import verdict
from keras_gd.stop.checker import Checker, join
from keras_gd.stop.rules import Rule, checked, is_budget
from keras_gd.support import arguments
from keras_gd.support.arrays import Variable


class Watch:
    """Follows one hand-written loop, and says when and why it should end.

    Args:
        rule: When to stop. A loss that is not finite always stops the loop.
        variables: The variables that the loop updates, for rules on w or on the gradient.

    Attributes:
        status, message: How the loop ended, as in `fit`; None until then.
        iterations: The updates so far.

    >>> from keras_gd import stop
    >>> watch = Watch(stop.absolute_f(0.01))
    >>> [watch.done(loss) for loss in (4.0, 1.0, 0.999)], str(watch.status)
    ([False, False, True], 'converged')
    """

    def __init__(self, rule: Rule, variables: Sequence[Variable] = ()) -> None:
        self._variables = keras.tree.flatten(variables)
        self._is_nested = any(len(path) > 1 for path, _ in keras.tree.flatten_with_path(variables))
        if checked("rule", rule).needs - {"f"} and not self._variables:
            raise ValueError(arguments.complaint("variables", f"given for the rule {rule}", variables))
        if not all(hasattr(variable, "assign") for variable in self._variables):
            requirement = (
                "Keras's or TensorFlow's variables (for PyTorch's, use `keras.layers.TorchModuleWrapper`)"
            )
            raise TypeError(arguments.complaint("variables", requirement, variables))
        self._checker = Checker(rule, self._variables)
        self._trend = verdict.LossTrend()
        self.iterations = 0
        self.status: Status | None = None
        self.message: str | None = None

    def done(self, loss: Any, gradients: Sequence[Any] | None = None) -> bool:
        """Whether to stop. Call it after each update, with the loss and gradients that the update used."""
        if self.status is not None:
            return True
        if backend.is_tracing():
            raise RuntimeError("`Watch.done` needs values. Call it outside the compiled step.")
        value = keras.ops.convert_to_numpy(loss) if keras.ops.is_tensor(loss) else np.asarray(loss)
        if value.size != 1:
            raise ValueError(arguments.complaint("loss", "one number", loss))
        f, norm = float(value.item()), self._gradient_norm(gradients)
        self.iterations += 1
        self._trend.add(f)
        if self.iterations % verdict.WINDOW == 0:
            self._trend.note_level()
        reasons = self._checker.check(self.iterations, f, norm, self._variables)
        if reasons or not math.isfinite(f):
            ending = Status.EXHAUSTED if is_budget(reasons) else Status.CONVERGED
            self.status, self.message = verdict.judge(ending, join(reasons), self._trend, self._variables)
        if self.status in (Status.CONVERGED, Status.STALLED) and self._checker.has_seen_no_move:
            advice = (
                "If the loop updates copies, as `stateless_apply` does, assign them before each `done`. If "
                "it accumulates gradients, call `done` once for each update. Or try a larger learning rate"
            )
            self.status = Status.STALLED
            self.message = f"{join(reasons)}, but `variables` never changed. {advice}."
        return self.status is not None

    def _gradient_norm(self, gradients: Sequence[Any] | None) -> float:
        if "gradient" not in self._checker.rule.needs:
            return math.nan
        if gradients is None:
            raise ValueError(
                arguments.complaint("gradients", f"given for the rule {self._checker.rule}", None)
            )
        pairs = zip(self._listed(gradients), self._variables, strict=True)
        return total_norm([entries(_checked_gradient(g, variable)) for g, variable in pairs if g is not None])

    def _listed(self, gradients: Any) -> Sequence[Any]:
        listed = gradients if isinstance(gradients, list | tuple) else [gradients]
        if isinstance(gradients, dict) or self._is_nested:
            listed = keras.tree.flatten(gradients)
        if len(listed) != len(self._variables):
            requirement = f"one for each of the {len(self._variables)} variables, in their structure"
            raise ValueError(arguments.complaint("gradients", requirement, gradients))
        return listed


def _checked_gradient(given: Any, variable: Variable) -> Any:
    gradient, shape = backend.gradient_for(given, variable), tuple(variable.shape)
    if not isinstance(gradient, Rows) and math.prod(gradient.shape) != math.prod(shape):
        raise ValueError(
            arguments.complaint("gradients", f"each in its variable's shape, here {shape}", given)
        )
    return gradient
