"""Fitted Q evaluation (Le, Voloshin and Yue, 2019) by a few small networks.

They have no bias towards the logger. Each trains on its own resample of the episodes, so their
spread shows where the log leaves the values open. Layer normalisation and a sigmoid over the
possible returns keep them from running away. K counts the networks.
"""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fqi_jax._backend import running_on_host
from fqi_jax.logs.estimate import thresholds as t
from fqi_jax.logs.estimate.evidence import Evidence
from fqi_jax.logs.estimate.target import TargetPolicy

ADAM = optax.scale_by_adam(b2=0.99)


class Ensemble(NamedTuple):
    values: np.ndarray  # [K, M], of the states under the policy
    logged: np.ndarray  # [K, N], of the rows' own actions


class _Link(NamedTuple):
    """From outputs to values in standard units. At 0 it has the value 0 and the slope 1."""

    low: Any
    high: Any

    def __call__(self, outputs: jax.Array) -> jax.Array:
        span, low, high = self.high - self.low, self.low, self.high
        return low + span * jax.nn.sigmoid(jnp.log(-low / high) - outputs * span / (low * high))


class _Runs(NamedTuple):
    """Runs of consecutive rows, as [place in the run, run, ...]."""

    obs: Any
    next_obs: Any
    taken: Any  # one-hot
    next_chances: Any
    cost: Any
    discount: Any
    trace: Any  # the share of this row's error that the row before it inherits
    weight: Any


def fit_networks(of: Evidence, policy: TargetPolicy, second_opinion: bool = False) -> Ensemble:
    log, rng, obs = of.log, np.random.default_rng(of.seed), _inputs(of)
    chances = _widened(policy.chances(of.behaviour()))
    returns = of.episodes.returns(np.full(log.size, of.episodes.typical_value))
    middle = np.average(returns, weights=log.row_weight)
    unit = np.average((returns - middle) ** 2, weights=log.row_weight) ** 0.5 or 1.0
    low, high = np.abs((np.array(of.episodes.bounds()) - middle) / unit).clip(*t.LINK_ENDS)
    link = _Link(np.float32(-low), np.float32(high))
    # Retrace (Munos et al., 2016): real paths carry the values for as long as the policy agrees.
    agrees = policy.chance_of_logged(log) / of.behaviour.of_logged().clip(1e-12)
    agrees = (agrees + policy.left_over[log.now]).clip(max=1) * (log.row_weight > 0)
    columns = [
        x.astype(np.float32)
        for x in (
            (log.cost - middle * (1 - of.discounts)) / unit, of.discounts,
            agrees * ~log.opens * of.ratio / of.ratio.max(), of.behaviour.fitting_weights(),
        )
    ]  # fmt: skip
    rounds = _rounds(of, second_opinion)
    firsts = np.stack([_resample(rng, log.units, rounds) for _ in range(t.NETWORKS)], 1)
    params = _initial(rng, obs.shape[1], chances.shape[1])
    one_hot = np.eye(chances.shape[1], dtype=np.float32)

    with running_on_host():
        moments = optax.ScaleByAdamState(np.zeros(t.NETWORKS, np.int32), 0 * params, 0 * params)
        for done, first in enumerate(firsts):
            rows = (first[:, None] + np.arange(t.RUN)[:, None]) % len(log.cost)
            now, then = log.now[rows], log.then[rows]
            runs = _Runs(
                obs.take(now, 0), obs.take(then, 0), one_hot.take(log.action.codes[rows], 0),
                chances.take(then, 0), *(x[rows] for x in columns),
            )  # fmt: skip
            rate = np.float32(t.RATE * (1 - done / rounds))
            params, moments = _round(params, moments, runs, link, rate)

        found = Ensemble(*(np.empty((t.NETWORKS, n)) for n in (log.size, len(log.cost))))
        for start in range(0, log.size, t.CHUNK):
            states = np.arange(start, start + t.CHUNK).clip(max=log.size - 1)
            q = middle + unit * np.asarray(_values(params, obs[states], link, len(one_hot)), float)
            rows = np.flatnonzero((start <= log.now) & (log.now < start + t.CHUNK))
            found.values[:, states] = (q * chances[states]).sum(-1)
            found.logged[:, rows] = q[:, log.now[rows] - start, log.action.codes[rows]]
    return found


def _rounds(of: Evidence, second_opinion: bool) -> int:
    rounds = len(of.log.cost) // t.ROWS_PER_ROUND
    if second_opinion:
        horizon = of.episodes.reach.sum() / len(of.episodes.first)
        rounds = min(rounds, t.ROUNDS_PER_STEP * max(horizon, t.SHORT_HORIZON))
    return int(np.clip(rounds, *t.ROUNDS))


