"""A regression binds a model and a loss to fixed rows, and fits whatever targets it is given."""

import abc
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from fqi_jax._backend import Shards
from fqi_jax.data import Transitions
from fqi_jax.losses import Loss
from fqi_jax.solvers import Objective, QuasiNewton, SolveInfo


@dataclasses.dataclass
class Regression(abc.ABC):
    """Lives inside one trace. Subclasses lay the rows out once, in `__post_init__`."""

    rows: Transitions
    model: Any
    loss: Loss
    solver: QuasiNewton
    ridge: jax.Array
    params: Any  # for their shapes
    shards: Shards

    @abc.abstractmethod
    def fit(
        self, params: Any, target: jax.Array, whitener: Any = None, refresh: Any = True
    ) -> tuple[Any, Any, SolveInfo]:
        """Fit `target` [N, W], starting from `params`. The rest is as in `solver.minimise`."""

    def no_whitener(self) -> jax.Array | None:
        """The whitener that a loop carries into its first fit."""
        return None

    def logged(self) -> jax.Array:
        """The total weight [A] of each action's rows."""
        chosen = self.rows.action[None] == jnp.arange(self.rows.num_actions)[:, None]
        return self.shards.sum(jnp.where(chosen, self.rows.row_weight[None], 0).sum(1))

    def permitted(self) -> jax.Array:
        """The actions that the policy may choose: [A], or [S, A] for a table."""
        permitted = self.logged() > 0
        if self.rows.allowed is None:
            return permitted
        somewhere = (self.rows.allowed & (self.rows.row_weight > 0)[:, None]).sum(0)
        return permitted & (self.shards.sum(somewhere) > 0)


class SolvedRegression(Regression):
    """A regression that hands an objective to the solver."""

    @abc.abstractmethod
    def objective(self, target: jax.Array) -> Objective: ...

    def no_whitener(self) -> jax.Array | None:
        target = jnp.zeros((len(self.rows.cost), self.loss.width))
        return self.solver.no_whitener(self.objective(target), self.params)

    def fit(
        self, params: Any, target: jax.Array, whitener: Any = None, refresh: Any = True
    ) -> tuple[Any, Any, SolveInfo]:
        return self.solver.minimise(self.objective(target), params, whitener, refresh)


def sum_over_chunks(function: Any, chunks: Any) -> Any:
    """Sum `function` over the leading axis of `chunks`, holding one chunk's work at a time."""
    if len(jax.tree.leaves(chunks)[0]) == 1:
        return function(jax.tree.map(lambda x: x[0], chunks))
    shapes = jax.eval_shape(lambda: function(jax.tree.map(lambda x: x[0], chunks)))

    def add(total: Any, chunk: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(chunk)), None

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), chunks)[0]
