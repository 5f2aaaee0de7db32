"""Flax networks, which use the autodiff fitter. Images are [N, height, width, channels]."""

import abc
import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp

from fqi_jax._backend import Params, on_cpu
from fqi_jax._checks import Checks, check_count, float_dtype, is_traced
from fqi_jax._pytree import pytree, replace, static
from fqi_jax.data import Data
from fqi_jax.losses import Loss
from fqi_jax.models.base import Model

GLOROT = nn.initializers.glorot_uniform()

DIM = 2
"""A frame whose pixels are all below this may be in [0, 1]. Resizing can overshoot 1 a little."""


@pytree
class FlaxModel(Model):
    """A network whose outputs, A * W per row, are read as [A, W]."""

    heads: tuple[int, int] = static(default=(0, 0), kw_only=True)

    @abc.abstractmethod
    def network(self) -> nn.Module: ...

    def inputs(self, obs: jax.Array) -> jax.Array:
        return obs

    def prepare(self, key: jax.Array, data: Data, width: int) -> Self:
        return replace(self, heads=(data.num_actions, width))

    def init(self, key: jax.Array, obs: jax.Array, num_actions: int, width: int) -> Params:
        variables = self.network().init(key, self.inputs(obs))
        if set(variables) != {"params"}:
            raise ValueError(f"the module may only have 'params', but has {sorted(variables)}")
        return jax.tree.map(lambda x: x.astype(float_dtype()), variables["params"])

    def apply(self, params: Params, obs: jax.Array) -> jax.Array:
        return self._outputs(params, obs)

    def _outputs(self, params: Params, obs: jax.Array, rngs: Any = None) -> jax.Array:
        outputs = jnp.asarray(self.network().apply({"params": params}, self.inputs(obs), rngs=rngs))
        if outputs.size != len(obs) * math.prod(self.heads):
            raise ValueError(
                f"the module must give {self.heads[0]} actions x {self.heads[1]} outputs per row, "
                f"but maps shape {obs.shape} to {outputs.shape}"
            )
        return outputs.reshape(len(obs), *self.heads)


@pytree
class Neural(FlaxModel):
    """Any `flax.linen` module that maps observations [N, ...] to [N, A * W] or [N, A, W].

    W is 1, except under C51, HL-Gauss and quantiles. Wrap an NNX class in
    `flax.nnx.bridge.to_linen`. A `linen.Dropout` that is not `deterministic` acts in the updates of
    `dqn_run` and `clone_run`, and never in a target or in `q`.
    """

    module: nn.Module = static()
    slow_in_loops: ClassVar[bool] = True  # it may hold XLA's convolutions

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise ValueError(
                f"module must be a flax.linen.Module, got {type(self.module).__name__}; "
                "flax.nnx.bridge.to_linen converts NNX modules"
            )

    def network(self) -> nn.Module:
        return self.module

    def init(self, key: jax.Array, obs: jax.Array, num_actions: int, width: int) -> Params:
        with _dropout(lambda layer, x: x):
            return super().init(key, obs, num_actions, width)

    def apply(self, params: Params, obs: jax.Array) -> jax.Array:
        with _dropout(lambda layer, x: x):
            return self._outputs(params, obs)

    def apply_in_training(self, params: Params, obs: jax.Array, key: jax.Array) -> jax.Array:
        with _dropout(lambda layer, x: layer(x)):
            return self._outputs(params, obs, {"params": key})  # every stream falls back on this

    def check_fit(self, checks: Checks, data: Data, loss: Loss) -> None:
        def refuse(layer: object, x: jax.Array) -> jax.Array:
            raise ValueError(
                "a full-batch solver needs a fixed objective, so it cannot train dropout: "
                "use dqn_run, or Dropout(deterministic=True)"
            )

        obs = jax.ShapeDtypeStruct((1, *data.obs_shape), jax.eval_shape(lambda: data.obs).dtype)
        with _dropout(refuse):
            jax.eval_shape(lambda x: self.module.init(jax.random.key(0), x), obs)


@contextlib.contextmanager
def _dropout(instead: Callable[[Any, jax.Array], jax.Array]) -> Iterator[None]:
    """A context in which `instead(layer, inputs)` replaces each dropout layer that is on.

    Modules have no common switch for training, so the layers are reached directly.
    """

    def intercept(method: Any, args: tuple, options: dict[str, Any], context: Any) -> Any:
        layer = context.module
        if not isinstance(layer, nn.Dropout) or context.method_name != "__call__":
            return method(*args, **options)
        given = dict(zip(("inputs", "deterministic", "rng"), args, strict=False)) | options
        if layer.deterministic or given.get("deterministic") is True or layer.rate == 0:
            return given["inputs"]
        if layer.deterministic is None and given.get("deterministic") is None:
            given["deterministic"] = False
        return instead(lambda x: method(**given | {"inputs": x}), given["inputs"])

    try:
        with nn.intercept_methods(intercept):
            yield
    except (flax.errors.InvalidRngError, KeyError) as error:
        if isinstance(error, KeyError) and "RngStream" not in str(error):  # as NNX puts it
            raise
        raise ValueError(
            "the module draws random numbers outside flax.linen.Dropout, so its values would "
            "be random: use that layer, or make the others deterministic"
        ) from error


