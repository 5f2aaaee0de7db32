"""A model with its own fitter, written as a user would: against the public names only."""

import jax
import jax.numpy as jnp

import fqi_jax as fj


@fj.pytree
class LeastSquares(fj.Model):
    """Linear in the observation, and fitted by the normal equations. It has no `bias`."""

    def init(self, key, obs, num_actions, width):
        return jnp.zeros((num_actions, obs.shape[1]))

    def apply(self, params, obs):
        return (obs @ params.T)[..., None]

    def fitter(self, regression: fj.Regression) -> fj.Fitter:
        return NormalEquations(self, regression)

    def check_fit(self, checks, data, loss):
        if not isinstance(loss, fj.SquaredLoss) or loss.saturates:
            raise ValueError("LeastSquares needs squared loss on a linear link")


class NormalEquations(fj.Fitter):
    def __init__(self, model, regression):
        super().__init__(model, regression)
        rows = self.rows
        self.own = jax.nn.one_hot(rows.action, rows.num_actions) * rows.row_weight[:, None]
        gram = self.shards.sum(jnp.einsum("na,nd,ne->ade", self.own, rows.obs, rows.obs))
        self.inverse = jnp.linalg.inv(gram + regression.ridge / 2 * jnp.eye(gram.shape[-1])[None])

    def regress(self, params, target, memory):
        moments = self.shards.sum((self.own * target).T @ self.rows.obs)
        return fj.Fit(jnp.einsum("ade,ae->ad", self.inverse, moments))
