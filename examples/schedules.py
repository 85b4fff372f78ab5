"""Draws the named schedules.

python examples/schedules.py [PICTURE]
"""

import sys

import numpy as np
from matplotlib import pyplot

from keras_gd import NamedSchedule

NAMES = ["cosine", "linear", "exponential", "step", "inverse_time", "one_cycle"]


def draw(path):
    updates = np.arange(1000)
    figure, panels = pyplot.subplots(2, 3, figsize=(8, 4), sharex=True, sharey=True, layout="constrained")
    for name, ax in zip(NAMES, panels.flat, strict=True):
        ax.plot(NamedSchedule(name, 1, 1000)(updates), color="#0072B2", label="no warm-up")
        ax.plot(NamedSchedule(name, 1, 1000, warmup=100)(updates), "--", color="#D55E00", label="warmup=100")
        ax.set_title(name)
    panels[0, 2].legend()
    figure.supxlabel("updates made")
    figure.supylabel("share of the peak rate")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    draw(sys.argv[1] if sys.argv[1:] else "schedules.png")
