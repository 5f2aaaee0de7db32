"""The actions that the logger takes in states like each one. A policy keeps to them, since a
model is often sure of itself where it has no rows."""

from typing import Any, Self

import numpy as np

from fqi_jax._pytree import pytree
from fqi_jax.logs.log import Log
from fqi_jax.logs.nuisance import BehaviourPolicy
from fqi_jax.logs.nuisance.behaviour import logger_tree
from fqi_jax.models.trees.ensemble import Ensemble


@pytree
class Support:
    tree: Ensemble  # of one tree, of any depth, whose leaves hold their own numbers
    masks: Any  # [nodes, A]

    @classmethod
    def of(cls, log: Log, obs: np.ndarray, amounts: np.ndarray | None = None) -> Self | None:
        """None if the logger may take any action anywhere. Between two `amounts` [A] that it
        takes, a curve needs no rows."""
        tree = logger_tree(log, obs)
        logger = BehaviourPolicy.in_strata(log, tree.apply(obs), log.masks()[0])
        masks = np.ones((tree.tree_.node_count, len(log.action.names)), bool)
        masks[: len(logger.preference)] = ~logger.never()
        if amounts is not None:
            low, high = (
                end.reduce(np.where(masks, amounts, np.nan), 1)[:, None]
                for end in (np.fmin, np.fmax)
            )
            masks = (low <= amounts) & (amounts <= high)
        return None if masks.all() else cls(Ensemble.of_leaf_numbers(tree.tree_), masks)

    def narrowed(self, obs: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """The `masks` [N, A] within the support; or as they are, where they allow none of it."""
        supported = np.asarray(self.masks)[self.tree.leaves(obs)]
        if masks is None:
            return supported
        return np.where((both := masks & supported).any(1, keepdims=True), both, masks)
