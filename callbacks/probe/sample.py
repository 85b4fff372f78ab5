"""A few batches of a `fit`, as a test of the model's current weights."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_gd.backends import backend
from keras_gd.backends.snapshot import Snapshot
from keras_gd.callbacks.probe.session import Session
from keras_gd.support import keras_internals as internals


def first_loss(session: Session) -> float | None:
    """The training loss of the first batch, as it is now."""
    return _tried(session, _mean_loss, session.sample[:1])


def loss_at(session: Session, state: Snapshot, batches: list[Any]) -> float | None:
    """The mean training loss of other batches, at an earlier state."""

    def loss(model: keras.Model, batches: list[Any]) -> float:
        state.restore(only=session.weights())
        return _mean_loss(model, batches)

    return _tried(session, loss, batches)


def draws(session: Session, batches: list[Any], count: int) -> list[float] | None:
    """The mean training loss of other batches, for so many draws of the model's random layers."""
    return _tried(session, lambda model, own: [_mean_loss(model, own) for _ in range(count)], batches)


def in_both_modes(session: Session) -> tuple[float, float] | None:
    """The loss as in training, and as in validation."""

    def losses(model: keras.Model, batches: list[Any]) -> tuple[float, float]:
        inference = _mean_loss(model, batches, training=False)  # First, as the other moves its statistics.
        return _mean_loss(model, batches), inference

    return _tried(session, losses, session.sample)


def right_and_wrong(session: Session) -> tuple[float, float] | None:
    """The loss with the right targets, and with those of other samples. None if there are no such targets."""
    return _tried(session, _right_and_wrong, session.sample)


def least_loss(session: Session) -> float | None:
    """The loss if the targets themselves were predicted."""

    def loss(model: keras.Model, batches: list[Any]) -> float:
        x, y, weights = _joined(batches)
        return _loss(model, x, y, y, weights)

    return _tried(session, loss, session.sample)


def ignores_input(session: Session) -> bool:
    """Whether samples get one output, though any targets differ, and would not with other weights."""
    return bool(_tried(session, _ignores_input, session.sample))


def _tried[Finding](
    session: Session, test: Callable[[keras.Model, list[Any]], Finding], batches: list[Any]
) -> Finding | None:
    """Leaves the model as it was. None if its loss cannot be computed outside its `train_step`."""
    if not session.has_stock_step or not batches or any(batch is None for batch in batches):
        return None
    state = session.state()
    try:
        with backend.keeping_randomness():
            return test(session.model, _alike(list(map(keras.utils.unpack_x_y_sample_weight, batches))))
    except Exception:  # Samples that cannot be joined or swapped, such as ragged ones, must not end a run.
        return None
    finally:
        state.restore()


def _loss(model: keras.Model, x: Any, y: Any, predictions: Any, weights: Any) -> float:
    value = model.compute_loss(x=x, y=y, y_pred=predictions, sample_weight=weights)
    return float(keras.ops.convert_to_numpy(value))


def _mean_loss(model: keras.Model, batches: list[Any], training: bool = True) -> float:
    return float(np.mean([_loss(model, x, y, model(x, training=training), w) for x, y, w in batches]))


def _alike(batches: list[Any]) -> list[Any]:
    """The batches that can be joined with the first."""
    return [batch for batch in batches if _shapes(batch) == _shapes(batches[0])]


def _predictions(model: keras.Model, batches: list[Any]) -> Any:
    def joined(*parts: Any) -> Any:
        masks = list(map(internals.mask_of, parts))
        return internals.with_mask(_joined(list(parts)), _joined(masks))

    return keras.tree.map_structure(joined, *(model(batch[0], training=False) for batch in batches))


def _ignores_input(model: keras.Model, batches: list[Any]) -> bool:
    y = _joined([batch[1] for batch in batches])
    if (y is not None and _are_constant(y)) or not _are_constant(outputs := _predictions(model, batches)):
        return False
    if y is None and not any(keras.ops.convert_to_numpy(part).any() for part in keras.tree.flatten(outputs)):
        return False  # They may be each sample's loss.
    # Give it every chance to respond: live units, and inputs that saturate none.
    random = np.random.default_rng(0)
    for weight in filter(_is_float, model.weights):
        shape = tuple(weight.shape)
        weight.assign(random.normal(0, np.prod(shape[:-1]) ** -0.5, shape) if shape[1:] else np.ones(shape))

    def centred(part: Any, first: Any) -> Any:
        if not _is_float(part):
            return part
        part, first = (keras.ops.convert_to_tensor(one, sparse=False) for one in (part, first))
        return part - first[:1]

    inputs = [[keras.tree.map_structure(centred, batch[0], batches[0][0])] for batch in batches]
    return not _are_constant(_predictions(model, inputs))


def _is_float(part: Any) -> bool:
    return part is not None and keras.backend.is_float_dtype(part.dtype)


def _right_and_wrong(model: keras.Model, batches: list[Any]) -> tuple[float, float] | None:
    x, y, weights = _joined(batches)
    if y is None or _are_constant(y):
        return None
    predictions = _predictions(model, batches)

    def loss(shift: int) -> float:
        def rolled(part: Any) -> Any:
            return None if part is None else keras.ops.roll(part, shift, axis=0)

        def masked(part: Any) -> Any:
            """A place counts only if it is padding for neither of the two samples."""
            if (mask := internals.mask_of(part)) is None:
                return part
            copy = 1 * part  # A mask is set in place, and the next shift needs the old one.
            return internals.with_mask(copy, keras.ops.logical_and(mask, rolled(mask)))

        targets, their_weights = keras.tree.map_structure(rolled, (y, weights))
        return _loss(model, x, targets, keras.tree.map_structure(masked, predictions), their_weights)

    size = len(keras.tree.flatten(y)[0])
    return loss(0), float(np.mean([loss(shift) for shift in {1, max(1, size // 3), size // 2}]))


def _are_constant(samples: Any) -> bool:
    """Up to rounding, which differs between the places in a batch."""
    parts = (keras.ops.convert_to_numpy(part).astype(float) for part in keras.tree.flatten(samples))
    return all(np.allclose(part, part[:1], rtol=1e-6, atol=0) for part in parts)


def _shapes(batch: Any) -> list[Any]:
    return [tuple(part.shape[1:]) for part in keras.tree.flatten(batch) if part is not None]


def _joined(batches: list[Any]) -> Any:
    return keras.tree.map_structure(
        lambda *parts: None if parts[0] is None else keras.ops.concatenate(parts), *batches
    )
