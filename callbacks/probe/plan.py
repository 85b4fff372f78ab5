"""What to measure of the next steps and at which rates to take them, up to one after which the host acts."""

import contextlib
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from keras_gd.callbacks.probe.count import Count
from keras_gd.callbacks.probe.rate import Rate
from keras_gd.callbacks.probe.row import Detail

if TYPE_CHECKING:
    from keras_gd.callbacks.probe.listener import Listener


def until_due(listeners: Sequence[Listener], count: Count) -> float:
    """The updates from the last one heard to the next that a listener must hear at once."""
    return min([listener.due() for listener in listeners], default=math.inf) - count.made


def details_ahead(listeners: Sequence[Listener], count: Count, most: int) -> list[Detail]:
    due, before, details = math.inf, count.expected(0), []
    if most > 1:
        due = until_due([one for one in listeners if count.may_skip or not one.can_wait], count)
    for step in range(1, most + 1):
        reached = count.expected(step)
        ahead, before = range(before + 1, reached + 1), reached
        details.append(max([one.detail(ahead) for one in listeners]) if ahead else Detail.LOSS)
        if reached >= due:
            break
    return details


def steerings_ahead(rate: Rate, count: Count, most: int) -> np.ndarray:
    """Up to the first step that the schedule fails for. The data may end before it; if not, the error comes
    again when that step is next."""
    steerings = []
    with contextlib.suppress(Exception):
        for step in range(most):
            steerings.append(rate.steering(count.expected(step)))
    return np.array(steerings)
