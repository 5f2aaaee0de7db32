"""Squared loss, and Huber's variant of it."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from fqi_jax._fast_math import chances
from fqi_jax._pytree import pytree, replace, static
from fqi_jax.losses.base import ScalarLoss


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
    def plateau(self) -> float | None:
        return 18.0 if self.saturates else None  # the sigmoid is within float32's rounding of 1

    @property
    def clips(self) -> bool:
        return self.clip

    def with_default_link(self, link: str) -> Self:
        return replace(self, link=self.link or (link if self.clip else "linear"))

    def __call__(self, outputs: jax.Array, target: jax.Array) -> jax.Array:
        z, y = outputs[..., 0], target[..., 0]
        if not self.saturates:
            return (z - y) ** 2
        p, not_p = chances(z)
        return ((1 - y) * p - y * not_p) ** 2  # p - y, exact also where p is near 1

    def curvature(self, outputs: jax.Array) -> jax.Array:
        if not self.saturates:
            return jnp.full_like(outputs[..., 0], 2)
        p, not_p = chances(outputs[..., 0])
        return 2 * (p * not_p) ** 2  # autodiff would lose this where p rounds to 1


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
        error = (outputs - target)[..., 0]
        beyond = self.threshold * (jnp.abs(error) - self.threshold / 2)
        return jnp.where(jnp.abs(error) <= self.threshold, error**2 / 2, beyond)
