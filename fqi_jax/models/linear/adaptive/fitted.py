"""What a fit of `Adaptive` learns, and the values that follow from it."""

import jax
import jax.numpy as jnp

from fqi_jax._pytree import pytree
from fqi_jax.models.linear.adaptive.caution import gap_errors
from fqi_jax.models.linear.adaptive.features import Basis, Scores


@pytree
class ValueScale:
    """The link from outputs to values, over a range that the fit has narrowed to its targets."""

    low: jax.Array
    high: jax.Array
    squashed: jax.Array  # by a sigmoid, if the loss has one

    def share(self, outputs: jax.Array) -> jax.Array:
        return jnp.where(self.squashed, jax.nn.sigmoid(outputs), outputs)

    def values(self, outputs: jax.Array) -> jax.Array:
        return self.low + (self.high - self.low) * self.share(outputs)

    def share_of(self, values: jax.Array) -> jax.Array:
        return (values - self.low) / (self.high - self.low)

    def outputs_for(self, share: jax.Array) -> jax.Array:
        return jnp.where(self.squashed, jax.scipy.special.logit(share), share)


@pytree
class AdaptiveParams:
    """The `params` of a policy fitted with `Adaptive`."""

    scores: Scores
    basis: Basis
    scale: ValueScale
    weights: jax.Array  # [A, F]
    penalty: jax.Array  # [1 + A, F], on the summed loss: of the shared part, then of each offset
    habit: jax.Array  # [A, F], the logger's log-odds
    errors: jax.Array  # [A, K, F], draws of the errors of `weights`, but for their shared part
    caution: jax.Array  # the standard errors that it takes to leave the habit
    relevance: jax.Array  # [D], each column's share

    def features(self, obs: jax.Array) -> jax.Array:
        return self.basis(self.scores(obs))

    def usual(self, features: jax.Array) -> jax.Array:
        """A mask [N, A] of the action that the logger most likely takes."""
        return jax.nn.one_hot((features @ self.habit.T).argmax(1), len(self.habit), dtype=bool)

    def doubt(self, features: jax.Array) -> jax.Array:
        """What caution adds [N, A] to the outputs. It is 0 for the usual action."""
        return self.caution * gap_errors(features, self.errors, self.usual(features))
