"""One run of `AutoGD()` beside a sweep of five Adam runs, by the validation loss at the end.

python -m benchmarks.quality.auto_gd [part of a task's name ...]
"""

import functools
import sys
import time

import keras
import numpy as np

from benchmarks import timing
from benchmarks.quality.tasks import TASKS
from keras_gd import AutoGD
from keras_gd.callbacks import Schedule

SEEDS = (0, 1, 2)
WITHIN, TASKS_NEEDED, TIME_SHARE = 1.1, 6, 0.5


def run(task, make_optimizer, scheduled=True):
    """The validation loss of each seed, and the seconds that they took."""
    losses, start = [], time.perf_counter()
    for seed in SEEDS:
        model, train, validation = task.prepare(seed, make_optimizer())
        model.fit(*train, epochs=task.epochs, verbose=0, callbacks=[Schedule("cosine")] if scheduled else [])
        losses.append(model.evaluate(*validation, batch_size=4096, verbose=0))
        keras.utils.clear_session()
    return np.nan_to_num(losses, nan=np.inf), time.perf_counter() - start


def sweep(task):
    """Five rates a factor of √10 apart, moved until the best is not at an end."""
    adam = functools.cache(lambda step: run(task, lambda: keras.optimizers.Adam(10 ** (step / 2))))
    steps = np.arange(-6, -1)
    while (best := np.argmin([adam(step)[0].mean() for step in steps])) in (0, 4):
        steps += 1 if best else -1
    return 10 ** (steps[best] / 2), adam(steps[best])[0].mean(), sum(adam(step)[1] for step in steps)


if __name__ == "__main__":
    columns = "Task", "Best Adam (rate)", "`AutoGD`", "`Adam()`", "`ScheduleFreeAdamW()`", "Time"
    timing.print_row(*columns, is_header=True)
    ratios, shares, diverged = [], [], 0
    for name, task in TASKS.items():
        if sys.argv[1:] and not any(part in name for part in sys.argv[1:]):
            continue
        rate, best, sweep_seconds = sweep(task)
        losses, seconds = run(task, AutoGD)
        others = [
            run(task, make, scheduled=False)[0].mean() / best
            for make in (keras.optimizers.Adam, keras.optimizers.ScheduleFreeAdamW)
        ]
        ratios.append(losses.mean() / best)
        shares.append(seconds / sweep_seconds)
        diverged += (~(losses < 10 * best)).sum()
        timing.print_row(
            name, f"{best:.4g} ({rate:.1g})", *(f"{x:.2f}" for x in (ratios[-1], *others, shares[-1]))
        )
    within = sum(ratio <= WITHIN for ratio in ratios)
    print(f"\nWithin {WITHIN}: {within} of {len(ratios)} (target {TASKS_NEEDED} of 8).")
    print(f"Diverged runs: {diverged} (target 0).")
    print(f"Largest share of the sweep's time: {max(shares):.2f} (target {TIME_SHARE}).")
