"""From raw columns to features, most of which go to the columns that matter."""

import itertools
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from fqi_jax._backend import map_chunks
from fqi_jax._fast_math import cos_turns
from fqi_jax._pytree import pytree

CHUNK = 1024
"""Rows whose features are made at once."""

KNOTS, EXTREME_SCORE = 48, 3.4
MAX_COLUMNS, MAX_CURVED, MAX_CROSSED = 128, 10, 6
HINGES, STEPS = (-1.0, 0.0, 1.0), 8
REACH = 1.5
"""The cosines' typical frequency, in radians per standard deviation of all the columns together."""

GOLDEN = (5**0.5 - 1) / 2
"""Its multiples spread the phases evenly."""

LINEAR, HINGE, STEP, PRODUCT, COSINE, CONSTANT = range(6)


def representative_rows(weight: jax.Array, count: int) -> jax.Array:
    """`count` rows, taken in proportion to `weight` and spread evenly through the log."""
    # An even stride could keep in step with the episodes' length.
    jitter = np.random.default_rng(0).uniform(0.01, 0.99, count)
    running, marks = jnp.cumsum(weight), (np.arange(count) + jitter) / count
    return jnp.searchsorted(running, marks * running[-1]).clip(max=len(weight) - 1)


@pytree
class Scores:
    """Replaces each number by the Gaussian score of its rank, so units and tails do not matter."""

    knots: jax.Array  # [D, KNOTS]
    scores: jax.Array  # [D, KNOTS]
    cuts: jax.Array  # [D, STEPS], scores that split the rows evenly
    graded: jax.Array  # [D], whether the column has more than two values

    @classmethod
    def of(cls, sample: jax.Array) -> Self:
        ordered, count = jnp.sort(sample.T, 1), len(sample)
        marks = np.linspace(-EXTREME_SCORE, EXTREME_SCORE, KNOTS)
        shares = np.append([math.erfc(-x / 2**0.5) / 2 for x in marks], _even_shares())
        values = ordered[:, (shares * count).astype(int)]
        below, upto = (
            jax.vmap(lambda column, x, side=side: jnp.searchsorted(column, x, side))(
                ordered, values
            )
            for side in ("left", "right")
        )
        scores = ndtri(((below + upto) / (2 * count)).astype(sample.dtype))  # ties share a rank
        knots = values[:, :KNOTS]
        graded = (jnp.diff(knots, axis=1) > 0).sum(1) > 1
        # The margin keeps a value that sits on a cut on the same side, however it is rounded.
        return cls(knots, scores[:, :KNOTS], scores[:, KNOTS:] + 1e-3, graded)

    def __call__(self, obs: jax.Array) -> jax.Array:
        """The scores [N, D] of `obs` [N, ...]."""
        interpolate = jax.vmap(jnp.interp, (1, 0, 0), 1)
        flat = obs.reshape(len(obs), -1).astype(self.knots.dtype)
        return map_chunks(lambda x: interpolate(x, self.knots, self.scores), flat, 8 * CHUNK)


def _even_shares() -> np.ndarray:
    return np.arange(1, STEPS + 1) / (STEPS + 1)


class Waves(NamedTuple):
    """One draw of the cosines. It is kept for a whole fit, and only stretched."""

    frequency: jax.Array  # [D, M], in turns
    phase: jax.Array  # [M]

    @classmethod
    def draw(cls, key: jax.Array, columns: int, count: int) -> Self:
        bandwidth = jnp.exp(jnp.linspace(-0.7, 0.7, count)) * REACH / (2 * jnp.pi)
        frequency = jax.random.normal(key, (columns, count)) * bandwidth[None]
        return cls(frequency, jnp.arange(count) * GOLDEN % 1)


@pytree
class Basis:
    """A constant; a line in each of L columns; hinges and steps in C of them; products; cosines."""

    columns: jax.Array  # [L], the most relevant first
    curved: jax.Array  # [C], positions in `columns`
    graded: jax.Array  # [C], false where a line says all there is to say
    cuts: jax.Array  # [C, STEPS]
    frequency: jax.Array  # [L, M]
    phase: jax.Array  # [M]

    @classmethod
    def of(cls, relevance: jax.Array, scores: Scores, waves: Waves) -> Self:
        """`relevance` [D] sums to 1. An irrelevant column fades out of the cosines."""
        share, columns = jax.lax.top_k(relevance, min(len(relevance), MAX_COLUMNS))
        graded = scores.graded[columns]
        curved = jax.lax.top_k(jnp.where(graded, share, -1), min(len(columns), MAX_CURVED))[1]
        frequency = waves.frequency[columns] * jnp.sqrt(share)[:, None]
        cuts = scores.cuts[columns[curved]]
        return cls(columns, curved, graded[curved], cuts, frequency, waves.phase)

    def __call__(self, z: jax.Array) -> jax.Array:
        """Features [N, F] of the scores `z` [N, D]."""
        return self.of_chosen(z[:, self.columns])

    def of_chosen(self, z: jax.Array) -> jax.Array:
        """The same, from the scores [N, L] of `columns` alone. Each feature is roughly centred."""
        strong, on = z[:, self.curved], self.graded[None].astype(z.dtype)
        hinges = [on * (jnp.abs(strong - at) - 0.8 - 0.36 * abs(at)) / 2 for at in HINGES]
        above = jnp.tile(strong, STEPS) > self.cuts.T.reshape(1, -1)
        steps = jnp.tile(on, STEPS) * jnp.where(above, 0.25, -0.25)
        # Bounded factors: a product of two lines runs away where the log has no rows.
        (first, second), bounded = self._pairs(), jnp.tanh(z[:, :MAX_CROSSED])
        products = bounded[:, first] * bounded[:, second]
        cosines = cos_turns(z @ self.frequency + self.phase[None]) * (2 / len(self.phase)) ** 0.5
        return jnp.concatenate([jnp.ones_like(z[:, :1]), z, *hinges, steps, products, cosines], 1)

    def _pairs(self) -> np.ndarray:
        pairs = itertools.combinations(range(min(len(self.columns), MAX_CROSSED)), 2)
        return np.array(list(pairs), int).reshape(-1, 2).T

    def groups(self, relevance: jax.Array) -> "Groups":
        """A column's features of one kind form a group, as do all the cosines, and each product."""
        first, second = self._pairs()
        strong, share = self.columns[self.curved], relevance[self.columns]
        members = {
            CONSTANT: (jnp.zeros(1, int), jnp.ones(1)),
            LINEAR: (self.columns, share),
            HINGE: (jnp.tile(strong, len(HINGES)), jnp.tile(relevance[strong], len(HINGES))),
            STEP: (jnp.tile(strong, STEPS), jnp.tile(relevance[strong], STEPS)),
            PRODUCT: (jnp.arange(len(first)), share[first] * share[second]),
            COSINE: (jnp.zeros(len(self.phase), int), jnp.ones(len(self.phase))),
        }
        stride = group_count(len(relevance)) // len(members)
        kind = np.concatenate([np.full(len(x), kind) for kind, (x, _) in members.items()])
        member, promise = (jnp.concatenate(x) for x in zip(*members.values(), strict=True))
        return Groups(kind * stride + member, jnp.asarray(kind), promise)


class Groups(NamedTuple):
    """For each feature, whom it shares a prior with."""

    group: jax.Array  # [F]; a group keeps its number when the basis is chosen anew
    kind: jax.Array  # [F]
    promise: jax.Array  # [F], the relevance of its columns


def group_count(columns: int) -> int:
    return (CONSTANT + 1) * max(columns, math.comb(MAX_CROSSED, 2))
