"""Models over S numbered states. Their outputs are values already, and pass through no link."""

import abc
from typing import Any

import jax
import jax.numpy as jnp

from fqi_jax._checks import Checks, as_array, check_count, float_dtype
from fqi_jax._pytree import pytree, static
from fqi_jax.models.base import Model

MAX_TABLE_CELLS = 2**28


@pytree
class TableModel(Model):
    """`params` is the table of values [S, A]; observations are integers [N]."""

    @property
    @abc.abstractmethod
    def states(self) -> int: ...

    def apply(self, params: jax.Array, obs: jax.Array) -> jax.Array:
        return params[obs][..., None]

    def row_size(self, params: jax.Array) -> int:
        return params.shape[-1]


@pytree
class Tabular(TableModel):
    """One free value per state and action: the mean target, which minimises every mean loss.

    Actions logged fewer than `min_count` times in a state are not chosen there, unless none
    qualifies; then the most logged one is. `pessimism` times the value range, over the root of
    the count, is added to each cost.
    """

    num_states: int = static()
    min_count: Any = 0.0
    pessimism: Any = 0.0

    def __post_init__(self) -> None:
        check_count("num_states", self.num_states)
        Checks().number("min_count", self.min_count, 0)
        Checks().number("pessimism", self.pessimism, 0)

    @property
    def states(self) -> int:
        return self.num_states

    def init(self, key: jax.Array, obs: jax.Array, num_actions: int, width: int) -> jax.Array:
        if self.num_states * num_actions > MAX_TABLE_CELLS:
            raise ValueError(
                f"a table of {self.num_states:,} states by {num_actions:,} actions is over "
                f"the limit of {MAX_TABLE_CELLS:,} cells"
            )
        return jnp.zeros((self.num_states, num_actions))


@pytree
class FiniteClass(TableModel):
    """K candidate functions, `tables` [K, S, A]. A fit scores them all and keeps the best."""

    tables: Any

    def __post_init__(self) -> None:
        tables = as_array("tables", self.tables, float_dtype())
        if tables.ndim != 3 or tables.size == 0:
            raise ValueError(f"tables must have shape (K, states, actions), got {tables.shape}")
        Checks().finite("tables", tables)
        object.__setattr__(self, "tables", jnp.asarray(tables))

    @property
    def states(self) -> int:
        return self.tables.shape[-2]

    def init(self, key: jax.Array, obs: jax.Array, num_actions: int, width: int) -> jax.Array:
        if self.tables.shape[-1] != num_actions:
            raise ValueError(f"tables has {self.tables.shape[-1]} actions, the data {num_actions}")
        return self.tables[0]
