"""Trees as arrays, so that a saved policy acts without the library that grew them."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from fqi_jax._checks import float_dtype
from fqi_jax._namespace import is_traced, on_host
from fqi_jax._pytree import pytree
from fqi_jax.models.tiles import over_rows, tile_rows

LEAVES, DEPTH = 31, 8
"""Of one tree, at most. A saved policy does not hold the depth, so it must never be lowered."""

NODES = 2 * LEAVES - 1

BLOCK = 32
"""Trees that one kernel walks at a time, so that their number compiles nothing."""


@pytree
class Ensemble:
    """K trees, in whole blocks. Node 0 is a root, and a leaf is its own left child."""

    column: jax.Array  # [K, NODES]
    threshold: jax.Array  # [K, NODES]; a greater input goes right, to the node after `left`
    left: jax.Array  # [K, NODES]
    value: jax.Array  # [K, NODES]
    action: jax.Array  # [K], whose output the tree adds to

    @classmethod
    def of(cls, trees: Sequence[tuple[int, dict[str, Any]]], room: int = 0) -> Self:
        """From each tree's action and LightGBM's description of it; padded to `room` trees."""
        count = -(-max(len(trees), room) // BLOCK) * BLOCK
        column, left = np.zeros((count, NODES), np.int16), np.zeros((count, NODES), np.int8)
        threshold, value = np.zeros((count, NODES)), np.zeros((count, NODES), float_dtype())
        action = np.zeros(count, np.int32)
        for k, (action[k], root) in enumerate(trees):
            nodes = [root]
            for at, node in enumerate(nodes):  # breadth first, so that siblings are neighbours
                if "leaf_value" in node:
                    left[k, at], value[k, at] = at, node["leaf_value"]
                else:
                    column[k, at], threshold[k, at] = node["split_feature"], node["threshold"]
                    left[k, at] = len(nodes)
                    nodes += node["left_child"], node["right_child"]
        return cls(column, _rounded_down(threshold), left, value, action)  # type: ignore[arg-type]

    @classmethod
    def of_leaf_numbers(cls, tree: Any) -> Self:
        """From one of scikit-learn's that was grown best first, and so has siblings together."""
        nodes, splits = np.arange(tree.node_count), tree.children_left >= 0
        left = np.where(splits, tree.children_left, nodes).astype(np.int16)
        column, threshold = tree.feature.clip(0).astype(np.int16), _rounded_down(tree.threshold)
        parts = (x[None] for x in (column, threshold, left, nodes.astype(float_dtype())))
        return cls(*parts, np.zeros(1, np.int32))  # type: ignore[call-arg,arg-type]

    def leaves(self, obs: np.ndarray) -> np.ndarray:
        """Each row's node [N] in the first tree."""
        column, threshold, left = (
            np.asarray(x)[0] for x in (self.column, self.threshold, self.left)
        )
        node, rows = np.zeros(len(obs), int), np.arange(len(obs))
        while len(rows := rows[left[node[rows]] > node[rows]]):
            at = node[rows]
            node[rows] = left[at] + (obs[rows, column[at]] > threshold[at])
        return node

    def __call__(self, obs: Any, actions: int) -> Any:
        """Each action's sum [N, A] of its trees, at flat observations [N, D]."""
        trees = on_host(self)
        blocks = jax.tree.map(lambda x: x.reshape(-1, BLOCK, *x.shape[1:]), trees)
        if is_traced(self, obs):
            return jax.lax.map(lambda block: _walk(block, obs, np.eye(actions)), blocks).sum(0)
        total, identity = np.zeros((len(obs), actions), obs.dtype), np.eye(actions, dtype=obs.dtype)
        if not len(trees.action):
            return total
        each = [jax.tree.map(lambda x, k=k: x[k], blocks) for k in range(len(blocks.action))]

        def of_tile(tile: Any) -> Any:
            return np.sum(on_host([_walk(block, tile, identity) for block in each]), 0)

        return over_rows(of_tile, tile_rows(1) // 4, obs)


@jax.jit
def _walk(trees: Ensemble, obs: jax.Array, identity: jax.Array) -> jax.Array:
    def at(table: jax.Array, index: jax.Array) -> jax.Array:
        return jnp.take_along_axis(table, index, 1, mode="promise_in_bounds")

    def descend(_: Any, node: jax.Array) -> jax.Array:
        inputs = at(obs, at(trees.column, node).T.astype(np.int32)).T
        left = at(trees.left, node).astype(np.int32)
        return left + ((inputs > at(trees.threshold, node)) & (left > node))

    leaf = jax.lax.fori_loop(0, DEPTH, descend, jnp.zeros((BLOCK, len(obs)), np.int32))
    return jnp.matmul(at(trees.value, leaf).T, identity[trees.action], precision="highest")


def _rounded_down(threshold: np.ndarray) -> np.ndarray:
    """So that each input falls on the same side as of the exact threshold."""
    with np.errstate(over="ignore"):
        near = threshold.astype(float_dtype())
    return np.where(near > threshold, np.nextafter(near, -np.inf), near)
