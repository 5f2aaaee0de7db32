"""Minibatch optimisers, stored as settings so that equal ones share their compiled programs."""

import abc
from typing import TYPE_CHECKING, Any

from fqi_jax._checks import Checks
from fqi_jax._pytree import pytree

if TYPE_CHECKING:
    import optax


@pytree
class Stochastic(abc.ABC):
    """With `anneal`, the learning rate falls linearly to 0 over that many updates."""

    learning_rate: Any = 1e-3
    epsilon: Any = 1e-8
    anneal: Any = None

    def __post_init__(self) -> None:
        Checks().number("learning_rate", self.learning_rate, 0)
        Checks().number("epsilon", self.epsilon, 0)
        if self.anneal is not None:
            Checks().number("anneal", self.anneal, 1)

    @abc.abstractmethod
    def direction(self) -> "optax.GradientTransformation":
        """Turns gradients into steps, before the learning rate."""

    def rate(self, updates: Any) -> Any:
        if self.anneal is None:
            return self.learning_rate
        return self.learning_rate * (1 - updates / self.anneal).clip(0)


@pytree
class Adam(Stochastic):
    def direction(self) -> "optax.GradientTransformation":
        import optax

        return optax.scale_by_adam(eps=self.epsilon)


@pytree
class RMSProp(Stochastic):
    """Centred, with the original DQN's settings."""

    learning_rate: Any = 2.5e-4
    epsilon: Any = 1e-5
    decay: Any = 0.95

    def direction(self) -> "optax.GradientTransformation":
        import optax

        return optax.scale_by_stddev(self.decay, self.epsilon)
