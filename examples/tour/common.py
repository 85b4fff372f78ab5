"""What the tour's scripts share. Each saves its pictures in the folder it is given, or in the current one."""

import io
import sys
from pathlib import Path

from matplotlib import pyplot
from PIL import Image


def panels(count, height=4.0):
    return pyplot.subplots(1, count, figsize=(10 if count > 1 else 6, height), layout="constrained")


def save(figure, name):
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    folder.mkdir(parents=True, exist_ok=True)
    picture = io.BytesIO()
    figure.savefig(picture, dpi=80)
    # A palette keeps the files small.
    Image.open(picture).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(
        folder / f"tour_{name}.png"
    )
    pyplot.close(figure)


def table(header, rows):
    for row in header, ["---"] * len(header), *rows:
        print("| " + " | ".join(map(str, row)) + " |")
    print()
