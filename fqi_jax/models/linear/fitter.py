"""The fast path for feature models: grouped rows, and analytic gradients and curvature."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fqi_jax._backend import on_cpu, sum_over_chunks, unfused
from fqi_jax.losses import ScalarLoss
from fqi_jax.models.fitter import Equation, Regression, Solution, SolvedFitter, of_action
from fqi_jax.models.linear.blocks import group_by_action
from fqi_jax.models.linear.fixed_point import MAX_UNKNOWNS, Newton
from fqi_jax.solvers import Objective

CACHED_FEATURES = 2**28
"""Features are kept up to this many numbers, and recomputed chunk by chunk beyond it."""

SMALL_SUM = 2**15
"""Up to this many terms, a masked sum is done before a matmul has started."""

FUSED_WEIGHTS = 48
"""Up to this many, a sum of products shares one pass with its minimum, and beats a matmul."""


class _Chunk(NamedTuple):
    inputs: jax.Array  # [K, F, B] features if they are cached, else [K, D, B] observations
    action: jax.Array  # [K]
    filled: jax.Array  # [K, B]
    weight: jax.Array | None  # [K, B]
    target: Any = None  # [K, B, W]

    def outputs(self, params: jax.Array, features: jax.Array) -> jax.Array:
        """[K, B, W], each block under its own action's `params`."""
        own = params.at[self.action].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return jnp.einsum("kwf,kfb->kbw", own, features)

    def weigh(self, x: jax.Array) -> jax.Array:
        """`x` [K, B, ...] times the weights. A final `where` also keeps XLA from fusing a product
        into a sum, which on a CPU makes the sum 30 times slower."""
        widen = (..., *[None] * (x.ndim - 2))
        return jnp.where(
            self.filled[widen], x if self.weight is None else self.weight[widen] * x, 0
        )


class FeatureFitter(SolvedFitter):
    """For `params` [A, W, F], where feature 0 is the constant, which the ridge leaves free."""

    def __init__(self, model: Any, regression: Regression) -> None:
        super().__init__(model, regression)
        self.penalised = np.arange(regression.start.shape[-1]) > 0
        self.penalty = regression.ridge * self.penalised.astype(regression.start.dtype)

    def origin(self, last: jax.Array) -> jax.Array:
        """The actions share a line search, so what one gains can carry another's constant far out
        on the loss's plateau. No slope would ever bring it back."""
        if self.loss.plateau is None or not self.model.bounded:  # or weights bound no logit
            return last
        others = jnp.where(self.penalised[None, None], jnp.abs(last), 0).sum(-1, keepdims=True)
        limit = self.loss.plateau + others  # which no other weight exceeds
        return jnp.clip(last, -limit, limit)


