"""The table of `GradientNorms.summary`."""

import collections
from collections.abc import Mapping

import numpy as np

SPREAD = 1e3  # Between a layer's gradient and the last layer's, or its own first.
TINY, HUGE = 1e-8, 1e8


def summarize(history: Mapping[str, list[float]]) -> str:
    names: dict[str, list[str]] = collections.defaultdict(list)
    for tag in history:
        if tag.startswith("update_ratio/"):
            name = tag.removeprefix("update_ratio/")
            names[name.rpartition("/")[0] or name].append(name)
    norms = {
        layer: np.hypot.reduce([history[f"gradient_norm/{n}"] for n in own]) for layer, own in names.items()
    }
    last_layer = next((series for series in reversed(norms.values()) if series.any()), np.zeros(1))
    rows = [["layer", "first norm", "median norm", "last norm", "update ratio", "gradient"]]
    for layer, series in norms.items():
        ratio = np.median(history[f"update_ratio/{names[layer][0]}"])  # The kernel's: a bias starts at 0.
        figures = (f"{value:.2e}" for value in (series[0], np.median(series), series[-1], ratio))
        rows.append([layer, *figures, _diagnosis(series, last_layer)])
    width = max(len(row[0]) for row in rows)
    return "\n".join(row[0].ljust(width) + "".join(cell.rjust(14) for cell in row[1:]) for row in rows)


def _diagnosis(series: np.ndarray, last_layer: np.ndarray) -> str:
    """Gradients flow back from the last layer, so it is the yardstick for the others."""
    reference, first_reference = np.median(last_layer), last_layer[0]
    if not series.any():
        return "absent"
    typical = np.median(series)
    has_grown = series[-1] > SPREAD * max(series[0], first_reference)
    if has_grown or not series.max() < HUGE or typical > SPREAD * reference > 0:
        return "exploding"
    return "vanishing" if typical < reference / SPREAD or series.max() < TINY else "ok"
