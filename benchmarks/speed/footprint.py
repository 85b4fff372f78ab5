"""Import time in milliseconds and peak memory in MB, each from a new process."""

import statistics
import subprocess
import sys

from benchmarks import timing
from benchmarks.speed.peers import BACKEND

COLUMNS = "Work", "Peer", "Ours", "Ratio", "Target"
TIMED = "import time; {before}; start = time.perf_counter(); {work}; print(time.perf_counter() - start)"
PEAK = """
import resource
from benchmarks.speed import appliers, peers
update = appliers.USUAL(peers.PAIRS[{pair}][{side}](), appliers.large(100))
update(), update(), update()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def printed(program):
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    return float(output.stdout.split()[-1])


def seconds(work, before):
    return statistics.median(printed(TIMED.format(work=work, before=before)) for _ in range(3))


def imports():
    keras, ours = seconds("import keras", "pass"), seconds("import keras_gd", "import keras")
    timing.report("`import keras` beside what `import keras_gd` adds to it", [(keras, ours)], 10)
    if BACKEND == "tensorflow":
        works = "import tensorflow_probability as tfp; tfp.optimizer", "from keras_gd import minimize"
        times = [seconds(work, "import keras") for work in works]
        timing.report("Importing `minimize` beside TensorFlow Probability's, after Keras", [times], 2)


def memory():
    pairs = [[printed(PEAK.format(pair=pair, side=side)) / 1e3 for side in (0, 1)] for pair in range(3)]
    # `report` multiplies by a thousand.
    timing.report("Peak MB of a process that updates 100M weights, beside Keras's optimizers", pairs, 1)


PARTS = [imports, memory]
