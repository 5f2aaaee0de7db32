"""Log-loss, equation (2) of the paper, on logits."""

import jax
import jax.numpy as jnp

from fqi_jax._pytree import pytree
from fqi_jax.losses.base import ScalarLoss, residual, sigmoid_parts


@pytree
class LogLoss(ScalarLoss):
    """y log(1 / p) + (1 - y) log(1 / (1 - p)), where p = sigmoid(z)."""

    def __call__(self, outputs: jax.Array, target: jax.Array) -> jax.Array:
        z, y = outputs[..., 0], target[..., 0]
        return y * jax.nn.softplus(-z) + (1 - y) * jax.nn.softplus(z)

    def loss_and_slope(self, outputs: jax.Array, target: jax.Array) -> tuple[jax.Array, jax.Array]:
        decay, tail = sigmoid_parts(outputs)
        loss = jnp.log1p(decay) + outputs * jnp.where(outputs > 0, 1 - target, -target)
        return loss[..., 0], residual(outputs, tail, target)

    def curvature(self, outputs: jax.Array) -> jax.Array:
        _, tail = sigmoid_parts(outputs[..., 0])
        return tail * (1 - tail)
