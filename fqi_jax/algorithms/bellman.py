"""Bellman targets: the first half of every algorithm here."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from fqi_jax._backend import chunk_rows, map_chunks
from fqi_jax.data import Transitions
from fqi_jax.losses import Loss
from fqi_jax.models import TableModel
from fqi_jax.policy import Policy


class Targets(NamedTuple):
    target: jax.Array  # [N, W], in the form that the loss regresses on
    value: jax.Array  # [N], the target as a cost
    clipped: jax.Array  # [N]
    unsupported: jax.Array  # [N], true where the next state offered nothing to back up


def bellman_target(loss: Loss, cost: jax.Array, discount: jax.Array, ahead: jax.Array) -> Targets:
    """Targets for `cost + discount * ahead`, where `ahead` [..., W] is the next state's forecast.

    `discount` is 0 in terminal rows.
    """
    chex.assert_equal_shape([cost, discount, ahead[..., 0]])
    value = cost + discount * loss.mean(ahead)
    clipped = none = jnp.zeros_like(value, bool)
    if loss.clips:
        low, high = loss.value_range
        rounding = 1e-6 * (high - low)
        clipped = (value < low - rounding) | (value > high + rounding)
        value = jnp.clip(value, low, high)
    return Targets(loss.target(cost, discount, ahead), value, clipped, none)


def backup(
    policy: Policy,
    rows: Transitions,
    discount: jax.Array,
    *,
    follow: jax.Array | None = None,
    judge: Policy | None = None,
) -> Targets:
    """Targets for `rows`, with `policy` valuing the next states.

    The next action is the best one; or the one that `judge` prefers (double Q); or is given by
    `follow`, as actions [N] or probabilities [N, A] (fitted Q evaluation).
    """

    def look_ahead(next_rows: Any) -> tuple[jax.Array, jax.Array]:
        return _next_forecast(policy, judge, *next_rows)

    model = policy.model
    if isinstance(model, TableModel) and rows.next_allowed is None and follow is None:
        per_state = look_ahead((jnp.arange(model.states), None, None))
        ahead, supported = jax.tree.map(lambda x: x[rows.next_obs], per_state)
    else:
        size = chunk_rows(model.row_size(policy.params))
        ahead, supported = map_chunks(look_ahead, (rows.next_obs, rows.next_allowed, follow), size)
    discount = jnp.where(rows.terminal, 0, discount)
    targets = bellman_target(policy.link, rows.cost, jnp.where(supported > 0, discount, 0), ahead)
    return targets._replace(unsupported=(supported < 1 - 1e-4) & (discount > 0))


def _next_forecast(
    policy: Policy, judge: Policy | None, obs: jax.Array, allowed: Any, follow: Any
) -> tuple[jax.Array, jax.Array]:
    """The forecast [N, W], and the share [N] of the next action that the data support."""
    link = policy.link
    outputs, candidates = policy.outputs(obs, allowed)
    if follow is None:
        opinion = None if judge is None else judge.outputs(obs)[0]
        supported = jnp.broadcast_to(candidates.any(-1), len(obs)).astype(outputs.dtype)
        return link.forecast(link.best(outputs, candidates, opinion)), supported
    if follow.ndim == 1:
        follow = jax.nn.one_hot(follow, policy.num_actions, dtype=outputs.dtype)
    share = jnp.where(candidates, follow, 0)
    supported = share.sum(-1)
    share /= jnp.where(supported > 0, supported, 1)[:, None]
    return (share[..., None] * link.forecast(outputs)).sum(-2), supported
