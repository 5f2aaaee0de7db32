"""Behaviour cloning: the logger's usual action, closely enough to act on.

A plain logit must explain the logger's random moves too, and so blurs its rule. Here they have a
term of their own: with some chance the logger explores, and any allowed action is as likely.
"""

import functools

import numpy as np
from scipy import linalg, optimize, special

from fqi_jax.logs.fit.thresholds import CLONE_CURVATURE, CLONE_RIDGE, CLONE_ROWS, CLONE_STEPS
from fqi_jax.logs.log import Log, sample_rows
from fqi_jax.models import Adaptive
from fqi_jax.models.linear.adaptive.fitted import AdaptiveParams
from fqi_jax.models.tiles import over_rows, tile_rows


def cloned_habit(
    params: AdaptiveParams, log: Log, obs: np.ndarray, masks: np.ndarray | None
) -> np.ndarray:
    """Weights [A, F] of each action's logit, on the features of `params`."""
    rows, actions = sample_rows(len(log.cost), CLONE_ROWS), len(log.action.names)
    state, chosen = log.now[rows], log.action.codes[rows] == np.arange(actions)[:, None]
    allowed = chosen | (True if masks is None else masks[state].T)
    weight = log.row_weight[rows] * log.copies.sum() / log.row_weight.sum()
    expand = functools.partial(Adaptive.features, params)
    features = over_rows(expand, tile_rows(actions), obs[state])
    cast = functools.partial(np.asarray, dtype=features.dtype)
    barred, at_random = cast(np.where(allowed, 0, -np.inf).T), 1 / allowed.sum(0)
    chosen = cast(chosen, order="C")

    scaled = features * cast(np.sqrt(CLONE_CURVATURE * weight))[:, None]
    spread, axes = linalg.eigh((scaled.T @ scaled).astype(float))
    whiten, unit = (
        axes / np.sqrt(spread.clip(0) + CLONE_RIDGE),
        (CLONE_CURVATURE * weight.sum()) ** -0.5,
    )

    def weights_at(point: np.ndarray) -> np.ndarray:
        return point[1:].reshape(actions, -1) @ whiten.T

    def loss_and_slope(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights, epsilon = weights_at(point), special.expit(unit * point[0])
        meant = special.softmax((features @ cast(weights).T + barred).T.copy(), 0)
        by_rule = (1 - epsilon) * (meant * chosen).sum(0)
        chance = by_rule + epsilon * at_random + 1e-30
        deliberate = weight * by_rule / chance
        pull = (cast(deliberate) * (meant - chosen)) @ features + CLONE_RIDGE * weights
        by_epsilon = unit * (deliberate.sum() - (1 - epsilon) * weight.sum())
        loss = CLONE_RIDGE / 2 * (weights**2).sum() - weight @ np.log(chance)
        return loss, np.append(by_epsilon, pull @ whiten)

    start = np.append(-1 / unit, np.zeros(actions * len(whiten)))
    found = optimize.minimize(
        loss_and_slope, start, method="L-BFGS-B", jac=True, options={"maxiter": CLONE_STEPS}
    )
    return cast(weights_at(found.x))
