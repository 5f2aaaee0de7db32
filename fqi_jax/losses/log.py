"""Log-loss, equation (2) of the paper, on logits."""

import jax

from fqi_jax._fast_math import surprise_of_complement
from fqi_jax._pytree import pytree
from fqi_jax.losses.base import ScalarLoss, residual, sigmoid_tail


@pytree
class LogLoss(ScalarLoss):
    """y log(1 / p) + (1 - y) log(1 / (1 - p)), where p = sigmoid(z)."""

    def __call__(self, outputs: jax.Array, target: jax.Array) -> jax.Array:
        z, y = outputs[..., 0], target[..., 0]
        return y * jax.nn.softplus(-z) + (1 - y) * jax.nn.softplus(z)

    def loss_and_slope(self, outputs: jax.Array, target: jax.Array) -> tuple[jax.Array, jax.Array]:
        z, y = outputs[..., 0], target[..., 0]
        tail = sigmoid_tail(z)
        loss = surprise_of_complement(tail) + z * ((z > 0) - y)
        return loss, residual(z, tail, y)[..., None]

    def curvature(self, outputs: jax.Array) -> jax.Array:
        tail = sigmoid_tail(outputs[..., 0])
        return tail * (1 - tail)
