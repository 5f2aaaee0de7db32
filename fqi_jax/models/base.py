"""What every model provides."""

import abc
from typing import Any, Self

import jax

from fqi_jax._pytree import pytree
from fqi_jax.data import Data


@pytree
class Model(abc.ABC):
    """A function class. Its fields are settings; what is fitted lives in `params`."""

    def prepare(self, key: jax.Array, data: Data, width: int) -> Self:
        """Fix what depends on the data but is not trained, such as the input scaling."""
        return self

    @abc.abstractmethod
    def init(self, key: jax.Array, obs: jax.Array, num_actions: int, width: int) -> Any:
        """Starting parameters. `obs` [1, ...] is an example input."""

    @abc.abstractmethod
    def apply(self, params: Any, obs: jax.Array) -> jax.Array:
        """Outputs [N, A, W] for observations [N, ...]."""

    def row_size(self, params: Any) -> int:
        """Roughly how many numbers `apply` holds per row. It sets the size of chunks."""
        return 1024
