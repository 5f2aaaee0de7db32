"""When repeated backups have reached their fixed point, or will not."""

from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np

from fqi_jax._backend import Shards
from fqi_jax.data import Transitions
from fqi_jax.status import Status, flag

WINDOW = 50
SAMPLE = 255
RATES = 0.99, 0.9999
"""The fastest and slowest contraction that is believed, where it can only be observed."""

NEGLIGIBLE = 1e-3
"""Behind a sigmoid, a value of 0 is never reached. This share of the typical cost counts as 0."""


class Goal(Protocol):
    @property
    def discount(self) -> jax.Array: ...
    @property
    def tolerance(self) -> jax.Array: ...
    @property
    def iterations(self) -> jax.Array | None: ...
    @property
    def shards(self) -> Shards: ...


def distance(rows: Transitions, shards: Shards, change: jax.Array, value: jax.Array) -> jax.Array:
    """The largest `change` [N], each as a share of its `value`, or of the median if that is more.

    So one huge value loosens the test for no row but its own.
    """
    used = rows.row_weight > 0
    sample = np.linspace(0, len(used) - 1, min(SAMPLE, len(used))).astype(np.int32)

    def median(x: jax.Array) -> jax.Array:
        sizes = jnp.sort(jnp.where(used[sample], jnp.abs(x[sample]), 0))
        return shards.max(sizes[len(sizes) - 1 - (sizes > 0).sum() // 2])

    cost, largest = median(rows.cost), shards.max(jnp.max(abs(rows.cost), where=used, initial=0))
    cost = jnp.where(cost > 0, cost, jnp.where(largest > 0, largest, 1))
    scale = jnp.maximum(jnp.abs(value), jnp.maximum(median(value), NEGLIGIBLE * cost))
    return shards.max(jnp.where(used, jnp.abs(change) / scale, 0).max())


class Trail(NamedTuple):
    """How the targets have moved, lately and over windows of `WINDOW` iterations."""

    value: jax.Array  # [N], the last targets
    change: jax.Array
    anchor: jax.Array  # [N], the targets when this window began
    widest: jax.Array  # the largest `change` in this window
    path: jax.Array  # distance that all the targets travelled in this window
    last_path: jax.Array
    settled: jax.Array
    oscillating: jax.Array

    @classmethod
    def start(cls, rows: Transitions) -> Self:
        zeros, far, no = jnp.zeros_like(rows.cost), jnp.full((), jnp.inf), jnp.bool_(False)
        far = far.astype(zeros.dtype)
        return cls(zeros, far, zeros, far, jnp.zeros_like(far), far, no, no)

    def after(self, goal: Goal, rows: Transitions, value: jax.Array, count: jax.Array) -> "Trail":
        """The trail once iteration `count` has been fitted to the targets `value`."""
        if goal.iterations is not None:
            return self

        def total(x: jax.Array) -> jax.Array:
            return goal.shards.sum(jnp.where(rows.row_weight > 0, jnp.abs(x), 0).sum())

        change = distance(rows, goal.shards, value - self.value, value)
        change = jnp.where(count > 1, change, jnp.inf)
        # A contraction at this rate is within change / (1 - rate) of its fixed point.
        # At discount 1 the rate is that of the episodes' ending, which can only be observed.
        observed = jnp.clip(jnp.nan_to_num(change / self.change), *RATES)
        rate = jnp.where(goal.discount < 1, goal.discount, observed)
        settled = change <= jnp.maximum(goal.tolerance * (1 - rate) / 2, _rounding(value) / 2)
        settled |= total(~rows.terminal * goal.discount) == 0  # no target depends on the fit
        path = self.path + total(value - self.value)
        widest = jnp.maximum(self.widest, change)
        trail = self._replace(value=value, change=change, widest=widest, path=path, settled=settled)

        def close_window() -> Trail:
            going_nowhere = total(value - self.anchor) < 0.1 * path
            oscillating = going_nowhere & (path >= 0.99 * self.last_path)
            # A solver's noise, or the last bit, may never come to rest. Over a window it cancels.
            drift = distance(rows, goal.shards, value - self.anchor, value)
            reach, floor = goal.tolerance / 2, 8 * _rounding(value)
            pace = jnp.where(oscillating & (goal.discount == 1), RATES[0], rate)  # noise shows none
            resting = drift <= jnp.maximum(reach * (1 - pace**WINDOW), floor)
            resting &= widest <= jnp.maximum(reach, floor)
            zero = jnp.zeros_like(path)
            return Trail(value, change, value, zero, zero, path, settled | resting, oscillating)

        return jax.lax.cond(count % WINDOW == 0, close_window, lambda: trail)

    def goes_on(self, goal: Goal, count: jax.Array) -> jax.Array:
        if goal.iterations is not None:
            return count < goal.iterations
        return ~self.settled & ~self.oscillating

    def verdict(self, goal: Goal, count: jax.Array) -> jax.Array:
        # Backups also stop where rounding swallows them. The slower they were, the sooner.
        horizon = jnp.minimum(1 / (1 - goal.discount), count / 8)
        swallowed = self.settled & (_rounding(self.value) * horizon > goal.tolerance)
        return (
            flag(self.goes_on(goal, count), Status.NOT_CONVERGED)
            | flag(swallowed, Status.NOT_CONVERGED)
            | flag(self.oscillating & ~self.settled, Status.OSCILLATING)
        )


def _rounding(value: jax.Array) -> float:
    """The largest share of a value that rounding can swallow."""
    return float(jnp.finfo(value.dtype).eps) / 2
