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
        self._f = math.inf
        self._best = self._start = Snapshot(session.weights())

    def offer(self, f: float, interval: Interval) -> None:
        """A value from validation or a callback belongs to the weights now. A training value was measured
        before each update, so the weights now are untried, and are only trusted after several updates that
        lowered the loss."""
        watched, averages = self._watched, self._session.averages
        if watched.is_validation or not watched.is_from_keras:
            if f < self._f:
                with averages.as_validated() if watched.is_from_keras else averages.as_found():
                    self._start = self._best = Snapshot(self._session.weights())
        else:
            start, self._start = self._start, Snapshot(self._session.weights())
            is_end_better = interval.updates > 1 and not interval.last_loss >= interval.first_loss
            if f < self._f:
                self._best = self._start if is_end_better else start
        self._f = min(self._f, f)

    def grown(self) -> None:
        for snapshot in self._best, self._start:
            snapshot.extend(self._session.weights())

    def rolled_back(self) -> None:
        self._start = self._best if self._watched.is_validation else Snapshot(self._session.weights())

    def restore(self, has_diverged: bool) -> bool:
        """Whether it did. Before the first check, the start is better only than a blow-up."""
        if restores := has_diverged or self._f < math.inf:
            self._best.restore()
        return restores
