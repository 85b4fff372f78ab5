"""The logged value that a rule watches."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import keras
import numpy as np

from keras_gd.callbacks.probe.listener import Listener
from keras_gd.callbacks.probe.session import Session
from keras_gd.support import arguments
from keras_gd.support import keras_internals as internals

# For each direction: what a word of a name may end in, and short words that must stand alone.
_WORDS = {
    "down": ("loss|error|entropy|divergence|perplexity|distance|hinge", "err|r?m[as]p?l?e|nll|brier|crps"),
    "up": (
        "accuracy|precision|recall|similarity|reward|jaccard|silhouette",
        "acc|auc|f1|f2|fbeta|r2|iou|dice|psnr|ssim|bleu|mcc|kappa|rouge",
    ),
}
# Keras's callbacks that are known to add nothing to the logs.
_SILENT = (
    "History",
    "ProgbarLogger",
    "ModelCheckpoint",
    "EarlyStopping",
    "TensorBoard",
    "CSVLogger",
    "TerminateOnNaN",
    "BackupAndRestore",
)


class Monitor:
    """Finds a name among a `fit`'s logs, in any letter case, and reads it so that lower is better."""

    def __init__(self, name: str, session: Session, in_epochs: bool) -> None:
        self.name, self._session = name, session
        self.sign = 1
        self._was_logged = False  # At the end of an epoch.
        self._totals = 0.0, 0.0  # Of a running mean, when it was last read in this epoch.
        self._carried = 0.0, 0.0  # What it gathered between that and the end of earlier epochs.
        self._reset_after = 0  # This many steps.
        if self.is_validation and not in_epochs:
            raise ValueError(
                f'`monitor={name!r}` is only computed once an epoch. Use it with `every="epoch"`.'
            )
        if (known := self._foreseen_names(in_epochs)) is not None:
            self._find(known)

    @property
    def is_validation(self) -> bool:
        return self.name.lower().startswith("val_")

    @property
    def is_from_keras(self) -> bool:
        """Whether a step computes it, in training or in validation. If not, a callback adds it."""
        return self.name.removeprefix("val_") in self._session.driver.logs

    def orient(self, mode: str) -> None:
        """Sets `sign`. Only needed where better and worse matter, and not just change."""
        name = self.name.removeprefix("val_")
        metric = internals.metric_named(self._session.model, name)
        direction = {"min": "down", "max": "up"}.get(mode) or internals.direction(metric)
        direction = direction or direction_of(metric.name if metric else name)  # Not by its output's name.
        if direction is None:
            raise ValueError(
                f'Is a lower or a higher {self.name!r} better? Pass `mode="min"` or `mode="max"`.'
            )
        self.sign = 1 if direction == "down" else -1

    def of_epoch(self, logs: Mapping[str, Any]) -> float | None:
        """None if this epoch was not validated, or a callback that adds the value has left it out."""
        fit_call = self._session.fit_call
        awaits_validation = self.is_validation and fit_call and fit_call.validates
        if awaits_validation and not any(key.startswith("val_") for key in logs):
            return None
        if self._was_logged and self.name not in logs:
            return None
        self._was_logged = True
        return self._number(logs)

    def since_last_read(self) -> float:
        """The mean over the batches since then, or the running value of a metric that is no mean."""
        running = self._number(self._session.driver.logs)
        total, count = self._gathered()
        self._carried = 0.0, 0.0
        return total / count if count else running

    def before_reset(self) -> None:
        """Keras resets its metrics for each evaluation and each epoch."""
        if self._reset_after < self._session.steps:
            self.start_from(self._gathered())

    def start_from(self, carried: tuple[float, float] = (0.0, 0.0)) -> None:
        """The metric will be reset before the next step."""
        self._carried, self._totals, self._reset_after = carried, (0.0, 0.0), self._session.steps

    def _gathered(self) -> tuple[float, float]:
        driver = self._session.driver
        driver.attach()
        metric = internals.metric_named(self._session.model, self.name)
        if not isinstance(metric, keras.metrics.Mean):
            return 0.0, 0.0
        before, self._totals = self._totals, (driver.total(metric.total), driver.total(metric.count))
        return self._carried[0] + self._totals[0] - before[0], self._carried[1] + self._totals[1] - before[1]

    def _number(self, logs: Mapping[str, Any]) -> float:
        value = logs[self._find(logs)]
        array = keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else np.asarray(value)
        if array.size != 1:
            raise ValueError(
                f'`monitor` must name one number. For a score of each class, pass `average="macro"` to the '
                f"metric. Received: {self.name!r}, of shape {array.shape}"
            )
        return float(array.item())

    def _find(self, names: Collection[str]) -> str:
        matches = [name for name in names if name.lower() == self.name.lower()]
        if not matches and self.name in ("loss", "val_loss") and "loss" not in names:
            raise ValueError(
                f"`train_step` logs no `loss`. Log one, or pass one of {sorted(names)} as `monitor`."
            )
        if not matches:
            requirement = (
                f"one of the logged values, {sorted(names)}, or be added by an earlier callback, from the "
                "first epoch on"
            )
            raise ValueError(arguments.complaint("monitor", requirement, self.name))
        self.name = self.name if self.name in matches else matches[0]
        return self.name

    def _foreseen_names(self, in_epochs: bool) -> list[str] | None:
        """The names that will be logged, unless users' code may add some."""
        session, fit_call = self._session, self._session.fit_call
        if self.name == "loss" or fit_call is None or not session.has_stock_step:
            return None
        if self.name == "val_loss" and fit_call.validates:
            return None
        silent = (Listener, *(getattr(keras.callbacks, name) for name in _SILENT))
        is_stock = all(
            getattr(type(session.model), name) is getattr(keras.Model, name)
            for name in ("test_step", "compute_metrics")
        )
        if not is_stock or (
            in_epochs and not all(isinstance(callback, silent) for callback in fit_call.callbacks)
        ):
            return None
        session.build()
        session.driver.attach()
        names = list(session.model.get_metrics_result())
        return names + [f"val_{name}" for name in names if fit_call.validates]


def direction_of(name: str) -> str | None:
    """None if the name's words tell none, or both. Most scores are better high, but not Brier's."""
    words = re.sub("(?<=[a-z])(?=[A-Z][a-z])", "_", name).lower()
    if words == "score":
        return "up"
    if re.search(r"(loss|distance)(_\d+|_fn)?$|^loss(_|.$)", words):
        return "down"
    told = [
        direction
        for direction, (endings, short) in _WORDS.items()
        if re.search(f"({endings}|(?<![a-z])({short}))(e?s|score)?(?![a-z])", words)
    ]
    return told[0] if len(told) == 1 else None
