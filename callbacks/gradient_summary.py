"""The table of `GradientNorms.summary`."""

import collections
from collections.abc import Mapping

import numpy as np

SPREAD = 1e3  # Between a layer's gradient and the last layer's, or its own first.
TINY, HUGE = 1e-8, 1e8
STILL = 1e-6  # An update ratio at which a million updates would be needed.
ADVICE = {
    "absent": "look for a layer that the loss does not use, a stop_gradient, or ReLUs that are all off.",
    "dead": "the gradient has become exactly 0. ReLUs die after too large a step: try a smaller rate.",
    "vanishing": "try ReLU for sigmoid, residual connections, or normalization.",
    "exploding": "try a smaller rate, global_clipnorm, smaller first weights, or scaled inputs and targets.",
}


def _by_layer(names: list[str]) -> dict[str, list[str]]:
    """Attention is judged whole: its queries and keys start with tiny gradients by design."""
    owners = [name.rpartition("/")[0] or name for name in names]
    attention = {owner.rpartition("/")[0] for owner in owners if owner.endswith("/attention_output")}
    layers = collections.defaultdict(list)
    for name, owner in zip(names, owners, strict=True):
        parent = owner.rpartition("/")[0]
        layers[parent if parent in attention else owner].append(name)
    return layers


def summarize(
    history: Mapping[str, list[float]],
    variables: list[str],
    untrained: list[str],
    lost_at: int | None,
    heads: int,
    is_fitted: bool,
) -> str:
    """The table, and notes below it.

    Args:
        history: The logged series.
        variables: The names of the trained weights, from input to output.
        untrained: Those of the other weights.
        lost_at: The update at which the loss was not finite.
        heads: How many outputs the model has.
        is_fitted: Whether the loss ended near 0.
    """
    names = _by_layer(variables)
    norms = {
        layer: np.hypot.reduce([history[f"gradient_norm/{n}"] for n in own]) for layer, own in names.items()
    }
    live = np.array([series for series in norms.values() if series.any()] or [[0.0]])
    rows = [["layer", "first norm", "median norm", "last norm", "update ratio", "gradient"]]
    is_still = True
    for layer, series in norms.items():
        ratios = history[f"update_ratio/{names[layer][0]}"]  # The kernel's: a bias starts at 0.
        ratio = float(np.median(ratios))
        figures = (f"{value:.2e}" for value in (series[0], np.median(series), series[-1], ratio))
        is_still &= ratio < STILL
        has_run_off = lost_at is not None and ratios[-1] > 1
        word = "exploding" if has_run_off else _diagnosis(series, live, heads, is_fitted)
        rows.append([layer, *figures, word])
    width = max(len(row[0]) for row in rows)
    table = [row[0].ljust(width) + "".join(cell.rjust(14) for cell in row[1:]) for row in rows]

    notes = [f"{word}: {advice}" for word, advice in ADVICE.items() if any(row[-1] == word for row in rows)]
    if not np.median(np.max(list(norms.values()), axis=0)):
        notes.append(
            "Most gradients are exactly 0. Unless the fit is perfect, scale the inputs: outputs saturate."
        )
    elif is_still and all(row[-1] == "ok" for row in rows[1:]):
        notes.append("The weights hardly move. Unless the loss is low already, try a larger rate.")
    if lost_at is not None:
        notes.append(
            f"The loss was not finite at update {lost_at}. If it had not been rising, check the data for NaN."
        )
    if frozen := [layer for layer in _by_layer(untrained) if layer not in names]:
        notes.append("Frozen: " + ", ".join(frozen[:5]) + f" and {len(frozen) - 5} more" * (len(frozen) > 5))
    return "\n".join([*table, "", *notes] if notes else table)


def _diagnosis(series: np.ndarray, live: np.ndarray, heads: int, is_fitted: bool) -> str:
    """Gradients flow back from the last layers, so these are the yardsticks for the others."""
    last_layers = live[-heads:]
    references, first_reference = np.median(last_layers, axis=1), last_layers[:, 0].max()
    highest = np.median(live[-heads - 1 :], axis=1).max()  # Two heads may be joined into one output.
    if not series.any():
        return "absent"
    if len(series) >= 3 and not series[-3:].any() and (last_layers[:, -3:].all() or not is_fitted):
        return "dead"
    typical = np.median(series)
    has_grown = series[-1] > SPREAD * max(series[0], first_reference)
    if has_grown or not series.max() < HUGE or typical > SPREAD * highest > 0:
        return "exploding"
    return "vanishing" if typical < references.min() / SPREAD or series.max() < TINY else "ok"
