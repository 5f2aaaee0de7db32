"""Outcomes as data, so that one bad seed cannot stop a sweep."""

import enum
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


class Status(enum.IntFlag):
    """Bit flags. Decode a stored value with `Status(int(result.status))`."""

    OK = 0
    SOLVER_CAP = 1
    STALLED = 2
    NON_FINITE = 4
    BAD_INPUT = 8
    SEARCH_EXHAUSTED = 16
    NOT_CONVERGED = 32
    OSCILLATING = 64
    MOSTLY_CLIPPED = 128
    UNSUPPORTED = 256


class FitWarning(UserWarning):
    """A run finished, but its status casts doubt on the result."""


# SOLVER_CAP and STALLED are routine near the limits of float32, and only recorded.
WARNINGS = {
    Status.NON_FINITE: "the loss or its gradient was not finite",
    Status.BAD_INPUT: "an input that could not be checked in advance is invalid",
    Status.SEARCH_EXHAUSTED: "the search for the requested successes used up its `budget`",
    Status.NOT_CONVERGED: "the values were still changing at `max_iterations`",
    Status.OSCILLATING: "the values oscillate instead of converging",
    Status.MOSTLY_CLIPPED: "most targets were clipped to `value_range`; widen it",
    Status.UNSUPPORTED: "a next state has no logged, allowed action to back up from, "
    "and was given no further cost",
}


def flag(condition: Any, status: Status) -> jax.Array:
    return jnp.where(condition, jnp.int32(status), jnp.int32(Status.OK))


def union(statuses: jax.Array) -> jax.Array:
    return jnp.bitwise_or.reduce(statuses.ravel())


def explain(status: int) -> list[str]:
    return [text for bit, text in WARNINGS.items() if status & bit]


def warn_about(status: jax.Array) -> None:
    """Warn the caller's caller. Under a transformation the status is the only report."""
    if not isinstance(status, jax.core.Tracer):
        for text in explain(int(np.asarray(status))):
            warnings.warn(text, FitWarning, stacklevel=3)