def _activate(x: jax.Array, layer_norm: bool) -> jax.Array:
    return nn.relu(nn.LayerNorm()(x) if layer_norm else x)


class Perceptron(nn.Module):
    hidden: tuple[int, ...]
    outputs: int
    layer_norm: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for size in self.hidden:
            x = _activate(nn.Dense(size)(x), self.layer_norm)
        return nn.Dense(self.outputs)(x)


@pytree
class MLP(FlaxModel):
    """ReLU layers of the sizes in `hidden`, on the standardised observation.

    `layer_norm` normalises before each ReLU, which bounds the values far from the data.
    """

    hidden: tuple[int, ...] = static(default=(256, 256))
    scaling: tuple[jax.Array, jax.Array] | None = None
    layer_norm: bool = static(default=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", tuple(self.hidden))
        for size in self.hidden:
            check_count("each size in hidden", size)

    def prepare(self, key: jax.Array, data: Data, width: int) -> Self:
        scaling = self.scaling or data.standardiser()
        return replace(self, heads=(data.num_actions, width), scaling=scaling)

    def network(self) -> nn.Module:
        return Perceptron(self.hidden, math.prod(self.heads), self.layer_norm)

    def inputs(self, obs: jax.Array) -> jax.Array:
        assert self.scaling is not None
        mean, deviation = self.scaling
        return (obs.reshape(len(obs), -1) - mean[None]) / jnp.asarray(deviation)[None]


@pytree
class Duelling(MLP):
    """One more head is the state's value, and the others are advantages around it."""

    gain: Any = 1.0  # of the outputs

    def network(self) -> nn.Module:
        return Perceptron(self.hidden, (self.heads[0] + 1) * self.heads[1])

    def apply(self, params: Any, obs: jax.Array) -> jax.Array:
        return self._joined(self.network().apply({"params": params}, self.inputs(obs)))

    def plain(self, params: Any, unit: float) -> tuple[MLP, Any]:
        """The same outputs times `unit`, from a last layer alone."""
        name = f"Dense_{len(self.hidden)}"
        last = {
            key: unit * self._joined(x).reshape(*x.shape[:-1], -1)
            for key, x in params[name].items()
        }
        return MLP(self.hidden, self.scaling, heads=self.heads), params | {name: last}

    def _joined(self, x: Any) -> Any:
        x = self.gain * x.reshape(*x.shape[:-1], -1, self.heads[1])
        return x[..., :1, :] + x[..., 1:, :] - x[..., 1:, :].mean(-2, keepdims=True)


def convolve(images: jax.Array, kernel: jax.Array, stride: int, padding: str) -> jax.Array:
    """A convolution whose `stride` divides the kernel's size.

    On a CPU it is patches times a matrix: XLA's own is several times slower inside a loop there.
    """
    size, _, channels, features = kernel.shape
    sides, span = images.shape[1:3], size // stride
    pads = jax.lax.padtype_to_pads(sides, (size, size), (stride, stride), padding)
    rows, columns = (
        (n + sum(pad) - size) // stride + 1 for n, pad in zip(sides, pads, strict=True)
    )
    if min(rows, columns) < 1:
        raise ValueError(f"images of {sides[0]} x {sides[1]} are too small for the network")
    if not on_cpu():
        return jax.lax.conv_general_dilated(
            images.astype(kernel.dtype), kernel, (stride, stride), padding,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )  # fmt: skip
    edges = [
        (low, (count - 1) * stride + size - n - low, 0)
        for count, n, (low, _) in zip((rows, columns), sides, pads, strict=True)
    ]
    images = jax.lax.pad(images, jnp.zeros((), images.dtype), [(0, 0, 0), *edges, (0, 0, 0)])
    # Folding each stride x stride tile into the channels leaves few, long slices to gather.
    tiles = images.reshape(len(images), rows + span - 1, stride, -1, stride * channels)
    tiles = tiles.swapaxes(2, 3).reshape(len(images), rows + span - 1, columns + span - 1, -1)
    shifts = [tiles[:, i : i + rows, j : j + columns] for i in range(span) for j in range(span)]
    patches = jnp.concatenate(shifts, -1).astype(kernel.dtype)
    matrix = kernel.reshape(span, stride, span, -1, features).swapaxes(1, 2).reshape(-1, features)
    return (patches.reshape(-1, len(matrix)) @ matrix).reshape(-1, rows, columns, features)


class ConvNet(nn.Module):
    layers: tuple[tuple[int, int, int], ...]  # features, size and stride
    padding: str
    hidden: int
    outputs: int
    layer_norm: bool = False
    input_scale: float | jax.Array = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if x.ndim != 4:
            raise ValueError(f"obs must be (height, width, channels), got {x.shape[1:]}")
        for layer, (features, size, stride) in enumerate(self.layers):
            shape = (size, size, x.shape[-1], features)
            kernel = self.param(f"kernel_{layer}", GLOROT, shape, float_dtype())
            bias = self.param(f"bias_{layer}", nn.initializers.zeros, (features,))
            scale = 1 if layer else self.input_scale  # on the kernel, so that pixels stay bytes
            x = convolve(x, scale * kernel, stride, self.padding) + bias[None, None, None]
            x = _activate(x, self.layer_norm)
        x = nn.Dense(self.hidden, kernel_init=GLOROT)(x.reshape(len(x), -1))
        x = _activate(x, self.layer_norm)
        return nn.Dense(self.outputs, kernel_init=GLOROT)(x)


@pytree
class MinAtarCNN(FlaxModel):
    """Young and Tian (2019): 16 filters of 3 x 3, then 128 units."""

    layer_norm: bool = static(default=False, kw_only=True)

    def network(self) -> nn.Module:
        return ConvNet(((16, 3, 1),), "VALID", 128, math.prod(self.heads), self.layer_norm)


@pytree
class NatureCNN(FlaxModel):
    """Mnih et al. (2015). Dopamine pads "SAME", most others "VALID".

    Pixels go from 0 to 255, or from 0 to 1, and both give the same values. Integers are of the
    first kind, unless the training frames held only 0 and 1. A frame of floats is of the second
    if it is dim, unless the training frames were floats up to 255.
    """

    padding: str = static(default="SAME")
    layer_norm: bool = static(default=False, kw_only=True)
    # What brings a frame of integers, and a dim frame of floats, to [0, 1]. With None, as in the
    # files of earlier releases, every frame is divided by 255.
    scales: tuple[jax.Array, jax.Array] | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.padding not in ("SAME", "VALID"):
            raise ValueError(f"padding must be 'SAME' or 'VALID', got {self.padding!r}")

    def prepare(self, key: jax.Array, data: Data, width: int) -> Self:
        prepared = super().prepare(key, data, width)
        if self.heads != (0, 0):  # its weights were trained on the scales that it has
            return prepared
        peak, declared = data.obs.max(), data.obs_bounds[1].max()
        peak = jnp.where(peak > 0, peak, declared)  # blank frames tell nothing
        integers = jnp.issubdtype(data.obs.dtype, jnp.integer)
        is_unit = integers & (peak == 1), integers | (peak < DIM)
        scales = tuple(jnp.where(x, 1, 1 / 255).astype(float_dtype()) for x in is_unit)
        return replace(prepared, scales=scales)

    def network(self) -> nn.Module:
        layers = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
        scale = 1 / 255 if self.scales is None else self.scales[0]
        return ConvNet(layers, self.padding, 512, math.prod(self.heads), self.layer_norm, scale)

    def inputs(self, obs: jax.Array) -> jax.Array:
        """Frames on the scale of the integers, which the network expects."""
        if self.scales is None or jnp.issubdtype(obs.dtype, jnp.integer):
            return obs
        of_integers, of_dim_floats = self.scales
        dim = obs.max(tuple(range(1, obs.ndim)), keepdims=True) < DIM
        return obs * (jnp.where(dim, of_dim_floats, 1 / 255) / of_integers)

    def checked_obs(self, checks: Checks, obs: jax.Array) -> jax.Array:
        if self.scales is None or is_traced(self.scales, obs) or not obs.size:
            return obs
        integers_are_unit, floats_are_unit = (float(x) == 1 for x in self.scales)
        if jnp.issubdtype(obs.dtype, jnp.integer):
            if integers_are_unit and obs.max() > 1:
                raise ValueError(
                    f"obs goes up to {obs.max()}, but the network was trained on integer frames "
                    "of 0 and 1: pass it as floats"
                )
        elif not floats_are_unit and 0 < obs.max() <= 1:
            raise ValueError(
                "obs may be in [0, 1] or nearly black, and the network was trained on floats up "
                "to 255: multiply it by 255 in the first case, and pass integers in the second"
            )
        return obs

    def row_size(self, params: Params) -> int:
        return 2**17
