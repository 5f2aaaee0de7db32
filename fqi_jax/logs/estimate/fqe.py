"""Fitted Q evaluation with the self-tuning model: first values, and the features that matter."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from fqi_jax._backend import running_on_host
from fqi_jax.algorithms.problem import Problem
from fqi_jax.logs.estimate.target import TargetPolicy
from fqi_jax.logs.estimate.thresholds import CHUNK, LEAST_PENALTY, NEGLIGIBLE, WEAKER
from fqi_jax.logs.fit.candidate import run
from fqi_jax.logs.nuisance.behaviour import BehaviourPolicy
from fqi_jax.logs.nuisance.regression import folds
from fqi_jax.models import Adaptive
from fqi_jax.models.tiles import over_rows, tile_rows


class FittedQ(NamedTuple):
    q: np.ndarray  # [M, A]
    features: np.ndarray  # [M, F], without the constant
    penalty: np.ndarray  # [F], in rows

    def basis(
        self, values: np.ndarray, lost: np.ndarray
    ) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
        """For a correction: the features of some states, with a broken line in a policy's `values`
        [M] for what they miss, and the chance [M] that it leaves over. Also their penalties."""
        level = (values - values.mean()) / (values.std() + 1e-6 * np.abs(values).max() + 1e-300)
        hinges = [np.abs(level - knot) / 2 for knot in np.quantile(level, [0.2, 0.5, 0.8])]
        own = np.stack([np.ones(len(level)), level, *hinges, lost], 1).astype(np.float32)
        penalty = np.concatenate([[1e-6], np.ones(own.shape[1] - 1), self.penalty])
        return lambda states: np.concatenate([own[states], self.features[states]], 1), penalty


def cross_fit_q(
    logger: BehaviourPolicy, obs: np.ndarray, policy: TargetPolicy, seed: int
) -> FittedQ:
    """For single decisions: each half's values from the other half. A model that has seen a rare
    action's row leaves no residual there, and so nothing to correct its bias with."""
    log = logger.log
    half = folds(log.episode, log.row_weight, 2, seed) == 0
    first, second = (fit_q(logger, obs, policy, 0, seed, rows) for rows in (half, ~half))
    seen = np.bincount(log.now, half, log.size) > 0
    return first._replace(q=np.where(seen[:, None], second.q, first.q))


def fit_q(
    logger: BehaviourPolicy, obs: np.ndarray, policy: TargetPolicy, discount: float, seed: int,
    rows: np.ndarray | bool = True,
) -> FittedQ:  # fmt: skip
    """On some `rows` [N]. Whatever chance `policy` leaves over goes to the logger's own choice."""
    log, actions = logger.log, len(logger.log.action.names)
    if actions > Adaptive.max_actions:
        nothing = np.zeros((len(obs), actions), np.float32)
        return FittedQ(nothing, np.tanh(obs), np.ones(obs.shape[1]))
    chances, weight = policy.chances(logger()), logger.fitting_weights() * rows
    data, rate = log.but(weight=weight).encoded(obs, discount)
    problem = Problem.of(data, "log", model=Adaptive(0), discount=rate)
    result = run(problem, data, seed, chances[log.then].astype(data.cost.dtype))
    params = result.policy.params

    with running_on_host():
        features = over_rows(functools.partial(Adaptive.features, params), tile_rows(actions), obs)
        params = jax.device_get(params)
        outputs = features @ params.weights.T
        q, share = params.scale.values(outputs), params.scale.share(outputs)
    share = share[log.now, log.action.codes]
    curvature = np.average(share * (1 - share), weights=weight) + 1e-12
    prior = 1 / np.asarray(params.penalty, float)[:, 1:]
    penalty = 1 / (prior[0] + prior[1:].mean(0)) / curvature / WEAKER + LEAST_PENALTY
    useful = weight.sum() * features[:CHUNK, 1:].var(0) > NEGLIGIBLE * penalty
    return FittedQ(q, features[:, 1:][:, useful], penalty[useful])
