"""What a fit of `Adaptive` learns, and the values that follow from it."""

from typing import Any

import jax

from fqi_jax._namespace import namespace
from fqi_jax._pytree import pytree
from fqi_jax.models.linear.adaptive.features import Basis, Scores


@pytree
class ValueScale:
    """The link from outputs to values, over a range that the fit has narrowed to its targets."""

    low: Any
    high: Any
    squashed: Any  # by a sigmoid, if the loss has one

    def share(self, outputs: Any) -> Any:
        xp = namespace(self, outputs)
        tail = xp.exp(-abs(outputs))
        return xp.where(self.squashed, xp.where(outputs > 0, 1, tail) / (1 + tail), outputs)

    def slope(self, share: Any) -> Any:
        """Of the share in the output."""
        return namespace(self, share).where(self.squashed, share * (1 - share), 1)

    def values(self, outputs: Any) -> Any:
        return self.low + (self.high - self.low) * self.share(outputs)

    def share_of(self, values: Any) -> Any:
        return (values - self.low) / (self.high - self.low)

    def outputs_for(self, share: Any) -> Any:
        xp = namespace(self, share)
        return xp.where(self.squashed, xp.log(share) - xp.log1p(-share), share)


@pytree
class AdaptiveParams:
    """The `params` of a policy fitted with `Adaptive`."""

    scores: Scores
    basis: Basis
    scale: ValueScale
    weights: jax.Array  # [A, F], of the values with caution's later charges; these choose actions
    penalty: jax.Array  # [1 + A, F], on the summed loss: of the shared part, then of each offset
    habit: jax.Array  # [A, F], of the logit of the logger's chance of each action
    errors: jax.Array  # [A, K, F], draws of the errors of `weights`, but for their shared part
    caution: jax.Array  # the standard errors that it takes to leave the habit
    relevance: jax.Array  # [D], each column's share
    uncharged: jax.Array | None = None  # [A, F], of the same policy's values without the charges

    @property
    def value_weights(self) -> jax.Array:
        return self.weights if self.uncharged is None else self.uncharged
