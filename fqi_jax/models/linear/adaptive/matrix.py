"""The features of all the rows as a matrix, which need not fit in memory."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from fqi_jax._backend import chunk_rows, map_chunks, on_cpu, unfused
from fqi_jax.models.linear.adaptive.features import CHUNK
from fqi_jax.models.linear.blocks import group_by_action

CACHED_NUMBERS = 2**27
"""Features are kept up to this many numbers, and made anew for each product beyond it."""


class FeatureMatrix:
    """`basis(inputs)`, of shape [N, F]."""

    def __init__(self, basis: Callable[[jax.Array], jax.Array], inputs: jax.Array) -> None:
        self.width = jax.eval_shape(basis, inputs).shape[1]
        self.chunk = min(len(inputs), CHUNK if on_cpu() else chunk_rows(self.width))
        self.cached = len(inputs) * self.width <= CACHED_NUMBERS
        self.stored = map_chunks(basis, inputs, self.chunk) if self.cached else inputs
        self.expand = (lambda features: features) if self.cached else basis

    def rows(self, index: jax.Array) -> jax.Array:
        return self.expand(self.stored[index])

    def map(self, function: Callable[[jax.Array], jax.Array]) -> jax.Array:
        """A row-wise `function` of the features."""
        return map_chunks(lambda x: function(self.expand(x)), self.stored, self.chunk)

    def times(self, weights: jax.Array) -> jax.Array:
        """Outputs [N, A] of `weights` [A, F]."""
        if self.cached:
            return self.stored @ weights.T
        return self.map(lambda features: features @ weights.T)

    def project(self, by_row: jax.Array) -> jax.Array:
        """The sum [A, F] over rows of `by_row` [N, A] times the features."""
        if self.cached:
            return by_row.T @ self.stored

        def add(index: jax.Array, total: jax.Array) -> jax.Array:
            row = index * self.chunk + jnp.arange(self.chunk)
            weights = by_row.at[row].get(mode="fill", fill_value=0)
            return total + weights.T @ self.rows(row.clip(max=len(by_row) - 1))

        zeros = jnp.zeros((by_row.shape[1], self.width), by_row.dtype)
        return jax.lax.fori_loop(0, -(-len(by_row) // self.chunk), add, zeros)


class ActionBlocks:
    """The rows in blocks of one action each, for sums of outer products."""

    def __init__(self, action: jax.Array, num_actions: int) -> None:
        size = min(max(32, len(action) // (4 * num_actions) // 32 * 32), CHUNK)
        blocks = group_by_action(action, num_actions, 1, size)
        self.row, self.filled = blocks.row.reshape(-1, size), blocks.filled.reshape(-1, size)
        self.action, self.num_actions = blocks.action.ravel(), num_actions
        self.used = (-(-blocks.counts // size)).sum()

    def gram(self, features: Callable[[jax.Array], jax.Array], weight: jax.Array) -> jax.Array:
        """Each action's sum [A, F, F] of the outer products of `features(row)`, by `weight`."""

        def add(block: jax.Array, total: jax.Array) -> jax.Array:
            row = self.row[block]
            phi = unfused(lambda: features(row), block)
            weighted = jnp.where(self.filled[block], weight[row], 0)[:, None] * phi
            return total.at[self.action[block]].add(weighted.T @ phi)

        width = jax.eval_shape(features, self.row[0]).shape[1]
        zeros = jnp.zeros((self.num_actions, width, width), weight.dtype)
        return jax.lax.fori_loop(0, self.used, add, zeros)
