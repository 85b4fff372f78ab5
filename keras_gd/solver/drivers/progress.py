"""The progress bar."""

from typing import Any

from tqdm.auto import tqdm

from keras_gd.support import arguments

DELAY = 2.0  # Seconds before a run counts as long.


def setting(progress: Any) -> bool | None:
    """True, False, or None for "auto"."""
    if isinstance(progress, str) and progress.strip().lower() == "auto":
        return None
    try:
        return arguments.flag("progress", progress)
    except ValueError:
        raise ValueError(arguments.complaint("progress", '"auto", True or False', progress)) from None


def bar(shown: bool | None, total: float | None, unit: str = "it") -> tqdm:
    """With `shown=None`, it appears only on a terminal or in a notebook, and only once the run is long."""
    if shown is None:
        return tqdm(total=total, unit=unit, desc="minimize", disable=None, delay=DELAY, leave=False)
    return tqdm(total=total, unit=unit, desc="minimize", disable=not shown)
