"""The choices that differ between a CPU and an accelerator, and reductions across devices."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from fqi_jax._pytree import pytree, static


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def chunk_rows(row_size: int) -> int:
    """Rows to process at once: what a CPU's cache holds, or enough to fill an accelerator."""
    return max(2048, (2**18 if on_cpu() else 2**26) // row_size)


def least(x: jax.Array) -> jax.Array:
    """The minimum over the last axis. Unrolled if that is short, to fuse with its neighbours."""
    if x.shape[-1] > 8:
        return x.min(-1)
    return functools.reduce(jnp.minimum, [x[..., i] for i in range(x.shape[-1])])


def unfused(compute: Callable[[], Any], non_negative: jax.Array) -> Any:
    """`compute()`, written to memory before anything uses it.

    On a CPU, XLA drops optimisation barriers before it fuses, and does not vectorise a fusion
    that slices or reshapes. It cannot fuse across a branch, even one that is always taken.
    """
    if not on_cpu():
        return compute()
    shapes = jax.eval_shape(compute)
    return jax.lax.cond(non_negative >= 0, compute, lambda: jax.tree.map(jnp.zeros_like, shapes))


def lanes_in_turn(function: Callable[..., Any]) -> Callable[..., Any]:
    """On a CPU, make vmap loop over its lanes: in lockstep, each waits for the slowest."""
    return jax.custom_batching.sequential_vmap(function) if on_cpu() else function


def map_chunks(function: Callable[[Any], Any], rows: Any, size: int) -> Any:
    """Apply a row-wise `function` to the arrays in `rows`, `size` rows at a time."""
    total = len(jax.tree.leaves(rows)[0])
    if total <= 2 * size:
        return function(rows)
    chunks = -(-total // size)
    size = -(-total // chunks)

    def chunk_at(start: Any) -> Any:
        def sliced() -> Any:
            return jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), rows)

        return function(unfused(sliced, start))

    # The last chunk's start is clamped, so it overlaps its neighbour instead of being padded.
    def fill(chunk: jax.Array, whole: Any) -> Any:
        return jax.tree.map(
            lambda into, part: jax.lax.dynamic_update_slice_in_dim(into, part, chunk * size, 0),
            whole,
            chunk_at(chunk * size),
        )

    shapes = jax.eval_shape(chunk_at, 0)
    empty = jax.tree.map(lambda x: jnp.zeros((total, *x.shape[1:]), x.dtype), shapes)
    return jax.lax.fori_loop(0, chunks, fill, empty)


@pytree
class Shards:
    """Combines partial results when the rows are split over the mesh axis `axis`."""

    axis: str | None = static(default=None)

    def sum(self, tree: Any) -> Any:
        return tree if self.axis is None else jax.lax.psum(tree, self.axis)

    def max(self, tree: Any) -> Any:
        return tree if self.axis is None else jax.lax.pmax(tree, self.axis)
