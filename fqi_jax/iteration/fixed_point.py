"""Discounted FQI, Algorithm 1 of the paper: repeat one regression until the targets settle."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fqi_jax._pytree import replace
from fqi_jax.algorithms.bellman import Targets
from fqi_jax.data import Transitions
from fqi_jax.iteration.problem import Info, Problem, Result
from fqi_jax.models import TableModel
from fqi_jax.status import Status, flag

REWHITEN_EVERY = 8
WINDOW = 50


class _Trail(NamedTuple):
    """How the targets have moved, lately and over windows of `WINDOW` iterations."""

    change: jax.Array
    anchor: jax.Array  # [N], the targets when this window began
    path: jax.Array  # distance that all the targets travelled in this window
    last_path: jax.Array
    settled: jax.Array
    oscillating: jax.Array


class _State(NamedTuple):
    params: Any
    whitener: Any
    targets: Targets
    trail: _Trail
    info: Info


def fit_to_fixed_point(problem: Problem, rows: Transitions, start: Any, follow: Any) -> Result:
    """`follow` is None, or the evaluated policy's choice in each next state: [N] or [N, A]."""
    regression = problem.regression(rows, start)
    policy = problem.policy(regression, start)
    counted = problem.iterations is not None

    def iterate(state: _State) -> _State:
        done = state.info.count
        origin = state.params if problem.warm_start else start
        params, whitener, solve = regression.fit(
            origin, state.targets.target, state.whitener, done % REWHITEN_EVERY == 0
        )
        entry = problem.report(rows, state.targets, solve)
        columns = (x.at[done].set(new) for x, new in zip(state.info[:-1], entry[:-1], strict=True))
        info = Info._make((*columns, done + 1))
        targets = problem.targets(replace(policy, params=params), rows, problem.discount, follow)
        trail = _track(problem, rows, state, targets.value)
        return _State(params, whitener, targets, trail, info)

    def unfinished(state: _State) -> jax.Array:
        count, trail = state.info.count, state.trail
        healthy = (state.info.status[count - 1] & Status.NON_FINITE) == 0
        wanted = count < problem.iterations if counted else ~trail.settled & ~trail.oscillating
        return healthy & wanted & (count < problem.max_iterations)

    # A table starts from its own values. A link cannot express q = 0, so the discount does.
    first_discount = problem.discount if isinstance(problem.model, TableModel) else 0.0
    targets = problem.targets(policy, rows, first_discount, follow)
    _, _, solve = jax.eval_shape(regression.fit, start, targets.target)
    entry = jax.eval_shape(problem.report, rows, targets, solve)
    info = jax.tree.map(lambda x: jnp.zeros(problem.max_iterations, x.dtype), entry)
    far, no = jnp.full((), jnp.inf, rows.cost.dtype), jnp.bool_(False)
    trail = _Trail(far, targets.value, jnp.zeros_like(far), far, no, no)
    info = info._replace(count=jnp.int32(0))
    state = _State(start, regression.no_whitener(), targets, trail, info)
    params, _, _, trail, info = jax.lax.while_loop(unfinished, iterate, state)

    capped = info.count < problem.iterations if counted else ~trail.settled & ~trail.oscillating
    status = (
        info.status[info.count - 1]
        | flag(capped & (info.count == problem.max_iterations), Status.NOT_CONVERGED)
        | flag(trail.oscillating & ~trail.settled, Status.OSCILLATING)
    )
    info = info._replace(status=info.status.at[info.count - 1].set(status))
    return Result(replace(policy, params=params), info, status)


def _track(problem: Problem, rows: Transitions, state: _State, value: jax.Array) -> _Trail:
    def sizes(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The largest magnitude, and their sum."""
        used = jnp.abs(x if rows.weight is None else jnp.where(rows.weight > 0, x, 0))
        return problem.shards.max(used.max()), problem.shards.sum(used.sum())

    trail = state.trail
    (change, moved), (size, _) = sizes(value - state.targets.value), sizes(value)
    # A contraction at this rate is within change / (1 - rate) of its fixed point.
    # At discount 1 the rate is that of the episodes' ending, which can only be observed.
    observed = jnp.clip(jnp.nan_to_num(change / trail.change), 0.99, 0.9999)
    rate = jnp.where(problem.discount < 1, problem.discount, observed)
    rounding = jnp.finfo(value.dtype).eps
    settled = change <= size * jnp.maximum(problem.tolerance * (1 - rate), rounding)
    trail = trail._replace(change=change, path=trail.path + moved, settled=settled)

    def close_window() -> _Trail:
        going_nowhere = sizes(value - trail.anchor)[1] < 0.1 * trail.path
        undamped = trail.path >= 0.99 * trail.last_path
        return _Trail(change, value, 0 * change, trail.path, settled, going_nowhere & undamped)

    return jax.lax.cond((state.info.count + 1) % WINDOW == 0, close_window, lambda: trail)
