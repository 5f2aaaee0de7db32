"""Finite MDPs to test and to experiment on."""

from typing import Any

import jax
import jax.numpy as jnp

from fqi_jax._checks import Checks
from fqi_jax.models import FiniteClass
from fqi_jax.theory.mdp import FiniteMDP


def random_mdp(key: jax.Array, states: int = 6, actions: int = 3, discount: Any = 0.9) -> FiniteMDP:
    """Uneven transitions, and mostly small costs that keep every value in [0, 1]."""
    move_key, cost_key, start_key = jax.random.split(key, 3)
    moves = jax.nn.softmax(3 * jax.random.normal(move_key, (states, actions, states)))
    cost = (1 - discount) * jax.random.uniform(cost_key, (states, actions)) ** 3
    return FiniteMDP(moves, cost, jax.nn.softmax(jax.random.normal(start_key, (states,))), discount)


def two_functions(n: Any, discount: Any = None) -> tuple[FiniteMDP, jax.Array, FiniteClass]:
    """The problem on which squared loss misses the small-cost rate at `n` samples, its `mu`, and
    a class of a decoy and the truth. After Foster and Krishnamurthy (2021), Theorem 2.

    State 0 is common and state 1 rare; the decoy prefers action 1 in state 0. With a `discount`,
    costs are certain, as Assumption 4.2 asks: failures pass through state 2, and all ends in 3.
    """
    n = Checks().number("n", n, 65)  # below this, action 1 is the better one
    v = 1 / (8 * jnp.sqrt(n))
    tables = jnp.array([[[2 * v, v], [0.01, 0.01]], [[1 / n, v], [0.5, 0.5]]])
    start, coin = jnp.array([1 - 1 / n, 1 / n]), jnp.array([[True, False], [True, True]])
    if discount is None:
        mdp = FiniteMDP(jnp.zeros((2, 2, 2)), tables[1], start, 0.0, coin)
        return mdp, jnp.stack([start, start], 1) / 2, FiniteClass(tables)
    endings = jnp.array([[1.0, 1.0], [0.0, 0.0]])
    failure = jnp.concatenate([jnp.where(coin, tables[1], 0), jnp.zeros((2, 2))])
    moves = jnp.stack([0 * failure, 0 * failure, failure, 1 - failure], -1)
    cost = jnp.concatenate([jnp.where(coin, 0, discount * tables[1]), endings])
    mdp = FiniteMDP(moves, cost, jnp.pad(start, (0, 2)), discount)
    visits = jnp.concatenate([start, jnp.array([0.5, 0.5])])
    tables = jnp.concatenate([discount * tables, jnp.stack([endings, endings])], 1)
    return mdp, jnp.stack([visits, visits], 1) / 4, FiniteClass(tables)


def dial_mdp(
    key: jax.Array,
    optimal_cost: Any,
    *,
    states: int = 200,
    actions: int = 4,
    features: int = 8,
    discount: Any = 0.95,
) -> tuple[FiniteMDP, jax.Array]:
    """An MDP whose optimal value is `optimal_cost`, and features [S, F] of its states.

    q* is exactly a sigmoid of a linear function of the features. Each step leads to one of a few
    states or ends the episode, which then costs 0 or 1. Up to 80% of a value accrues later.
    """
    optimal_cost = Checks().number("optimal_cost", optimal_cost, 1e-9, 0.9)
    feature_key, weight_key, move_key = jax.random.split(key, 3)
    phi = jax.random.normal(feature_key, (states, features))
    weights = jax.random.normal(weight_key, (features, actions)) * 2 / features**0.5
    logits = jnp.matmul(phi, weights, precision="highest")

    def bisect(turn: jax.Array, offset: jax.Array) -> jax.Array:
        above = jax.nn.sigmoid(logits.min(-1) + offset).mean() > optimal_cost
        return offset + jnp.where(above, -32, 32) * 0.5**turn

    q = jax.nn.sigmoid(logits + jax.lax.fori_loop(0, 50, bisect, jnp.zeros(())))
    successors = jax.random.randint(move_key, (states, actions, 4), 0, states, jnp.int32)
    ahead = discount * q.min(-1)[successors].mean(-1)
    goes_on = jnp.minimum(0.8 * q / ahead, 0.9 * (1 - q))
    moves = goes_on[..., None] * jax.nn.one_hot(successors, states).mean(-2)
    return FiniteMDP(moves, q - goes_on * ahead, jnp.full(states, 1 / states), discount, True), phi
