"""Taking out of a log the confounding by columns that the policy may not read.

Within each state, importance weights give every action the same mix of those columns. Their effect
on the cost is also subtracted, as a control variate, so that rough weights leave little bias.
"""

import numpy as np

from fqi_jax.logs.doubts import doubt
from fqi_jax.logs.fit.thresholds import AVERAGED_ACTIONS, CELL_ROWS, MOST_UNSEEN, RARE
from fqi_jax.logs.log import Log
from fqi_jax.logs.nuisance.behaviour import BehaviourPolicy
from fqi_jax.logs.nuisance.encoders import Standardiser, StateNumbers
from fqi_jax.logs.nuisance.regression import Predict, cross_predict, nested_folds


def deconfounded(log: Log, seed: int) -> Log:
    """With propensities and costs in place of its columns to `adjust` for."""
    if not log.adjust:
        return log
    wide, cost, found = log.adjusted(), log.cost, log.diagnostics
    counted = wide.recurrence.states * len(log.action.names) * CELL_ROWS <= log.copies.sum()
    own, every = (
        (StateNumbers if counted else Standardiser).of(x)(x.states)[0] for x in (log, wide)
    )
    if not counted:
        cost = cost - _effect(log, own[log.now], every[log.now], seed)
    usual, given = (BehaviourPolicy.of(log, obs)(log.now) for obs in (own, every))
    if np.average((usual * (given < RARE * usual)).sum(1), weights=log.row_weight) > MOST_UNSEEN:
        found += (doubt("adjust-overlap", columns=", ".join(log.roles.adjust)),)
    propensity = np.maximum(given, RARE / 2 * usual)[np.arange(len(cost)), log.action.codes]
    propensity = propensity.clip(1e-6) if log.propensity is None else log.propensity
    return log.but(cost=cost, propensity=propensity, adjust=(), diagnostics=found)


def _effect(log: Log, own: np.ndarray, every: np.ndarray, seed: int) -> np.ndarray:
    """What the columns add to each row's cost [N], whatever its action: 0 in a state's mean."""
    counts, weight = np.bincount(log.action.codes, log.row_weight), log.row_weight
    common, flags = np.argsort(-counts)[:AVERAGED_ACTIONS], np.eye(len(counts), dtype=every.dtype)

    def over_actions(model: Predict, rows: np.ndarray) -> np.ndarray:
        each = (np.hstack([every[rows], np.tile(flags[a], (rows.sum(), 1))]) for a in common)
        return np.average(list(map(model, each)), 0, counts[common])

    seen, split = np.hstack([every, flags[log.action.codes]]), nested_folds(log.units, weight, seed)
    level = cross_predict(seen, log.cost, weight, split, over_actions)
    return level - cross_predict(own, level, weight, split)
