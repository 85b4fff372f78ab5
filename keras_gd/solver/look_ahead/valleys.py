"""In float32, the short steps of a descent cannot feel the floor of a narrow, slanting valley."""

import functools

import numpy as np

from keras_gd.solver.look_ahead.scout import Finding, Look, Scout, scale_of_f
from keras_gd.solver.look_ahead.searches import NUDGE, STEPS, short_descent
from keras_gd.solver.methods import bfgs
from keras_gd.solver.methods.base import Origin, Point
from keras_gd.solver.methods.descent import reach

ROUNDS, STRETCH = 4, 30  # In each round, an axis grows at most so many times.
FEW = 10  # Up to so many numbers, the search costs no more than to ask if it is needed.


def along_the_floor(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """Where there is no such valley, a descent from a fair way off comes back to x."""
    xp, is_lost = scout.xp, np.True_
    if scout.size > FEW:
        look, away = scout.probe(look, point.x + 0.1 * reach(xp, point.x, origin) * scout.pattern)
        look, back = short_descent(scout, look, away, origin, None)
        is_lost = xp.norm(back.x - point.x) > 0.01 * xp.norm(away.x - point.x)
    return xp.when(is_lost, functools.partial(_along_axes, scout), look, point, origin)


def _along_axes(scout: Scout, look: Look, point: Point, origin: Origin) -> Look:
    """Long probes along the axes of f's curvature do feel it, and each round finds those axes better."""
    xp, space = scout.xp, scout.space
    rise = xp.maximum(0.1 * scale_of_f(xp, point, origin), 1e-3 * abs(point.f))  # Of f, along each axis.
    rise = np.reshape(rise, (*point.x.shape[:-1], 1))
    axes = NUDGE * reach(xp, point.x, origin)[..., None] * np.eye(scout.size)
    for _ in range(ROUNDS):
        moves, changes = np.empty_like(axes), np.empty_like(axes)
        for row in range(scout.size):
            look, probe = scout.probe(look, point.x + axes[..., row, :])
            moves[..., row, :], changes[..., row, :] = probe.x - point.x, probe.g - point.g
        products = np.nan_to_num(moves @ changes.swapaxes(-1, -2), posinf=0, neginf=0)
        curvatures, turn = np.linalg.eigh(products + products.swapaxes(-1, -2))
        stretch = np.fmin(np.sqrt(2 * rise / abs(curvatures)), STRETCH)
        axes = stretch[..., None] * (turn.swapaxes(-1, -2) @ moves)
    memory = bfgs.aimed(xp, space, point, axes.swapaxes(-1, -2) @ axes / rise[..., None])
    look, best = scout.descent(look, point, origin, bfgs.BFGS(), memory, STEPS)
    return scout.weighed(look, point, origin, best, Finding.LOWER)