def _inputs(of: Evidence) -> np.ndarray:
    """Those that matter most to the forest, with their tails drawn in."""
    assert of.forest is not None
    obs = np.arcsinh(of.obs[:, np.argsort(-of.forest.importance)[: t.NETWORK_INPUTS]])
    return _widened((obs - obs.mean(0)) / obs.std(0).clip(1e-6))


def _widened(array: np.ndarray) -> np.ndarray:
    """With spare columns, so that most logs share one compiled program."""
    return np.pad(array.astype(np.float32), [(0, 0), (0, -array.shape[1] % 8)])


def _resample(rng: np.random.Generator, units: np.ndarray, rounds: int) -> np.ndarray:
    """The first row of each run [rounds, runs], by the Bayesian bootstrap (Rubin, 1981)."""
    weight = rng.exponential(size=units.max() + 1)[units]
    counts = rng.multinomial(rounds * t.RUNS, weight / weight.sum())
    return rng.permutation(np.repeat(np.arange(len(units)), counts)).reshape(rounds, -1)


def _kernel_shapes(inputs: int, actions: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise([inputs, *t.HIDDEN, actions + 1]))


def _initial(rng: np.random.Generator, inputs: int, actions: int) -> np.ndarray:
    """He's scale, and a last layer of zeros. Each network is one vector, of each layer's kernel
    and then its bias, so that Adam has one array to compile for."""
    parts = []
    for into, out in _kernel_shapes(inputs, actions):
        kernel = rng.normal(0, (2 / into) ** 0.5, (t.NETWORKS, into * out))
        parts += [kernel, np.zeros((t.NETWORKS, out))]
    parts[-2] *= 0
    return np.concatenate(parts, 1, dtype=np.float32)


def _outputs(params: jax.Array, obs: jax.Array, actions: int) -> jax.Array:
    """[B, A]. One head serves every action, so a rare one starts from the state's value."""
    shapes = _kernel_shapes(obs.shape[1], actions)
    parts = jnp.split(params, np.cumsum([(into + 1) * out for into, out in shapes[:-1]]))
    *hidden, last = (x.reshape(-1, out) for x, (_, out) in zip(parts, shapes, strict=True))
    for layer in hidden:
        layer -= layer.mean(1, keepdims=True)  # centres the units, at less cost
        units = obs @ layer[:-1] + layer[-1:]
        obs = jax.nn.relu(units * jax.lax.rsqrt((units**2).mean(1, keepdims=True) + 1e-5))
    heads = obs @ last[:-1] + last[-1:]
    return heads[:, :1] + heads[:, 1:]


@functools.partial(jax.jit, static_argnames="actions")
def _values(params: jax.Array, obs: jax.Array, link: _Link, actions: int) -> jax.Array:
    return link(jax.vmap(lambda own: _outputs(own, obs, actions))(params))


@jax.jit
def _round(params: Any, moments: Any, runs: _Runs, link: _Link, rate: Any) -> tuple[Any, Any]:
    """One backup of each network, and one pass of Adam over its rows."""

    def one(own: tuple[jax.Array, Any, _Runs]) -> tuple[jax.Array, Any]:
        params, moments, runs = own
        rows = runs.obs, runs.taken, _targets(params, runs, link), runs.weight
        batches = [x.reshape(-1, t.BATCH, *x.shape[2:]) for x in rows]
        return jax.lax.scan(update, (params, moments), batches)[0]

    def update(state: tuple[Any, Any], batch: list[jax.Array]) -> tuple[Any, None]:
        (params, moments), (obs, taken, target, weight) = state, batch
        actions = taken.shape[1]
        outputs, pullback = jax.vjp(lambda x: (_outputs(x, obs, actions) * taken).sum(1), params)
        slope = weight * (link(outputs) - target)  # of log-loss, up to a factor
        step, moments = ADAM.update(pullback(slope)[0], moments)
        return (params - rate * step, moments), None

    return jax.lax.map(one, (params, moments, runs))


def _targets(params: jax.Array, runs: _Runs, link: _Link) -> jax.Array:
    both = jnp.stack([runs.obs, runs.next_obs]).reshape(-1, runs.obs.shape[-1])
    q = link(_outputs(params, both, runs.taken.shape[-1])).reshape(2, *runs.taken.shape)
    own = (q[0] * runs.taken).sum(-1)
    error = runs.cost + runs.discount * (q[1] * runs.next_chances).sum(-1) - own

    def inherit(later: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        error, discount, trace = row
        return trace * (total := error + discount * later), total

    rows = error, runs.discount, runs.trace
    errors = jax.lax.scan(inherit, jnp.zeros_like(own[0]), rows, reverse=True)[1]
    return (own + errors).clip(link.low, link.high)
