"""The table of `GradientNorms.summary`."""

import collections
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

SPREAD = 1e3  # Between a layer's gradient and the last layer's, or its own first.
TINY, HUGE = 1e-8, 1e8
STILL, SLOW = 1e-6, 1e-4  # Update ratios. About 1e-3 is usual.
ADVICE = {
    "NaN": "the gradient or the weights hold NaN, with no sign of a blow-up. Check the data, and look for a "
    "logarithm, a root or a division at 0.",
    "absent": "0 in every log. Unless its inputs are rare, look for a layer that the loss does not use, a "
    "stop_gradient, first weights of 0, or units that are all off or saturated, as by unscaled inputs.",
    "dead": "the gradient has become exactly 0. ReLUs die after too large a step: try a smaller rate. "
    "Sigmoid and tanh saturate: scale the inputs.",
    "vanishing": "try larger first weights, ReLU for any sigmoid, residual connections, or normalization.",
    "exploding": "try a smaller rate, global_clipnorm, smaller first weights, or scaled inputs and targets.",
}


class Loss(NamedTuple):
    lost_at: int | None = None  # The update at which it was not finite.
    has_risen: bool = False  # Its last finite value is far above its start.
    is_level: bool = False  # It did not fall, in a run long enough to tell.
    is_fitted: bool = False  # It ended near 0.


def _layers(paths: Collection[str]) -> dict[str, str]:
    """Each path's layer. Attention is judged whole: its queries and keys start with tiny gradients."""
    owners = {path: path.rpartition("/")[0] or path for path in paths}
    parents = {owner: owner.rpartition("/")[0] for owner in owners.values()}
    attention = {parent for owner, parent in parents.items() if owner.endswith("/attention_output")}
    return {path: parents[owner] if parents[owner] in attention else owner for path, owner in owners.items()}


def _names_by_layer(paths: Mapping[str, str]) -> dict[str, list[str]]:
    layers, names = _layers(paths.values()), collections.defaultdict(list)
    for name, path in paths.items():
        repeat = name.removeprefix(path)[1:]
        names[layers[path] + (repeat and f"#{repeat}")].append(name)
    return names


def summarize(
    history: Mapping[str, list[float]],
    trained: Mapping[str, str],
    frozen: Collection[str],
    heads: int,
    loss: Loss,
) -> str:
    """The table, and notes below it.

    Args:
        history: The logged series.
        trained: The weights from input to output: for each name its path, which layers may share.
        frozen: The paths of the weights that are kept from training.
        heads: How many outputs the model has.
        loss: How the run went.
    """
    names = _names_by_layer(trained)
    norms = {
        layer: np.hypot.reduce([history[f"gradient_norm/{n}"] for n in own]) for layer, own in names.items()
    }
    live = np.array([series for series in norms.values() if series.any()] or [[0.0]])
    rows = [["layer", "first norm", "median norm", "last norm", "update ratio", "gradient"]]
    pace = 0.0
    for layer, series in norms.items():
        ratios = np.array(history[f"update_ratio/{names[layer][0]}"])  # The kernel's: a bias starts at 0.
        ratio = float(np.median(ratios))
        figures = (f"{value:.2e}" for value in (series[0], np.median(series), series[-1], ratio))
        pace = max(pace, ratio)
        rows.append([layer, *figures, _diagnosis(series, ratios, live, heads, loss)])
    width = max(len(row[0]) for row in rows)
    table = [row[0].ljust(width) + "".join(cell.rjust(14) for cell in row[1:]) for row in rows]

    notes = [f"{word}: {advice}" for word, advice in ADVICE.items() if any(row[-1] == word for row in rows)]
    if not np.median(np.max(list(norms.values()), axis=0)):
        notes.append(
            "Most gradients are exactly 0. Unless the fit is perfect, outputs saturate: scale the inputs, "
            "try smaller first weights, and see that the last activation suits the loss."
        )
    elif all(row[-1] == "ok" for row in rows[1:]):
        notes += _doubts(live[:, 0].max(), pace, loss)
    if loss.lost_at is not None:
        is_explained = loss.has_risen or any(row[-1] in ("exploding", "NaN") for row in rows)
        advice = "" if is_explained else " It had not risen, so check the data for NaN."
        notes.append(f"The loss was not finite at update {loss.lost_at}.{advice}")
    elif loss.has_risen:
        notes.append("The loss ended far above its start. Try a smaller rate.")
    if idle := [layer for layer in dict.fromkeys(_layers(frozen).values()) if layer not in names]:
        notes.append("Frozen: " + ", ".join(idle[:5]) + f" and {len(idle) - 5} more" * (len(idle) > 5))
    return "\n".join([*table, "", *notes] if notes else table)


def _doubts(first_norm: float, pace: float, loss: Loss) -> list[str]:
    """What may be wrong though each layer's gradient is in line with the others."""
    if first_norm > HUGE:
        return [f"The first gradient was {first_norm:.0e}. Scale the data, or try smaller first weights."]
    if loss.has_risen or loss.lost_at is not None:
        return []
    is_stuck = loss.is_level and not loss.is_fitted
    if pace < (SLOW if is_stuck else STILL):
        return ["The weights hardly move. Unless the loss is low already, try a larger rate."]
    advice = "train longer, try another rate, or check the loss and the scale of the targets"
    return [f"The loss hardly fell. Unless it is low already, {advice}."] * is_stuck


def _diagnosis(series: np.ndarray, ratios: np.ndarray, live: np.ndarray, heads: int, loss: Loss) -> str:
    """Gradients flow back from the last layers, so these are the yardsticks for the others."""
    last_layers, last_two = live[-heads:], live[-heads - 1 :]  # Two heads may be joined into one output.
    last_ratio = [0, *ratios[np.isfinite(ratios)]][-1]
    if (loss.lost_at is not None or loss.has_risen) and last_ratio > 1:
        return "exploding"
    if np.isnan([series, ratios]).any():
        return "exploding" if loss.has_risen else "NaN"
    if not series.any():
        return "absent"
    is_dead = len(series) >= 3 and not series[-3:].any() and (last_layers[:, -3:].all() or not loss.is_fitted)
    if is_dead:  # Its first norm may show the cause.
        first = np.flatnonzero(series)[:1]  # A last layer that starts at 0 lets none through.
        series, ratios = series[first], ratios[first]
        last_layers = last_two = last_layers[:, first]
    typical, output = np.median(series), last_layers.max(axis=0)
    has_grown = series[-1] > max(1, SPREAD * series[0], SPREAD * output[0])
    has_burst = np.any((series > SPREAD * np.maximum(output, typical)) & (output > 0) & (ratios > 1))
    is_huge = not (series.max() < HUGE or (loss.is_fitted and series[-1] < series[0]))
    if has_grown or has_burst or is_huge or typical > SPREAD * np.median(last_two, axis=1).max() > 0:
        return "exploding"
    is_faint = typical < np.median(last_layers, axis=1).min() / SPREAD
    if is_faint or (series.max() < TINY and not loss.is_fitted):
        return "vanishing"
    return "dead" if is_dead else "ok"
