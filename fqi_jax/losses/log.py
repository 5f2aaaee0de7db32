"""Log-loss, equation (2) of the paper, on logits."""

import jax

from fqi_jax._fast_math import softplus
from fqi_jax._pytree import pytree
from fqi_jax.losses.base import ScalarLoss


@pytree
class LogLoss(ScalarLoss):
    """y log(1 / p) + (1 - y) log(1 / (1 - p)), where p = sigmoid(z)."""

    def __call__(self, outputs: jax.Array, target: jax.Array) -> jax.Array:
        z, y = outputs[..., 0], target[..., 0]
        return y * softplus(-z) + (1 - y) * softplus(z)  # softplus(-z) is log(1 / p)
