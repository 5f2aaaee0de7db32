"""Penalties from the evidence: MacKay's updates, on the Gram matrices alone.

An action's weights are a part that all actions share plus an offset of its own, so an action with
few rows falls back on the shared part. *Parts* [1 + A, F] are the shared weights, then the offsets.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from fqi_jax.models.linear.adaptive.features import CONSTANT, PRODUCT, STEP, Groups
from fqi_jax.solvers.quasi_newton import inverse_factor

POOLING = 10.0
"""How many well-measured weights' worth a group's variance borrows from the others of its kind."""

ACTION_POOLING = 2.0
"""The same, for how far one action's offsets may be larger or smaller than the others'."""

PRUNED = 100.0
"""The largest penalty, in units of all the rows' curvature."""


def to_weights(parts: jax.Array) -> jax.Array:
    return parts[:1] + parts[1:]


def to_parts(gradient: jax.Array) -> jax.Array:
    """A gradient [A, F] in the weights, as one in the parts."""
    return jnp.concatenate([gradient.sum(0, keepdims=True), gradient])


class Prior(NamedTuple):
    """Precisions of the weights."""

    groups: jax.Array  # [2, G], of the shared part and of the offsets
    actions: jax.Array  # [A], a factor on each action's offsets

    @classmethod
    def first(cls, groups: int, actions: int, precision: jax.Array) -> Self:
        """Offsets start tighter than the shared part. Steps and products must earn their place."""
        kinds = np.arange(CONSTANT + 1).repeat(groups // (CONSTANT + 1))
        tightness = np.outer([1, 10], np.where(np.isin(kinds, (STEP, PRODUCT)), 100, 1))
        return cls(precision * tightness, jnp.ones(actions))

    def of_parts(self, group: jax.Array) -> jax.Array:
        shared, own = self.groups[:, group]
        return jnp.concatenate([shared[None], jnp.outer(self.actions, own)])


class Posterior(NamedTuple):
    """The inverse of the penalised Hessian, in pieces: it costs A inverses of size F, not one of
    size A F. Times the dispersion, it is the covariance of the parts."""

    penalty: jax.Array  # [1 + A, F]
    own_root: jax.Array  # [A, F, F]; R'R is an offset's covariance, given the shared part
    pull: jax.Array  # [A, F, F], how far an offset moves against the shared part
    shared_root: jax.Array  # [F, F]

    @classmethod
    def of(cls, gram: jax.Array, penalty: jax.Array) -> Self:
        own_root = inverse_factor(gram + jax.vmap(jnp.diag)(penalty[1:]))
        pull = own_root.mT @ (own_root @ gram)
        # This equals gram - gram @ pull, without the cancellation.
        left = (penalty[1:, :, None] * pull).sum(0)
        shared_root = inverse_factor((jnp.diag(penalty[0]) + (left + left.T) / 2)[None])[0]
        return cls(penalty, own_root, pull, shared_root)

    def solve(self, gradient: jax.Array) -> jax.Array:
        """The inverse Hessian times `gradient` [1 + A, F]."""
        left = gradient[0] - gradient[1:].ravel() @ self.pull.reshape(-1, gradient.shape[1])
        shared = (self.shared_root @ left) @ self.shared_root
        whitened = jnp.einsum("aef,af->ae", self.own_root, gradient[1:])
        own = jnp.einsum("ae,aef->af", whitened, self.own_root) - self.pull @ shared
        return jnp.concatenate([shared[None], own])

    def measured(self) -> jax.Array:
        """The share [1 + A, F] of each part that the data, and not the prior, determine."""
        own = (self.own_root**2).sum(1) + ((self.pull @ self.shared_root.T) ** 2).sum(2)
        variance = jnp.concatenate([(self.shared_root**2).sum(0)[None], own])
        return jnp.maximum(1 - self.penalty * variance, 0)

    def offset_errors(self, noise: jax.Array) -> jax.Array:
        """The offsets' errors [A, K, F] at dispersion 1, from standard normals [1 + A, K, F]."""
        return noise[1:] @ self.own_root - (noise[0] @ self.shared_root)[None] @ self.pull.mT


class Summary(NamedTuple):
    """All that the evidence needs of a weighted least-squares problem."""

    gram: jax.Array  # [A, F, F]; feature 0 is the constant
    moment: jax.Array  # [A, F]
    dispersion: jax.Array  # the targets' noise, over the noise that the loss assumes

    @property
    def mass(self) -> jax.Array:
        return self.gram[:, 0, 0].sum()


def tune(
    summary: Summary, prior: Prior, groups: Groups, least: jax.Array, updates: jax.Array
) -> tuple[Prior, Posterior, jax.Array]:
    """The prior after some `updates`, with its posterior and mean. No penalty is below `least`."""

    def posterior_of(prior: Prior) -> Posterior:
        penalty = jnp.maximum(summary.dispersion * prior.of_parts(groups.group), least)
        return Posterior.of(summary.gram, penalty.at[0, 0].set(1e-6 * summary.mass))

    def update(_: jax.Array, last: tuple) -> tuple[Prior, Prior, Posterior, jax.Array]:
        posterior = posterior_of(prior := last[0])
        parts = posterior.solve(to_parts(summary.moment))
        tiny = summary.dispersion / (PRUNED * summary.mass)
        return _updated(prior, groups, parts, posterior.measured(), tiny), prior, posterior, parts

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(update, updates, (prior,)))
    return jax.lax.fori_loop(0, updates + 1, update, (prior, *blank[1:]))[1:]


def _updated(
    prior: Prior, groups: Groups, parts: jax.Array, measured: jax.Array, tiny: jax.Array
) -> Prior:
    """A variance is the weights' sum of squares over the number of them that are measured."""
    squares, count = parts**2, prior.groups.shape[1]
    sizes = jnp.stack([squares[0], prior.actions @ squares[1:]])
    known = jnp.stack([measured[0], measured[1:].sum(0)])

    def total(x: jax.Array, label: jax.Array, labels: int) -> jax.Array:
        """For each feature, the sum of `x` [2, F] over those with its label."""
        return jax.ops.segment_sum(x.T, label, labels)[label].T

    promise = groups.promise[None]
    of_kind = total(sizes + 1e-4 * tiny * promise, groups.kind, CONSTANT + 1)
    expected = promise * of_kind / total((known + 1e-4) * promise, groups.kind, CONSTANT + 1)
    variance = total(sizes, groups.group, count) + POOLING * expected
    precision = 1 / jnp.maximum(variance / (total(known, groups.group, count) + POOLING), tiny)

    spread = squares[1:, 1:] @ precision[1, 1:]
    actions = (measured[1:, 1:].sum(1) + ACTION_POOLING) / (spread + ACTION_POOLING)
    typical = jnp.exp(jnp.log(actions).mean())
    precision = precision.at[1].multiply(typical)
    return Prior(prior.groups.at[:, groups.group].set(precision), actions / typical)
