"""Log-loss, equation (2) of the paper, on logits."""

import jax

from fqi_jax._fast_math import chances, surprises
from fqi_jax._pytree import pytree
from fqi_jax.losses.base import ScalarLoss


@pytree
class LogLoss(ScalarLoss):
    """y log(1 / p) + (1 - y) log(1 / (1 - p)), where p = sigmoid(z)."""

    def __call__(self, outputs: jax.Array, target: jax.Array) -> jax.Array:
        y = target[..., 0]
        if_one, if_zero = surprises(outputs[..., 0])  # log(1 / p) and log(1 / (1 - p))
        return y * if_one + (1 - y) * if_zero

    def curvature(self, outputs: jax.Array) -> jax.Array:
        p, not_p = chances(outputs[..., 0])
        return p * not_p
