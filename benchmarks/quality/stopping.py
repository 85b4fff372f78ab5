"""How near `StopWhen()` ends to the best validation loss of a much longer run, on the quickstart's tasks.

python -m benchmarks.quality.stopping
"""

from benchmarks import timing
from examples import quickstart
from keras_gd.callbacks import StopWhen

LONG, TARGET = 400, 1.03

if __name__ == "__main__":
    columns = "Optimizer", "Seed", "Stops at", f"Best loss in {LONG} epochs", "Best epoch", "Last epoch"
    timing.print_row(*columns, is_header=True)
    for kind, rate in quickstart.RATES.items():
        for seed in range(3):
            short, long = (
                quickstart.train(kind(rate), callbacks, LONG, seed).history.history["val_loss"]
                for callbacks in ([StopWhen()], [])
            )
            best = min(long)
            ratios = (f"{loss / best:.3f}" for loss in (min(short), short[-1]))
            timing.print_row(f"`{kind.__name__}`", seed, len(short), f"{best:.4f}", *ratios)
    print(f"\nTarget: {TARGET}.")
