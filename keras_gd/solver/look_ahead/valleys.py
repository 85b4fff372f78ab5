"""In float32, the short steps of a descent cannot feel the floor of a narrow, slanting valley."""

import functools
import itertools

import numpy as np

from keras_gd.solver.look_ahead.scout import CLEAR_MOVE, Finding, Look, Scout, scale_of_f
from keras_gd.solver.look_ahead.searches import NUDGE, STEPS, short_descent
from keras_gd.solver.methods import bfgs
from keras_gd.solver.methods.base import Origin, Point
from keras_gd.solver.methods.descent import reach
from keras_gd.support.arrays import Array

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
    """Long probes along the axes of f's curvature do feel it, and each round finds those axes better.

    A coordinate that is held on a bound keeps an axis of its own, which leads inwards.
    """
    xp, space, size = scout.xp, scout.space, reach(scout.xp, point.x, origin)
    rise = xp.maximum(0.1 * scale_of_f(xp, point, origin), 1e-3 * abs(point.f))  # Of f, along each axis.
    rise = np.reshape(rise, (*point.x.shape[:-1], 1, 1))
    at_lower, at_upper = (scout.room(point.x, side * size) < CLEAR_MOVE for side in (-1, 1))
    is_held = at_lower | at_upper
    axes = NUDGE * (size * np.where(at_upper, -1, 1))[..., None] * np.eye(scout.size)
    measured = _by_values if scout.has_only_values else _by_gradients
    for _ in range(ROUNDS):
        share = scout.room(point.x[..., None, :], 2 * axes).min(-1, keepdims=True)
        look, moves, slopes, products = measured(scout, look, point, np.minimum(share, 1) * axes)
        turn = _turn(np.nan_to_num(products / (2 * rise), posinf=0, neginf=0), is_held)
        axes, slopes = turn @ moves, turn @ np.nan_to_num(slopes[..., None], posinf=0, neginf=0)
    axes = np.where(is_held[..., None] & (slopes > 0), 0, axes)
    inverse = axes.swapaxes(-1, -2) @ axes / (2 * rise)
    step = _within_bounds(scout, point.x, -(slopes * axes / (2 * rise)).sum(-2), inverse)
    look, best = scout.lowest_along(look, point, step / 4)
    if not scout.has_only_values:
        memory = bfgs.aimed(xp, space, best, inverse)
        look, best = scout.descent(look, best, origin, bfgs.BFGS(), memory, STEPS)
    return scout.weighed(look, point, origin, best, Finding.LOWER)


def _by_gradients(scout: Scout, look: Look, point: Point, axes: Array) -> tuple[Look, Array, Array, Array]:
    """The moves that were made, f's slope along each, and its second derivative along each pair."""
    moves, changes = np.empty_like(axes), np.empty_like(axes)
    for row in range(scout.size):
        look, probe = scout.probe(look, point.x + axes[..., row, :])
        moves[..., row, :], changes[..., row, :] = probe.x - point.x, probe.g - point.g
    products = moves @ changes.swapaxes(-1, -2)
    return look, moves, (moves * point.g[..., None, :]).sum(-1), (products + products.swapaxes(-1, -2)) / 2


def _by_values(scout: Scout, look: Look, point: Point, axes: Array) -> tuple[Look, Array, Array, Array]:
    """The same without differences along the coordinates, which would all climb the valley's sides."""
    moves = scout.space.nearest(scout.xp, point.x + axes) - point.x
    rises = np.array([scout.value(point.x + move) for move in moves]) - point.f
    products = np.empty_like(axes)
    for i, j in itertools.combinations_with_replacement(range(scout.size), 2):
        both = scout.value(point.x + moves[i] + moves[j]) - point.f
        products[i, j] = products[j, i] = both - rises[i] - rises[j]
    return look, moves, rises - products.diagonal() / 2, products


def _turn(products: Array, is_held: Array) -> Array:
    """The combinations of the axes along which f curves by 1, and each free one apart from all others."""
    eye, is_free = np.eye(products.shape[-1]), ~is_held

    def stretch(products: Array) -> Array:
        mixes = (is_free[..., None] & is_free[..., None, :]) | (eye > 0)
        curvatures, vectors = np.linalg.eigh(products * mixes)
        factors = np.fmin(abs(curvatures) ** -0.5, STRETCH)[..., None, :]
        return mixes * (vectors * factors @ vectors.swapaxes(-1, -2))

    first = stretch(products)
    apart = eye - (products * (is_held[..., None] & is_free[..., None, :])) @ first @ first
    return stretch(apart @ products @ apart.swapaxes(-1, -2)) @ apart


def _within_bounds(scout: Scout, x: Array, step: Array, inverse: Array) -> Array:
    """Newton's step, bent along each bound that it meets. Clipping it would leave the floor."""
    made = np.zeros_like(step)
    for _ in range(scout.size):
        room = scout.room(x + made, step)
        share = room.min(-1, keepdims=True).clip(0, 1)
        made, step = made + share * step, (1 - share) * step
        if not step.any():
            break
        is_met = np.arange(scout.size) == room.argmin(-1, keepdims=True)
        column = (inverse * is_met[..., None, :]).sum(-1)
        follows = np.nan_to_num(column / (column * is_met).sum(-1, keepdims=True))  # A move of that one.
        step = step - follows * (step * is_met).sum(-1, keepdims=True)
        inverse = inverse - follows[..., None] * column[..., None, :]
    return made
