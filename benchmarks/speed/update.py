"""`apply` alone. Three values are `GD`, `Momentum` and `AdaptiveGD`, beside Keras's `SGD`, `SGD` with
momentum, and `Adam`."""

import math

import keras

from benchmarks import timing
from benchmarks.speed import appliers
from benchmarks.speed.appliers import INTERFACES, USUAL
from benchmarks.speed.peers import BACKEND, PAIRS
from keras_gd import GD, AutoGD, NamedSchedule

SIZES = {"200 small variables": appliers.small(200), "100M weights": appliers.large(100)}


def side_by_side(work, shapes, pairs=PAIRS, is_large=False):
    if BACKEND == "jax":
        import jax

        jax.clear_caches()  # Or a first call would find the programs of an earlier row with the same shapes.
    for name, applier in INTERFACES.items():
        for make in pairs[0]:
            applier(make(), [(2,)])()  # What a process does only once is neither side's.
        measures = [timing.first_and_steady([applier(m(), shapes) for m in pair]) for pair in pairs]
        # A compiled call on small variables is nearly all the library's own overhead.
        timing.report_both(f"{work}, {name}", measures, 2 if name == "eager" or is_large else 1)


def scalar():
    side_by_side("One scalar", [()])


def small():
    side_by_side("200 small variables", appliers.small(200))


def many():
    """One optimizer, since Keras's take long to trace for these."""
    side_by_side("`Momentum`, 2,000 small variables", appliers.small(2000), PAIRS[1:2])


def large():
    side_by_side("100M weights", appliers.large(100), is_large=True)


def bandwidth():
    """A copy passes over memory twice; the three updates must pass 3, 5 and 7 times."""
    shapes = appliers.large(100)
    copy, pairs = appliers.copier(sum(map(math.prod, shapes))), []
    for passes, (_, ours) in zip((3, 5, 7), PAIRS, strict=True):
        copy_seconds, seconds = timing.in_turn([copy, USUAL(ours(), shapes)])
        pairs.append((copy_seconds * passes / 2, seconds))
    rate = 8 * sum(map(math.prod, shapes)) / copy_seconds / 1e9
    timing.report(
        f"100M weights, beside their passes over memory at the {rate:.0f} GB/s of a copy", pairs, 0.8
    )


def options():
    for size, shapes in SIZES.items():
        times = [
            timing.in_turn([USUAL(make(weight_decay=0.01, global_clipnorm=1.0), shapes) for make in pair])
            for pair in PAIRS
        ]
        timing.report(f"{size}, with weight decay and clipping", times, 1)


def scheduled():
    shapes, peer = appliers.small(4), keras.optimizers.schedules.CosineDecay(0.01, 10**6)
    pair = keras.optimizers.SGD(peer), GD(NamedSchedule("cosine", 0.01, 10**6))
    times = timing.in_turn([INTERFACES["eager"](optimizer, shapes) for optimizer in pair])
    timing.report("`GD` with a cosine schedule, 4 small variables, eager", [times], 2)


def auto_gd():
    """It does more than Adam, and saves four of a sweep's five runs."""
    for size, shapes in SIZES.items():
        times = timing.in_turn([USUAL(make(), shapes) for make in (keras.optimizers.Adam, AutoGD)])
        timing.report(f"`AutoGD` beside `Adam`, {size}", [times], 1)


def fused():
    import torch

    def peer(kind, settings, shapes):
        weights = appliers.arrays(shapes)
        for weight, gradient in zip(weights, appliers.arrays(shapes), strict=True):
            weight.grad = gradient
        return appliers.finished(kind(weights, lr=0.01, fused=True, **settings).step)

    kinds = (torch.optim.SGD, {}), (torch.optim.SGD, {"momentum": 0.9}), (torch.optim.Adam, {})
    for size, shapes in SIZES.items():
        times = [
            timing.in_turn([peer(*kind, shapes), USUAL(ours(), shapes)])
            for kind, (_, ours) in zip(kinds, PAIRS, strict=True)
        ]
        timing.report(f"{size}, beside fused `torch.optim`", times, 1)


PARTS = [scalar, small, many, large, bandwidth, options, scheduled, auto_gd] + [fused] * (BACKEND == "torch")
