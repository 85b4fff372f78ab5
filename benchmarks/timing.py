"""Side-by-side timing, and the table that every benchmark prints."""

import os
import platform
import statistics
import time

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def once(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def in_turn(actions, rounds=15, warmup=2):
    """The median seconds of each action. They alternate, so that drift in the machine hits all alike."""
    times = [[once(action) for action in actions] for _ in range(warmup + rounds)]
    return [statistics.median(column) for column in zip(*times[warmup:], strict=True)]


def header():
    import keras

    machine = f"{platform.machine()}, {os.cpu_count()} cores"
    print(f"\n{machine}, Keras {keras.__version__} on {keras.backend.backend()}\n")
    print("| Work | Peer | Ours | Ratio | Target |\n|---|---|---|---|---|")


def report(work, pairs, target=None):
    """One row from (peer, ours) times. The target is a least ratio, held against the geometric mean."""
    peers, ours = (
        ", ".join(f"{float(f'{1e3 * seconds:.3g}'):g}" for seconds in side)
        for side in zip(*pairs, strict=True)
    )
    ratios = [peer / own for peer, own in pairs]
    mean = statistics.geometric_mean(ratios)
    shown = ", ".join(f"{ratio:.2f}" for ratio in ratios) + (f" (mean {mean:.2f})" if len(pairs) > 1 else "")
    verdict = "" if target is None else f"{target:.2g}: {'met' if mean >= target else 'MISSED'}"
    print(f"| {work} | {peers} ms | {ours} ms | {shown} | {verdict} |", flush=True)


def run(benchmarks, names):
    """Runs those that are named, or all."""
    header()
    for benchmark in benchmarks:
        if not names or benchmark.__name__ in names:
            benchmark()


def print_row(*cells, is_header=False):
    print(
        "| " + " | ".join(map(str, cells)) + " |" + ("\n" + "|---" * len(cells) + "|") * is_header, flush=True
    )
