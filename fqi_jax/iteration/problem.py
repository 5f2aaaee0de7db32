"""One fitted-Q problem, and the step that every loop repeats: back up, then regress."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fqi_jax._backend import Shards
from fqi_jax._pytree import pytree, replace, static
from fqi_jax.algorithms.bellman import Targets, backup
from fqi_jax.data import Transitions
from fqi_jax.losses import Loss, SquaredLoss
from fqi_jax.models import Model, TableModel
from fqi_jax.policy import Policy
from fqi_jax.regression import Regression, regression_for
from fqi_jax.solvers import QuasiNewton, SolveInfo
from fqi_jax.status import Status, flag


class Info(NamedTuple):
    """One entry per step or iteration. Entries from `count` on are padding, and zero."""

    loss: jax.Array
    evaluations: jax.Array  # of the loss and its gradient
    status: jax.Array
    clipped: jax.Array  # share of the targets, by weight
    count: jax.Array  # type: ignore[assignment]


class Result(NamedTuple):
    policy: Policy
    info: Info
    status: jax.Array  # the `Status` flags that bear on `policy`


@pytree
class Problem:
    """Everything about a fit but its data. `fqi_run` documents the fields."""

    loss: Loss
    model: Model
    solver: QuasiNewton
    discount: Any
    ridge: Any
    tolerance: Any
    iterations: Any
    target_actions: Any
    max_iterations: int = static()
    warm_start: bool = static()
    shards: Shards = static(default=Shards())

    @property
    def link(self) -> Loss:
        if isinstance(self.model, TableModel):
            return SquaredLoss(link="linear", clip=False)
        return self.loss

    def regression(self, rows: Transitions, params: Any) -> Regression:
        kind = regression_for(self.model)
        return kind(rows, self.model, self.loss, self.solver, self.ridge, params, self.shards)

    def policy(self, regression: Regression, params: Any) -> Policy:
        permitted, logged = regression.permitted(), regression.logged()
        return Policy(params, permitted, logged, self.model, self.link, regression.rows.obs_shape)

    def targets(self, policy: Policy, rows: Transitions, discount: Any, follow: Any) -> Targets:
        if self.target_actions is not None:
            mask = jnp.broadcast_to(self.target_actions, policy.permitted.shape)
            policy = replace(policy, permitted=policy.permitted & mask)
        return backup(policy, rows, discount, follow=follow)

    def report(self, rows: Transitions, targets: Targets, solve: SolveInfo) -> Info:
        """The entry of `Info` for one regression."""
        weight = rows.row_weight
        total, clipped, unsupported = self.shards.sum(
            [jnp.where(x, weight, 0).sum() for x in (True, targets.clipped, targets.unsupported)]
        )
        share = clipped / jnp.where(total > 0, total, 1)
        status = (
            solve.status
            | rows.status
            | flag(share > 0.5, Status.MOSTLY_CLIPPED)
            | flag(unsupported > 0, Status.UNSUPPORTED)
        )
        return Info(solve.loss, solve.evaluations, status, share, jnp.int32(1))
