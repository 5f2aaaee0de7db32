"""The convolutional networks of DQN, on images [N, height, width, channels]."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from fqi_jax._checks import float_dtype
from fqi_jax._pytree import pytree, static
from fqi_jax.models.neural import FlaxModel

GLOROT = nn.initializers.glorot_uniform()


def convolve(images: jax.Array, kernel: jax.Array, stride: int, padding: str) -> jax.Array:
    """A convolution as patches times a matrix; `stride` must divide the kernel's size.

    XLA's own convolution is several times slower inside a loop on a CPU, and under vmap.
    """
    size, _, channels, features = kernel.shape
    sides, span = images.shape[1:3], size // stride
    pads = jax.lax.padtype_to_pads(sides, (size, size), (stride, stride), padding)
    rows, columns = (
        (n + sum(pad) - size) // stride + 1 for n, pad in zip(sides, pads, strict=True)
    )
    if min(rows, columns) < 1:
        raise ValueError(f"images of {sides[0]} x {sides[1]} are too small for the network")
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
    input_scale: float = 1.0

    @nn.compact
    def __call__(self, x: Any) -> jax.Array:
        if x.ndim != 4:
            raise ValueError(f"obs must be (height, width, channels), got {x.shape[1:]}")
        for layer, (features, size, stride) in enumerate(self.layers):
            shape = (size, size, x.shape[-1], features)
            kernel = self.param(f"kernel_{layer}", GLOROT, shape, float_dtype())
            bias = self.param(f"bias_{layer}", nn.initializers.zeros, (features,))
            scale = 1 if layer else self.input_scale  # on the kernel, so that pixels stay bytes
            x = nn.relu(convolve(x, scale * kernel, stride, self.padding) + bias[None, None, None])
        x = nn.relu(nn.Dense(self.hidden, kernel_init=GLOROT)(x.reshape(len(x), -1)))
        return nn.Dense(self.outputs, kernel_init=GLOROT)(x)


@pytree
class MinAtarCNN(FlaxModel):
    """Young and Tian (2019): 16 filters of 3 x 3, then 128 units."""

    def network(self) -> nn.Module:
        return ConvNet(((16, 3, 1),), "VALID", 128, math.prod(self.heads))


@pytree
class NatureCNN(FlaxModel):
    """Mnih et al. (2015), on pixels from 0 to 255. Dopamine pads "SAME", most others "VALID"."""

    padding: str = static(default="SAME")

    def __post_init__(self) -> None:
        if self.padding not in ("SAME", "VALID"):
            raise ValueError(f"padding must be 'SAME' or 'VALID', got {self.padding!r}")

    def network(self) -> nn.Module:
        layers = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
        return ConvNet(layers, self.padding, 512, math.prod(self.heads), 1 / 255)

    def row_size(self, params: Any) -> int:
        return 2**17