class LinearFitter(FeatureFitter):
    takes_any_backup = True

    def __init__(self, model: Any, regression: Regression) -> None:
        super().__init__(model, regression)
        self.params = regression.start
        rows, dtype = self.rows, self.params.dtype
        row_size = self.model.row_size(self.params)
        self.blocks = blocks = group_by_action(rows.action, rows.num_actions, row_size)
        inputs = blocks.gather(rows.obs.reshape(len(rows.obs), -1)).swapaxes(2, 3).astype(dtype)
        self.cached = blocks.row.size * self.params.shape[-1] <= CACHED_FEATURES
        if self.cached:
            inputs = jax.vmap(self.model.basis)(inputs)
        weight = None if rows.weight is None else blocks.gather(rows.weight)
        filled = blocks.filled if weight is None else blocks.filled & (weight > 0)
        self.chunks = _Chunk(inputs, blocks.action, filled, weight)

    def logged(self) -> jax.Array:
        if self.rows.weight is not None:
            return super().logged()
        return self.shards.sum(self.blocks.counts).astype(self.params.dtype)

    def at_own_states(self, params: jax.Array, reduce: Callable[[jax.Array], jax.Array]) -> Any:
        if not self.cached:
            return None

        def reduced() -> jax.Array:
            features = self.chunks.inputs  # [C, K, F, B]
            if on_cpu() and params.size <= FUSED_WEIGHTS:
                weights = params[..., None, None, None]
                outputs: Any = sum(
                    weights[:, :, f] * features[None, None, :, :, f]
                    for f in range(params.shape[-1])
                )
            else:
                outputs = jnp.einsum("awf,ckfb->awckb", params, features)
            return jax.vmap(jax.vmap(reduce))(jnp.moveaxis(outputs, (0, 1), (3, 4)))

        grouped = unfused(reduced, self.blocks.counts[0])
        return self.blocks.ungrouped(grouped.reshape(-1, *grouped.shape[3:]))

    def fixed_point(self, equation: Equation) -> Solution:
        if (newton := self._newton(equation)) is None:
            return equation.repeat(True)
        start = self.params[:, 0] if self.regression.warm else newton.constant_start()
        weights, info, settled = newton.solve(start)
        return equation.or_repeat(settled, Solution(weights[:, None], info))

    def imbalance(self, params: jax.Array, target: jax.Array) -> jax.Array:
        """The objective's gradient. Unlike the blocks, this has a slope in a weight that is 0."""
        rows = self.rows
        outputs, pullback = jax.vjp(
            lambda x: of_action(self.model.apply(x, rows.obs), rows.action), params
        )
        slope = jax.grad(lambda z: (rows.row_weight * self.loss(z, target)).sum())(outputs)
        return pullback(slope)[0] + self.penalty[None, None] * params

    def inverse_jacobian(
        self, equation: Equation, params: jax.Array
    ) -> Callable[[jax.Array], jax.Array] | None:
        newton = self._newton(equation)
        return None if newton is None else newton.inverse_jacobian(params[:, 0])

    def _newton(self, equation: Equation) -> Newton | None:
        if not isinstance(self.loss, ScalarLoss) or self.params.size > MAX_UNKNOWNS:
            return None
        return Newton(self.model.basis, self.penalty, self.regression, equation)

    def objective(self, target: jax.Array) -> Objective:
        # Fused into the gather, the targets would be computed one row at a time.
        grouped = unfused(lambda: self.blocks.gather(target), self.blocks.counts[0])
        chunks = self.chunks._replace(target=grouped)

        def value_and_grad(params: jax.Array) -> tuple[jax.Array, jax.Array]:
            def one(chunk: _Chunk) -> tuple[jax.Array, jax.Array]:
                features = self._features(chunk)
                outputs = chunk.outputs(params, features)
                loss, slope = self.loss.loss_and_slope(outputs, chunk.target)
                grad = jnp.einsum("kfb,kbw->kwf", features, chunk.weigh(slope))
                return chunk.weigh(loss).sum(), self._by_action(chunk, grad)

            value, grad = self.shards.sum(sum_over_chunks(one, chunks))
            pull = self.penalty[None, None] * params
            return value + 0.5 * (pull * params).sum(), grad + pull

        return Objective(
            value_and_grad, self._curvature, self._reach if self.loss.saturates else None
        )

    def _curvature(self, params: jax.Array) -> jax.Array:
        def one(chunk: _Chunk) -> jax.Array:
            features = self._features(chunk)
            bend = self.loss.curvature(chunk.outputs(params, features))
            return self._by_action(chunk, _gram(features, chunk.weigh(bend)))

        return self.shards.sum(sum_over_chunks(one, self.chunks)) + jnp.diag(self.penalty)[None]

    def _reach(self, direction: jax.Array, limit: jax.Array) -> jax.Array:
        def one(chunk: _Chunk) -> jax.Array:
            change = jnp.abs(chunk.outputs(direction, self._features(chunk)))
            return jnp.where(chunk.filled[..., None], change, 0).max()

        def measured() -> jax.Array:
            return self.shards.max(jax.lax.map(one, self.chunks).max())

        if not (self.model.bounded and on_cpu()):
            return measured()
        bound = jnp.abs(direction).sum(-1).max()
        return jax.lax.cond(bound <= limit, lambda: bound, measured)

    def _features(self, chunk: _Chunk) -> jax.Array:
        return chunk.inputs if self.cached else self.model.basis(chunk.inputs)

    def _by_action(self, chunk: _Chunk, per_block: jax.Array) -> jax.Array:
        actions = np.arange(self.rows.num_actions).reshape(-1, *[1] * per_block.ndim)
        own = chunk.action.reshape(1, -1, *[1] * (per_block.ndim - 1)) == actions
        if len(actions) * per_block.size <= SMALL_SUM:
            return jnp.where(own, per_block[None], 0).sum(1)
        return jnp.tensordot(own.reshape(len(own), -1).astype(per_block.dtype), per_block, 1)


def _gram(features: jax.Array, weight: jax.Array) -> jax.Array:
    """Each block's sum of weight * phi phi', [K, F, F]."""
    count = features.shape[1]
    if not on_cpu() or count > 12:
        return jnp.einsum("keb,kfb->kef", features * weight[:, None], features)

    # XLA's matrix-vector kernel wins on thin matrices, and a loop compiles it once.
    def add_row(j: jax.Array, gram: jax.Array) -> jax.Array:
        feature = jax.lax.dynamic_index_in_dim(features, j, 1, keepdims=False)
        row = jnp.einsum("kfb,kb->kf", features, weight * feature)
        return jax.lax.dynamic_update_index_in_dim(gram, row, j, 1)

    empty = jnp.zeros((len(features), count, count), features.dtype)
    return jax.lax.fori_loop(jnp.uint32(0), jnp.uint32(count), add_row, empty)
