"""Squared loss, and Huber's variant of it."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import optax

from fqi_jax._pytree import pytree, replace, static
from fqi_jax.losses.base import ScalarLoss, residual, sigmoid_tail


@pytree
class SquaredLoss(ScalarLoss):
    """(prediction - target) squared.

    `link` is "sigmoid" or "linear". Left as None, it follows the paper: a sigmoid under
    `fqi_run`, and linear under `dqn_run`. `clip=False` frees the targets of a linear link.
    """

    link: str | None = static(default=None, kw_only=True)
    clip: bool = static(default=True, kw_only=True)

    def __post_init__(self) -> None:
        if self.link not in (None, "sigmoid", "linear"):
            raise ValueError(f"link must be 'sigmoid', 'linear' or None, got {self.link!r}")
        if self.link == "sigmoid" and not self.clip:
            raise ValueError("clip=False needs link='linear': a sigmoid cannot leave its range")

    @property
    def saturates(self) -> bool:
        return self.clip and self.link != "linear"

    @property
    def clips(self) -> bool:
        return self.clip

    def with_default_link(self, link: str) -> Self:
        return replace(self, link=self.link or (link if self.clip else "linear"))

    def __call__(self, outputs: jax.Array, target: jax.Array) -> jax.Array:
        prediction = jax.nn.sigmoid(outputs) if self.saturates else outputs
        return ((prediction - target) ** 2)[..., 0]

    def loss_and_slope(self, outputs: jax.Array, target: jax.Array) -> tuple[jax.Array, jax.Array]:
        if not self.saturates:
            return self(outputs, target), 2 * (outputs - target)
        z, y = outputs[..., 0], target[..., 0]
        tail = sigmoid_tail(z)
        error = residual(z, tail, y)
        return error**2, (2 * error * tail * (1 - tail))[..., None]

    def curvature(self, outputs: jax.Array) -> jax.Array:
        if not self.saturates:
            return jnp.full_like(outputs[..., 0], 2)
        tail = sigmoid_tail(outputs[..., 0])
        return 2 * (tail * (1 - tail)) ** 2  # Gauss-Newton: the true curvature can be negative


@pytree
class HuberLoss(ScalarLoss):
    """The original DQN's loss: a linear link, and linear growth past `threshold`."""

    threshold: float = 1.0
    clip: bool = static(default=False, kw_only=True)
    estimates_mean: ClassVar[bool] = False

    @property
    def saturates(self) -> bool:
        return False

    @property
    def clips(self) -> bool:
        return self.clip

    def __call__(self, outputs: jax.Array, target: jax.Array) -> jax.Array:
        return optax.losses.huber_loss(outputs, target, delta=self.threshold)[..., 0]
