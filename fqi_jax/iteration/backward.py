"""Finite-horizon FQI: one regression per step, from the last to the first."""

from typing import Any

import jax
import jax.numpy as jnp

from fqi_jax._backend import unfused
from fqi_jax._pytree import replace
from fqi_jax.data import Episodes
from fqi_jax.iteration.problem import Problem, Result
from fqi_jax.policy import Policy
from fqi_jax.status import union


def fit_backwards(problem: Problem, data: Episodes, start: Any, follow: Any) -> Result:
    """`follow` is None, or the evaluated policy's choice after each step: [H, N] or [H, N, A]."""

    def fit_step(carry: tuple[Policy, Any], step: jax.Array) -> tuple[Any, Any]:
        later, whitener = carry
        slices = unfused(lambda: (data.slice_at(step), data.slice_at(step + 1)["obs"]), step)
        rows = data.rows_between(step, slices[0], data.slice_at(step + 1) | {"obs": slices[1]})
        choice = None if follow is None else follow[step]
        targets = problem.targets(later, rows, problem.discount, choice)
        regression = problem.regression(rows, start)
        origin = (later.params, whitener) if problem.warm_start else (start, None)
        params, whitener, solve = regression.fit(origin[0], targets.target, origin[1])
        policy = problem.policy(regression, params)
        fitted = policy.params, policy.permitted, policy.logged
        return (policy, whitener), (fitted, problem.report(rows, targets, solve))

    # The last step's rows are all terminal, so this policy's values are never used.
    template = problem.regression(data.step(0), start)
    beyond = problem.policy(template, start)
    _, ((params, permitted, logged), info) = jax.lax.scan(
        fit_step, (beyond, template.no_whitener()), jnp.arange(data.horizon), reverse=True
    )
    # A step that no episode reached falls back on the actions logged at the other steps.
    logged = jnp.where(logged.any(1, keepdims=True), logged, logged.sum(0, keepdims=True))
    policy = replace(beyond, params=params, permitted=permitted, logged=logged, horizon=len(logged))
    return Result(policy, info._replace(count=jnp.int32(data.horizon)), union(info.status))
