"""Side-by-side timing, and the rows that every benchmark prints."""

import gc
import statistics
import time

COLUMNS = "Work", "Peer, ms", "Ours, ms", "Ratio", "Target"


def once(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def in_turn(actions, seconds=1.0, rounds=3, warmup=1):
    """The median seconds of each action, from at least so many rounds and seconds. The actions alternate,
    forwards and backwards, so that drift in the machine hits all alike."""
    for action in warmup * list(actions):
        action()
    times, end = [[] for _ in actions], time.perf_counter() + seconds
    order = list(zip(actions, times, strict=True))
    while len(times[0]) < rounds or time.perf_counter() < end:
        for action, own in order:
            own.append(once(action))
        order.reverse()
    return list(map(statistics.median, times))


def first_and_steady(actions, **options):
    """The seconds of each action's first call, and of a later one. The last action, ours, goes first, so
    that it pays for any cache that both fill."""

    def first(action):
        gc.collect()
        return once(action)

    return [first(action) for action in reversed(actions)][::-1], in_turn(actions, **options)


def report(work, pairs, target=None):
    """One row from (peer, ours) times. The target is a least ratio, held against the geometric mean."""
    peers, ours = (", ".join(figure(1e3 * seconds) for seconds in side) for side in zip(*pairs, strict=True))
    ratios = [peer / own for peer, own in pairs]
    mean = statistics.geometric_mean(ratios)
    shown = ", ".join(f"{ratio:.2f}" for ratio in ratios) + (f" (mean {mean:.2f})" if len(pairs) > 1 else "")
    print_row(work, peers, ours, shown, "" if target is None else verdict(f"{target:.2g}", mean >= target))


def report_both(work, measures, target, first_target=1):
    """Two rows from several results of `first_and_steady`."""
    firsts, steadies = zip(*measures, strict=True)
    report(work, steadies, target)
    report(f"{work}, first call", firsts, first_target)


def verdict(target, is_met):
    return f"{target}: {'met' if is_met else '**missed**'}"


def figure(value):
    return f"{float(f'{value:.3g}'):g}"


def print_row(*cells, is_header=False):
    rule = "\n" + "|---" * len(cells) + "|" if is_header else ""
    print("| " + " | ".join(map(str, cells)) + " |" + rule, flush=True)
