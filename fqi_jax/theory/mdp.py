"""Finite MDPs: exact values and occupancies, and sampling."""

from typing import Any

import jax
import jax.numpy as jnp

from fqi_jax._checks import Checks, as_array, check_count, check_shape, float_dtype
from fqi_jax._pytree import pytree
from fqi_jax.data import Transitions

ROUNDING = 1e-4


def _dot(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.matmul(a, b, precision="highest")


def _distribution(name: str, value: Any, shape: tuple[int, ...]) -> jax.Array:
    value, checks = as_array(name, value, float_dtype()), Checks()
    check_shape(name, value, shape)
    checks.require(name, value, value >= 0, "be at least 0")
    checks.require(f"the sum of {name}", value.sum(), abs(value.sum() - 1) < ROUNDING, "be 1")
    return jnp.asarray(value)


@pytree
class FiniteMDP:
    """A policy is a table of actions [S] or of probabilities [S, A]."""

    transition: Any  # [S, A, S]; what a row lacks of 1 is the chance that the episode ends
    cost: Any  # [S, A]
    start: Any  # [S]
    discount: Any
    coin: Any = False  # [S, A]; where true, `cost` is the chance of a last step that costs 1

    def __post_init__(self) -> None:
        checks, cost = Checks(), as_array("cost", self.cost, float_dtype())
        if cost.ndim != 2:
            raise ValueError(f"cost must have shape (states, actions), got {cost.shape}")
        checks.finite("cost", cost)
        moves = as_array("transition", self.transition, float_dtype())
        check_shape("transition", moves, (*cost.shape, len(cost)))
        checks.require("transition", moves, moves >= 0, "be at least 0")
        sums = moves.sum(-1)
        checks.require("the row sums of transition", sums, sums <= 1 + ROUNDING, "be at most 1")
        discount = checks.number("discount", self.discount, 0, 1)
        start = _distribution("start", self.start, cost.shape[:1])
        vars(self).update(transition=jnp.asarray(moves), cost=jnp.asarray(cost))
        vars(self).update(start=start, discount=discount)

    def bellman(self, f: jax.Array) -> jax.Array:
        """The optimality operator: Tf [S, A]."""
        return self.cost + self.discount * _dot(self.transition, f.min(-1))

    def optimal_q(self) -> jax.Array:
        """q* [S, A], by policy iteration."""

        def improve(carry: Any) -> Any:
            q = self.policy_q(carry[0].argmin(-1))
            return q, q.min(-1).sum(), carry[1]

        # Compare stored totals: a recomputed one can round differently, and never stop falling.
        first = improve((self.cost, jnp.full((), jnp.inf, self.cost.dtype)))
        return jax.lax.while_loop(lambda carry: carry[1] < carry[2], improve, first)[0]

    def policy_q(self, policy: Any) -> jax.Array:
        """The action values [S, A] of `policy`."""
        policy = self._probabilities(policy)
        value = jnp.linalg.solve(self._system(policy), (policy * self.cost).sum(-1))
        return self.cost + self.discount * _dot(self.transition, value)

    def value(self, policy: Any) -> jax.Array:
        """The expected discounted cost from `start`."""
        return (self._visits(policy) * self.cost).sum()

    def suboptimality(self, policy: Any) -> jax.Array:
        """`value(policy)` less the optimal value. Lemma B.4 gives it without cancellation."""
        q = self.optimal_q()
        return (self._visits(policy) * (q - q.min(-1, keepdims=True))).sum()

    def occupancy(self, policy: Any) -> jax.Array:
        """The discounted distribution [S, A] of the states and actions of `policy`."""
        visits = self._visits(policy)
        return visits / visits.sum()

    def state_distributions(self, policy: Any, steps: int) -> jax.Array:
        """The paper's eta_h [steps, S]: where `policy` is at each step, from the first."""
        moves = self._moves(self._probabilities(policy))
        return jax.lax.scan(lambda eta, _: (_dot(eta, moves), eta), self.start, length=steps)[1]

    def sample(self, key: jax.Array, n: int, mu: Any = None) -> Transitions:
        """Assumption 4.2: `n` independent rows, with pairs from `mu` [S, A] (default: uniform)."""
        check_count("n", n)
        states, actions = self.cost.shape
        if mu is None:
            mu = jnp.full((states, actions), 1 / (states * actions))
        mu = _distribution("mu", mu, (states, actions))
        pair_key, move_key, coin_key = jax.random.split(key, 3)
        pair = jax.random.choice(pair_key, states * actions, (n,), p=mu.ravel())
        obs, action = pair // actions, pair % actions
        cumulative = self.transition.reshape(-1, states).cumsum(-1)
        next_obs = _first_above(cumulative, pair, jax.random.uniform(move_key, (n,)))
        terminal, cost = next_obs == states, self.cost[obs, action]
        heads = jax.random.uniform(coin_key, (n,)) * (1 - cumulative[pair, -1]) < cost
        is_coin = jnp.broadcast_to(self.coin, self.cost.shape)[obs, action]
        cost = jnp.where(is_coin, terminal & heads, cost)
        return Transitions.from_arrays(obs, action, cost, next_obs, terminal, actions)

    def _probabilities(self, policy: Any) -> jax.Array:
        policy, actions = as_array("policy", policy), self.cost.shape[1]
        check_shape("policy", policy, self.cost.shape[:1], self.cost.shape)
        if policy.ndim == 2:
            return jnp.asarray(policy, self.cost.dtype)
        return jax.nn.one_hot(Checks().indices("policy", policy, 0, actions - 1), actions)

    def _moves(self, policy: jax.Array) -> jax.Array:
        return (policy[..., None] * self.transition).sum(1)

    def _system(self, policy: jax.Array) -> jax.Array:
        return jnp.eye(len(policy)) - self.discount * self._moves(policy)

    def _visits(self, policy: Any) -> jax.Array:
        policy = self._probabilities(policy)
        return jnp.linalg.solve(self._system(policy).T, self.start)[:, None] * policy


def _first_above(cumulative: jax.Array, row: jax.Array, draw: jax.Array) -> jax.Array:
    """Search each draw's own row by bisection, so that no [n, S] array is built."""
    size, count = cumulative.shape[1], jnp.zeros_like(row)
    for bit in reversed(range(size.bit_length())):
        trial = count + 2**bit
        count = jnp.where((trial <= size) & (cumulative[row, trial - 1] <= draw), trial, count)
    return count
