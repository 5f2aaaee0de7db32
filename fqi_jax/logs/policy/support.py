"""The actions that the logger takes in states like each one. A policy keeps to them, since a
model is often sure of itself where it has no rows."""

from typing import Any

import numpy as np

from fqi_jax._pytree import pytree
from fqi_jax.models.trees.ensemble import Ensemble


@pytree
class Support:
    tree: Ensemble  # of one tree, of any depth, whose leaves hold their own numbers
    masks: Any  # [nodes, A]

    def narrowed(self, obs: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """The `masks` [N, A] within the support; or as they are, where they allow none of it."""
        supported = np.asarray(self.masks)[self.tree.leaves(obs)]
        if masks is None:
            return supported
        return np.where((both := masks & supported).any(1, keepdims=True), both, masks)
