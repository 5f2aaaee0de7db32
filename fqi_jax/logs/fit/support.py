"""Finding the actions that a logger takes in each kind of state."""

import numpy as np

from fqi_jax.logs.log import Log
from fqi_jax.logs.nuisance.behaviour import BehaviourPolicy, logger_tree
from fqi_jax.logs.policy.support import Support
from fqi_jax.models.trees.ensemble import Ensemble


def support_of(log: Log, obs: np.ndarray, amounts: np.ndarray | None = None) -> Support | None:
    """None if the logger may take any action anywhere. Between two `amounts` [A] that it
    takes, a curve needs no rows."""
    tree = logger_tree(log, obs)
    logger = BehaviourPolicy.in_strata(log, tree.apply(obs), log.masks()[0])
    masks = np.ones((tree.tree_.node_count, len(log.action.names)), bool)
    masks[: len(logger.preference)] = ~logger.never()
    if amounts is not None:
        low, high = (
            end.reduce(np.where(masks, amounts, np.nan), 1)[:, None] for end in (np.fmin, np.fmax)
        )
        masks = (low <= amounts) & (amounts <= high)
    return None if masks.all() else Support(Ensemble.of_leaf_numbers(tree.tree_), masks)
