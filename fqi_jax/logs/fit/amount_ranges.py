"""Where a logger's amounts lie in each state: their mean, and two quantiles of its errors."""

from typing import Any

import numpy as np

from fqi_jax._checks import float_dtype
from fqi_jax.logs.fit.thresholds import RANGE_ROWS, TAIL
from fqi_jax.logs.log import Log
from fqi_jax.logs.nuisance.regression import boosted, nested_folds
from fqi_jax.logs.policy.amounts import Ranges
from fqi_jax.models.trees.ensemble import Ensemble


def levels_of(log: Log) -> np.ndarray:
    """The amount [A] that each action stands for."""
    assert log.amount is not None
    if log.schema.preparation.levels:
        return np.array(log.action.names, float)
    return log.amount[np.unique(log.action.codes, return_index=True)[1]]


def logged_ranges(log: Log, obs: np.ndarray, seed: int) -> Ranges:
    rank = np.argsort(np.argsort(levels_of(log))).astype(float_dtype())
    seen, taken, weight = obs[log.now], rank[log.action.codes], log.row_weight
    held = nested_folds(log.units, weight, seed)[0] == 0
    leaf = int(np.clip(len(taken) // 10, *RANGE_ROWS))

    def grown(start: np.ndarray, **settings: Any) -> tuple[list[dict[str, Any]], np.ndarray]:
        found = boosted(seen, taken, weight, held, start, min_data_in_leaf=leaf, **settings)
        if found is None:
            return [], start
        trees = [tree["tree_structure"] for tree in found.dump_model()["tree_info"]]
        return trees, start + found.predict(seen)

    mean = np.average(taken, weights=weight)
    middle, expected = grown(np.full(len(taken), mean), objective="l2")
    trees, start = list[tuple[int, Any]](), np.zeros(2, rank.dtype)
    for end, share in enumerate((TAIL, 1 - TAIL)):
        margin = np.quantile(taken - expected, share, weights=weight, method="inverted_cdf")
        own = grown(expected + margin, objective="quantile", alpha=share)[0]
        trees, start[end] = trees + [(end, root) for root in middle + own], mean + margin
    return Ranges(Ensemble.of(trees), start, rank)
