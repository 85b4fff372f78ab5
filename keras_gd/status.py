"""How a run ended."""

import enum


class Status(enum.StrEnum):
    """How a run ended. Only `CONVERGED` is a success.

    >>> Status.CONVERGED == "converged"
    True
    """

    CONVERGED = "converged"
    STALLED = "stalled"
    DIVERGED = "diverged"
    EXHAUSTED = "exhausted"
    INTERRUPTED = "interrupted"
