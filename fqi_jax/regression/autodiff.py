"""The plain path for any model: full-batch gradients by automatic differentiation."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax

from fqi_jax._backend import chunk_rows
from fqi_jax.regression.base import SolvedRegression, sum_over_chunks
from fqi_jax.solvers import Objective


def of_action(outputs: jax.Array, action: jax.Array) -> jax.Array:
    """From `outputs` [N, A, W], those [N, W] of each row's action."""
    chosen = jnp.arange(outputs.shape[1])[None] == action[:, None]
    return jnp.where(chosen[..., None], outputs, 0).sum(1)


@dataclasses.dataclass
class AutodiffRegression(SolvedRegression):
    def objective(self, target: jax.Array) -> Objective:
        rows = self.rows
        count = -(-len(target) // chunk_rows(self.model.row_size(self.params)))

        def chunked(column: jax.Array) -> jax.Array:
            padding = [(0, -len(column) % count)] + [(0, 0)] * (column.ndim - 1)
            return jnp.pad(column, padding).reshape(count, -1, *column.shape[1:])

        chunks = jax.tree.map(chunked, (rows.obs, rows.action, rows.row_weight, target))

        def summed_loss(params: Any, chunk: Any) -> jax.Array:
            obs, action, weight, wanted = chunk
            outputs = of_action(self.model.apply(params, obs), action)
            return (weight * self.loss(outputs, wanted)).sum()

        def penalty(params: Any) -> jax.Array:
            kernels = [leaf for leaf in jax.tree.leaves(params) if leaf.ndim > 1]  # biases are free
            return 0.5 * self.ridge * sum((kernel**2).sum() for kernel in kernels)

        def value_and_grad(params: Any) -> tuple[jax.Array, Any]:
            fit = sum_over_chunks(lambda c: jax.value_and_grad(summed_loss)(params, c), chunks)
            return optax.tree.add(self.shards.sum(fit), jax.value_and_grad(penalty)(params))

        return Objective(value_and_grad)
