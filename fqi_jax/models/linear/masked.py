"""A feature model's small regressions on an accelerator, where kernels cost more than arithmetic.

Every row meets every action's weights, and a mask keeps its own. That is A times the products of
`LinearFitter`, but needs no sort.
"""

from typing import Any

import jax
import jax.numpy as jnp

from fqi_jax._backend import on_cpu
from fqi_jax.models.fitter import Regression
from fqi_jax.models.linear.fitter import FeatureFitter
from fqi_jax.solvers import Objective

MAX_PRODUCTS = 2**26
"""In the curvature of one regression. By their data sheets, GPUs do as many in microseconds."""


class MaskedFitter(FeatureFitter):
    quick_to_pose = True

    @staticmethod
    def suits(regression: Regression) -> bool:
        rows, params = len(regression.rows.cost), regression.start
        products = max(rows, params.shape[-1]) * params.size * params.shape[-1]
        return not on_cpu() and not regression.repeated and products <= MAX_PRODUCTS

    def __init__(self, model: Any, regression: Regression) -> None:
        super().__init__(model, regression)
        rows, params = self.rows, regression.start
        self.features = model.features_of(rows.obs, params.dtype)  # [F, N]
        self.own = jnp.arange(rows.num_actions)[:, None] == rows.action[None]  # [A, N]
        self.weight, self.counted = rows.row_weight, rows.row_weight > 0

    def objective(self, target: jax.Array) -> Objective:
        def value_and_grad(params: jax.Array) -> tuple[jax.Array, jax.Array]:
            loss, slope = self.loss.loss_and_slope(self._outputs(params), target)
            grad = jnp.einsum("awn,fn->awf", self._spread(slope.T), self.features)
            total = jnp.where(self.counted, self.weight * loss, 0).sum()
            value, grad = self.shards.sum((total, grad))
            pull = self.penalty[None, None] * params
            return value + 0.5 * (pull * params).sum(), grad + pull

        reach = self._reach if self.loss.saturates else None
        return Objective(value_and_grad, self._curvature, reach, small=True)

    def _outputs(self, params: jax.Array) -> jax.Array:
        """[N, W], of each row's own action."""
        every = jnp.tensordot(params, self.features, 1)
        return jnp.where(self.own[:, None], every, 0).sum(0).T

    def _spread(self, x: jax.Array) -> jax.Array:
        """`x` [K, N] times the weights, as [A, K, N] with 0 under every action but the row's."""
        return jnp.where((self.own & self.counted[None])[:, None], (self.weight[None] * x)[None], 0)

    def _curvature(self, params: jax.Array) -> jax.Array:
        bend = self.loss.curvature(self._outputs(params))
        gram = jnp.einsum("aen,fn->aef", self._spread(bend[None] * self.features), self.features)
        return self.shards.sum(gram) + jnp.diag(self.penalty)[None]

    def _reach(self, direction: jax.Array, limit: jax.Array) -> jax.Array:
        change = jnp.abs(jnp.tensordot(direction, self.features, 1))
        return self.shards.max(jnp.where((self.own & self.counted[None])[:, None], change, 0).max())
