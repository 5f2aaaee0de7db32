"""Which columns matter: those that the fit leans on, and those that its residuals point to."""

import math

import jax
import jax.numpy as jnp

from fqi_jax.models.linear.adaptive.features import Basis
from fqi_jax.models.linear.adaptive.matrix import ActionBlocks

SHARPNESS = 0.7
"""Relevance is this power of a variance. Below 1, a weak column is not crowded out."""

MAX_PAIRED = 384
"""Columns whose products are all tried against the residuals."""


def relevance_of(effects: jax.Array) -> jax.Array:
    """Shares [D] from the variances [D, K] that each column causes in K quantities."""
    shares = (effects / (effects.max(0, keepdims=True) + 1e-30) + 1e-8) ** SHARPNESS
    return (shares / shares.sum(0, keepdims=True)).mean(1)


def shuffled_effects(
    basis: Basis, weights: jax.Array, here: jax.Array, ahead: jax.Array, discount: jax.Array
) -> jax.Array:
    """How much shuffling each column moves the outputs [D, 2]: their level, and the actions' gaps.

    `here` and `ahead` [n, D] are the scores of some rows' states and next states. The level is
    taken less the next state's, because the targets echo the fit: a column that never changes
    would otherwise keep whatever weight chance gave it, times the horizon.
    """
    z = jnp.stack([here, ahead])[:, :, basis.columns]
    others = jnp.roll(z, len(here) // 2 + 1, 1)

    def outputs(position: jax.Array) -> jax.Array:
        mixed = jnp.where(jnp.arange(z.shape[2])[None, None] == position, others, z)
        return (basis.of_chosen(mixed.reshape(-1, z.shape[2])) @ weights.T).reshape(
            2, len(here), -1
        )

    every = jax.lax.map(outputs, jnp.arange(-1, z.shape[2]))
    change = every[1:] - every[:1]
    level = (change[:, 0] - discount * change[:, 1]).mean(-1)
    effects = jnp.stack([(level**2).mean(1), change[:, 0].var(-1).mean(1)], 1)
    return jnp.zeros((here.shape[1], 2), effects.dtype).at[basis.columns].set(effects)


def missed_effects(
    z: jax.Array, residual: jax.Array, weight: jax.Array, action: jax.Array,
    blocks: ActionBlocks, relevance: jax.Array,
) -> jax.Array:  # fmt: skip
    """The variance [D] of `residual` [N] that each column explains beyond chance, action by action.

    Columns are tried alone and in pairs, which finds an effect that only an interaction shows.
    """
    actions, total = blocks.num_actions, weight.sum()
    chosen = jax.nn.one_hot(action, actions, dtype=z.dtype) * weight[:, None]
    residual -= ((residual @ chosen) / (chosen.sum(0) + 1e-30))[action]
    centre = (weight @ jnp.tanh(z) / total)[None]

    def excess(sums: jax.Array, variances: jax.Array, tries: int) -> jax.Array:
        """A chi-squared statistic, less the most that so many tries would give by chance."""
        log = math.log(tries + 2) + 1
        chance = actions + 2 * math.sqrt(actions * log) + log
        return jnp.maximum((sums**2 / (variances + 1e-30)).sum(0) - chance, 0)

    paired = jax.lax.top_k(relevance, min(len(relevance), MAX_PAIRED))[1]

    def moments(squared: jax.Array) -> tuple[jax.Array, jax.Array]:
        def power(x: jax.Array) -> jax.Array:
            return jnp.where(squared, x**2, x)

        def factors(row: jax.Array) -> jax.Array:
            return power(jnp.tanh(z[row]) - centre)[:, paired]

        alone = (chosen * power(residual)[:, None]).T @ power(jnp.tanh(z) - centre)
        return alone, blocks.gram(factors, weight * power(residual))

    alone, pairs = jax.lax.map(moments, jnp.array([False, True]))
    found = excess(alone[0], alone[1], len(relevance))
    found = found.at[paired].max(excess(pairs[0], pairs[1], len(paired) ** 2 // 2).max(1))
    return found * (weight @ residual**2) / total**2
