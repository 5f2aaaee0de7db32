"""Rows regrouped into blocks that each hold one action.

A block meets only its own action's weights, which saves a factor of A over masking. Whatever
the logging policy, N rows fit into N / B + A blocks of B, so the shapes are static.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fqi_jax._backend import chunk_rows

WORD = 32


class Blocks(NamedTuple):
    """C chunks of K blocks of B slots."""

    row: jax.Array  # [C, K, B], the row in each slot
    filled: jax.Array  # [C, K, B], false in padding
    action: jax.Array  # [C, K]
    counts: jax.Array  # [A], rows per action

    def gather(self, column: jax.Array) -> jax.Array:
        """`column` [N, ...] as [C, K, B, ...]."""
        return column.at[self.row].get(mode="promise_in_bounds")


def group_by_action(action: jax.Array, num_actions: int, row_size: int) -> Blocks:
    rows = len(action)
    size = 2 ** min(10, max(3, round(math.log2(8 * rows / num_actions) / 2)))
    needed = (rows + num_actions * (size - 1)) // size
    chunks = max(1, needed * size // chunk_rows(row_size))
    shape = (chunks, -(-needed // chunks), size)

    slot, counts, first_block = _slots(action, num_actions, size)
    row = jnp.zeros(math.prod(shape), jnp.int32).at[slot].set(
        jnp.arange(rows, dtype=jnp.int32), mode="promise_in_bounds", unique_indices=True
    )  # fmt: skip
    block = jnp.arange(shape[0] * shape[1], dtype=jnp.int32)
    owner = (block[:, None] >= first_block[None, 1:]).sum(1, dtype=jnp.int32)
    occupied = counts[owner] - (block - first_block[owner]) * size
    filled = jnp.arange(size)[None] < occupied[:, None]
    return Blocks(row.reshape(shape), filled.reshape(shape), owner.reshape(shape[:2]), counts)


def _slots(action: jax.Array, num_actions: int, size: int) -> tuple[jax.Array, ...]:
    """A counting sort. Counting the bits of 32 rows at a time shortens its slow cumulative sum."""
    clamped = jnp.clip(action, 0, num_actions - 1)
    words = jnp.pad(clamped, (0, -len(action) % WORD), constant_values=-1).reshape(1, -1, WORD)
    chosen = words == jnp.arange(num_actions, dtype=jnp.int32)[:, None, None]
    bit = (jnp.uint32(1) << jnp.arange(WORD, dtype=jnp.uint32))[None, None]
    bits = jnp.where(chosen, bit, 0).sum(-1, dtype=jnp.uint32)
    per_word = jax.lax.population_count(bits).astype(jnp.int32)
    running = jnp.cumsum(per_word, 1)
    counts = running[:, -1]
    blocks = -(-counts // size)
    first_block = jnp.cumsum(blocks) - blocks
    start = first_block[:, None] * size + running - per_word
    within = jax.lax.population_count(bits[..., None] & (bit - 1)).astype(jnp.int32)
    slot = jnp.where(chosen, start[..., None] + within, 0).sum(0, dtype=jnp.int32)
    return slot.ravel()[: len(action)], counts, first_block
