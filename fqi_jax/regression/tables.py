"""Regressions that need no solver: a table's means, and the best of a finite class."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from fqi_jax.losses import ScalarLoss
from fqi_jax.regression.base import Regression
from fqi_jax.solvers import SolveInfo
from fqi_jax.status import Status, flag


@dataclasses.dataclass
class _TableRegression(Regression):
    def __post_init__(self) -> None:
        self.cell = self.rows.obs.astype(jnp.int32) * self.rows.num_actions + self.rows.action
        self.counts = self._per_cell(self.rows.row_weight)

    def _per_cell(self, column: jax.Array) -> jax.Array:
        sums = jax.ops.segment_sum(column, self.cell, self.params.size)
        return self.shards.sum(sums).reshape(self.params.shape)

    def logged(self) -> jax.Array:
        return self.counts.sum(0)

    def _legal(self) -> jax.Array:
        """[S, A], false where a row forbids the action in that state."""
        if self.rows.allowed is None:
            return jnp.ones(self.params.shape, bool)
        bans = (~self.rows.allowed & (self.rows.row_weight > 0)[:, None]).astype(jnp.int32)
        return self.shards.sum(jax.ops.segment_sum(bans, self.rows.obs, len(self.params))) == 0


def _report(loss: jax.Array, evaluations: int) -> SolveInfo:
    return SolveInfo(loss, jnp.int32(evaluations), flag(~jnp.isfinite(loss), Status.NON_FINITE))


class MeanRegression(_TableRegression):
    def permitted(self) -> jax.Array:
        counts = jnp.where(self._legal(), self.counts, 0)
        qualified = (counts > 0) & (counts >= self.model.min_count)
        favourite = (counts > 0) & jax.nn.one_hot(counts.argmax(1), counts.shape[1], dtype=bool)
        return jnp.where(qualified.any(1, keepdims=True), qualified, favourite)

    def fit(
        self, params: jax.Array, target: jax.Array, whitener: Any = None, refresh: Any = True
    ) -> tuple[jax.Array, None, SolveInfo]:
        low, high = self.loss.value_range
        counts = jnp.where(self.counts > 0, self.counts, jnp.inf)
        margin = self.model.pessimism * (high - low) / jnp.sqrt(counts)
        # Summing corrections instead of targets keeps the rounding of long float32 sums small.
        error = target[:, 0] - (params - margin).ravel()[self.cell]
        weighted = self.rows.row_weight * error
        correction = self._per_cell(weighted) / counts
        spread = self.shards.sum((weighted * error).sum()) - (self.counts * correction**2).sum()
        return params + correction, None, _report(jnp.maximum(spread, 0), 1)


class EnumeratedRegression(_TableRegression):
    def permitted(self) -> jax.Array:
        return self._legal() & (self.logged() > 0)[None]

    def fit(
        self, params: jax.Array, target: jax.Array, whitener: Any = None, refresh: Any = True
    ) -> tuple[jax.Array, None, SolveInfo]:
        loss = self.loss
        assert isinstance(loss, ScalarLoss)
        wanted = loss.target(target[:, 0], jnp.zeros(()), target)

        def row_losses(table: jax.Array) -> jax.Array:
            outputs = loss.outputs_for(table).ravel()[self.cell, None]
            return self.rows.row_weight * loss(outputs, wanted)

        totals = self.shards.sum(jax.lax.map(lambda t: row_losses(t).sum(), self.model.tables))
        return self.model.tables[totals.argmin()], None, _report(totals.min(), len(totals))
