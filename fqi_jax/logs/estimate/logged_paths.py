"""Two checks along the logged episodes. Neither assumes that the state holds all that matters."""

import numpy as np

from fqi_jax.logs.estimate.solution import Solution
from fqi_jax.logs.estimate.statistic import Statistic
from fqi_jax.logs.estimate.thresholds import FEW_PATHS


def doubly_robust(solved: Solution, importance: np.ndarray) -> tuple[Statistic, float]:
    """The model's value, plus its residuals by the weight of the path so far (Jiang and Li, 2016).

    The model's values stand for the rest of each path, and bring their own uncertainty. Their
    share of the decisions comes second.
    """
    episodes, log = solved.episodes, solved.episodes.log
    share = path = episodes.share
    weight, rest = np.zeros(len(importance)), np.zeros(log.size)
    for step, rows in enumerate(episodes.steps):
        longer = path.copy()
        longer[log.episode[rows]] *= importance[rows]
        if not longer.any() or (step and longer.sum() ** 2 < FEW_PATHS * (longer**2).sum()):
            np.add.at(rest, log.now[rows], path[log.episode[rows]] * episodes.reach[rows])
            break
        path = longer / longer.sum()
        weight[rows] = path[log.episode[rows]] * episodes.reach[rows]
    np.add.at(rest, log.then[episodes.last], (weight * episodes.discounts)[episodes.last])
    errors = weight * solved.residual
    found, shares = solved.mean(solved.values[episodes.start], rest)
    influence = found.influence + episodes.by_unit(-share * errors.sum(), errors)
    modelled = np.clip(shares.rows.sum() / solved.at_starts[1].rows.sum(), 0, 1)
    return found._replace(value=found.value + errors.sum(), influence=influence), float(modelled)


def unexplained_gain(logger: Solution, importance: np.ndarray) -> Statistic:
    """What one decision of the policy's does to the logged return, beyond what the next state's
    value under the `logger` says; summed over an episode.

    If the state holds all that matters, this is 0. It needs no product of importance weights.
    """
    episodes, log = logger.episodes, logger.episodes.log
    surprise = episodes.returns(logger.values) - log.cost
    surprise -= episodes.discounts * logger.values[log.then]
    share = episodes.share
    terms = share[log.episode] * episodes.reach * (importance - 1) * surprise
    return Statistic(float(terms.sum()), episodes.by_unit(-share * terms.sum(), terms))
