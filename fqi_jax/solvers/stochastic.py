"""Minibatch optimisers, stored as settings so that equal ones share their compiled programs."""

import abc
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fqi_jax._checks import Checks
from fqi_jax._pytree import pytree

if TYPE_CHECKING:
    import optax


@pytree
class Stochastic(abc.ABC):
    """With `anneal`, the learning rate falls linearly to 0 over that many updates."""

    learning_rate: ArrayLike = 1e-3
    epsilon: ArrayLike = 1e-8
    anneal: ArrayLike | None = None

    def __post_init__(self) -> None:
        Checks().number("learning_rate", self.learning_rate, 0)
        Checks().number("epsilon", self.epsilon, 0)
        if self.anneal is not None:
            Checks().number("anneal", self.anneal, 1)

    @abc.abstractmethod
    def direction(self) -> "optax.GradientTransformation":
        """Turns gradients into steps, before the learning rate."""

    def rate(self, updates: jax.Array) -> jax.Array:
        if self.anneal is None:
            return jnp.asarray(self.learning_rate)
        return (1 - updates / self.anneal).clip(0) * self.learning_rate


@pytree
class Adam(Stochastic):
    def direction(self) -> "optax.GradientTransformation":
        import optax

        return optax.scale_by_adam(eps=self.epsilon)


@pytree
class RMSProp(Stochastic):
    """Centred, with the original DQN's settings."""

    learning_rate: ArrayLike = 2.5e-4
    epsilon: ArrayLike = 1e-5
    decay: ArrayLike = 0.95

    def direction(self) -> "optax.GradientTransformation":
        import optax

        return optax.scale_by_stddev(self.decay, self.epsilon)
