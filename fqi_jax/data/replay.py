"""Where minibatches come from."""

import abc

import jax
import jax.numpy as jnp

from fqi_jax._pytree import pytree, replace, static
from fqi_jax.data.transitions import Transitions


@pytree
class Replay(abc.ABC):
    @abc.abstractmethod
    def draw(self, key: jax.Array, count: int) -> jax.Array:
        """The indices [count] of random rows."""

    @abc.abstractmethod
    def take(self, rows: jax.Array) -> Transitions:
        """Those rows, which then count equally."""


@pytree
class Rows(Replay):
    """`Transitions`, drawn in proportion to their weights."""

    data: Transitions
    cumulative: jax.Array | None

    @classmethod
    def of(cls, data: Transitions) -> "Rows":
        return cls(data, None if data.weight is None else jnp.cumsum(data.weight))

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        if self.cumulative is None:
            return jax.random.randint(key, (count,), 0, len(self.data.cost))
        points = self.cumulative[-1] * (1 - jax.random.uniform(key, (count,)))
        return jnp.searchsorted(self.cumulative, points)

    def take(self, rows: jax.Array) -> Transitions:
        return replace(self.data.take(rows), weight=None)


@pytree
class Frames(Replay):
    """Transitions whose states are stacks of frames. Each frame is stored once."""

    frames: jax.Array  # [T, height, width], uint8
    window: jax.Array  # [N, stack + 1], the frames of a row's state, and then the next one
    action: jax.Array  # [N]
    cost: jax.Array  # [N]
    terminal: jax.Array  # [N]
    num_actions: int = static()

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        return jax.random.randint(key, (count,), 0, len(self.cost))

    def take(self, rows: jax.Array) -> Transitions:
        stacks = jnp.moveaxis(self.frames[self.window[rows]], 1, -1)
        obs, next_obs = stacks[..., :-1], stacks[..., 1:]
        pixels = jnp.zeros(obs.shape[1:]), jnp.full(obs.shape[1:], 255.0)
        return Transitions(
            obs, self.action[rows], self.cost[rows], next_obs, self.terminal[rows],
            pixels, jnp.int32(0), self.num_actions,
        )  # fmt: skip
