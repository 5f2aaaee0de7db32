"""Flax networks as models."""

import abc
import math
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from fqi_jax._checks import check_count, float_dtype
from fqi_jax._pytree import pytree, replace, static
from fqi_jax.data import Data
from fqi_jax.models.base import Model


@pytree
class FlaxModel(Model):
    """A network whose outputs, A * W per row, are read as [A, W]."""

    heads: tuple[int, int] = static(default=(0, 0), kw_only=True)

    @abc.abstractmethod
    def network(self) -> nn.Module: ...

    def inputs(self, obs: jax.Array) -> jax.Array:
        return obs

    def prepare(self, key: Any, data: Data, width: int) -> Self:
        return replace(self, heads=(data.num_actions, width))

    def init(self, key: jax.Array, obs: jax.Array, num_actions: int, width: int) -> Any:
        variables = self.network().init(key, self.inputs(obs))
        if set(variables) != {"params"}:
            raise ValueError(f"the module may only have 'params', but has {sorted(variables)}")
        return jax.tree.map(lambda x: x.astype(float_dtype()), variables["params"])

    def apply(self, params: Any, obs: jax.Array) -> jax.Array:
        outputs: Any = self.network().apply({"params": params}, self.inputs(obs))
        if outputs.size != len(obs) * math.prod(self.heads):
            raise ValueError(
                f"the module must give {self.heads[0]} actions x {self.heads[1]} outputs per row, "
                f"but maps shape {obs.shape} to {outputs.shape}"
            )
        return outputs.reshape(len(obs), *self.heads)


@pytree
class Neural(FlaxModel):
    """Any `flax.linen` module that maps observations [N, ...] to [N, A * W] or [N, A, W].

    W is 1, except under C51 and HL-Gauss. Wrap an NNX class in `flax.nnx.bridge.to_linen`.
    """

    module: nn.Module = static()

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise ValueError(
                f"module must be a flax.linen.Module, got {type(self.module).__name__}; "
                "flax.nnx.bridge.to_linen converts NNX modules"
            )

    def network(self) -> nn.Module:
        return self.module


class Perceptron(nn.Module):
    hidden: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for size in self.hidden:
            x = nn.relu(nn.Dense(size)(x))
        return nn.Dense(self.outputs)(x)


@pytree
class MLP(FlaxModel):
    """ReLU layers of the sizes in `hidden`, on the standardised observation."""

    hidden: tuple[int, ...] = static(default=(256, 256))
    scaling: tuple[jax.Array, jax.Array] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", tuple(self.hidden))
        for size in self.hidden:
            check_count("each size in hidden", size)

    def prepare(self, key: Any, data: Data, width: int) -> Self:
        scaling = self.scaling or data.standardiser()
        return replace(self, heads=(data.num_actions, width), scaling=scaling)

    def network(self) -> nn.Module:
        return Perceptron(self.hidden, math.prod(self.heads))

    def inputs(self, obs: jax.Array) -> jax.Array:
        assert self.scaling is not None
        mean, deviation = self.scaling
        return (obs.reshape(len(obs), -1) - mean[None]) / jnp.asarray(deviation)[None]
