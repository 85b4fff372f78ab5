"""The weights that the best monitored value belongs to."""

import math

from keras_gd.backends.snapshot import Snapshot
from keras_gd.callbacks.probe.session import Session
from keras_gd.callbacks.stopping.monitor import Monitor
from keras_gd.callbacks.stopping.rule_callback import Interval


class BestWeights:
    def __init__(self, session: Session, watched: Monitor) -> None:
        session.build()
        self._session, self._watched = session, watched
        self._f = math.inf, math.inf
        self._best = self._start = Snapshot(session.weights())
        self._measured: Snapshot | None = None  # What a callback had before it when it added the best value.

    def offer(self, f: tuple[float, float], interval: Interval) -> None:
        """`f` is the value, and a loss that breaks ties.

        A validation value belongs to the weights now. A training value was measured before each update, so
        the weights now are untried, and are only trusted after several updates that lowered the loss.
        """
        session, watched, is_best = self._session, self._watched, f < self._f
        self._f = min(self._f, f)
        if not watched.is_validation:
            start, self._start = self._start, Snapshot(session.weights())
            is_end_better = interval.updates > 1 and not interval.last_loss >= interval.first_loss
            if is_best:
                self._best = self._start if is_end_better else start
            if is_best and not watched.is_from_keras:
                with session.averages.as_found():
                    self._measured = Snapshot(session.weights())
        elif is_best:
            with session.averages.as_validated() if watched.is_from_keras else session.averages.as_found():
                self._start = self._best = Snapshot(session.weights())

    def grown(self) -> None:
        for snapshot in self._best, self._start:
            snapshot.extend(self._session.weights())

    def rolled_back(self) -> None:
        self._start = self._best if self._watched.is_validation else Snapshot(self._session.weights())

    def restore(self, has_diverged: bool) -> bool:
        """Whether it did. Before the first check, the start is better only than a blow-up."""
        if restores := has_diverged or self._f[0] < math.inf:
            # A callback may have worked its value out from the training loss, and so missed the blow-up.
            (self._best if has_diverged else self._measured or self._best).restore()
        return restores
