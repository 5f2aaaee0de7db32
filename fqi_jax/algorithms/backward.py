"""Finite-horizon FQI: one step for each time, from the last to the first.

Each time has its own rows and values. The two loops here give the same fit, and differ in what one
trip does: a whole regression, or one evaluation of its loss.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from fqi_jax._backend import Params, packing, tree_where, unfused
from fqi_jax._loops import scan
from fqi_jax._namespace import namespace
from fqi_jax._pytree import replace
from fqi_jax.algorithms.bellman import Bellman
from fqi_jax.algorithms.problem import Problem, Result
from fqi_jax.algorithms.step import carried, step, unfitted
from fqi_jax.data import Episodes
from fqi_jax.models import Fit, Fitter
from fqi_jax.models.fitter import SolvedFitter
from fqi_jax.policy import Policy
from fqi_jax.solvers.quasi_newton import Solve
from fqi_jax.status import Info, union

TRIPS_PER_BLOCK = 16
"""The host is asked whether to go on once in so many evaluations. Half a block is wasted in all."""

TIMES_AT_ONCE = 32
"""Of the passes before and after the evaluations, which need no order."""

Fitted = dict[str, Any]
"""`Policy.by_step()`, with a leading axis of times."""


class _Steps(NamedTuple):
    problem: Problem
    data: Episodes
    start: Params
    follow: jax.Array | None
    template: Any  # the fitter of any one time

    def at(self, time: Any) -> tuple[Fitter, Bellman]:
        data, follow = self.data, None if self.follow is None else self.follow[time]
        now, obs = unfused(lambda: (data.slice_at(time), data.slice_at(time + 1)["obs"]), time)
        rows = data.rows_between(time, now, data.slice_at(time + 1) | {"obs": obs})
        return self.problem.fitter(rows, self.start), self.problem.bellman(rows, follow)


def backward(problem: Problem, data: Episodes, start: Params, follow: jax.Array | None) -> Result:
    # The last rows are all terminal, so the values of `beyond` are never used.
    template = problem.fitter(data.step(0), start)
    beyond = problem.policy(template, start)
    # Constant counts spare the compiler a second sort of the rows.
    ones_like = namespace(beyond).ones_like
    beyond = replace(beyond, permitted=ones_like(beyond.permitted), logged=ones_like(beyond.logged))
    quick = isinstance(template, SolvedFitter) and template.quick_to_pose
    loop = _by_evaluation if quick else _by_regression
    fitted, info = loop(_Steps(problem, data, start, follow, template), beyond, unfitted(template))
    # A time that no episode reached falls back on the actions logged at the others.
    logged = fitted.pop("logged")
    logged = jnp.where(logged.any(1, keepdims=True), logged, logged.sum(0, keepdims=True))
    policy = replace(beyond, **fitted, logged=logged, horizon=len(logged))
    return Result(policy, info._replace(count=jnp.int32(data.horizon)), union(info.status))


def _by_regression(steps: _Steps, beyond: Policy, blank: Fit) -> tuple[Fitted, Info]:
    problem = steps.problem

    def fit_time(carry: tuple[Policy, Fit, Any], time: jax.Array) -> tuple[tuple, tuple]:
        (later, last, forecast), (fitter, bellman) = carry, steps.at(time)
        if problem.init is not None:
            last = last._replace(params=problem.init.at_step(time).params)
        fit, targets = step(problem, fitter, bellman, later, last, forecast)
        policy = problem.policy(fitter, fit.params)
        report = problem.report(fitter.rows, targets, fit)
        # These rows' states are the next trip's next states, and the fitter has their features.
        return (policy, carried(fit), bellman.forecast_by(fitter, policy)), (
            policy.by_step(),
            report,
        )

    def first_forecast() -> Any:
        fitter, bellman = steps.at(jnp.int32(0))
        return bellman.forecast_by(fitter, beyond)

    times, forecast = namespace(steps.data).arange(steps.data.horizon), None
    if not problem.model.has_kernels:
        forecast = jax.tree.map(jnp.zeros_like, jax.eval_shape(first_forecast))
    return scan(fit_time, (beyond, blank, forecast), times, reverse=True)[1]


class _Lane(NamedTuple):
    time: jax.Array  # -1 once the first time is fitted
    later: jax.Array  # the flat parameters of the time after
    solve: Solve
    record: jax.Array  # [H + 1, ...], each time's flat outcome; the first row takes idle trips'


def _by_evaluation(steps: _Steps, beyond: Policy, blank: Fit) -> tuple[Fitted, Info]:
    """For an accelerator: one loop with no branch, in which each lane of a vmap keeps its own time.

    Every trip poses its regression anew, which costs less than asking the host whether it must.
    """
    problem, horizon, solver = steps.problem, steps.data.horizon, steps.problem.solver
    (start, unravel), whitener = ravel_pytree(steps.start), blank.memory[0]

    def for_each_time(function: Any) -> Any:
        size = max(n for n in range(1, TIMES_AT_ONCE + 1) if horizon % n == 0)
        return jax.lax.map(function, jnp.arange(horizon), batch_size=size)

    unfit = for_each_time(lambda time: problem.policy(steps.at(time)[0], None).by_step())

    def policy_after(time: jax.Array, params: Params) -> Policy:
        own = jax.tree.map(lambda x: x[jnp.minimum(time + 1, horizon - 1)], unfit)
        return replace(beyond, **own | {"params": params})

    def origin(time: jax.Array, last: jax.Array) -> jax.Array:
        if not problem.warm_start:
            return start
        params = unravel(last) if problem.init is None else problem.init.at_step(time).params
        return ravel_pytree(steps.template.origin(params))[0]

    def outcome(solve: Solve) -> tuple[jax.Array, Any]:
        return ravel_pytree((solve.params, solve.info))

    def trip(lane: _Lane) -> _Lane:
        time = jnp.maximum(lane.time, 0)
        fitter, bellman = steps.at(time)
        assert isinstance(fitter, SolvedFitter)
        targets = bellman.backup(policy_after(time, unravel(lane.later)))
        solve = solver.advanced(lane.solve, fitter.scaled_objective(targets.target), unravel)
        record = jax.lax.dynamic_update_index_in_dim(
            lane.record, outcome(solve)[0], (lane.time + 1).astype(jnp.uint32), 0
        )
        solved, later = ~solve.running, jnp.where(solve.running, lane.later, solve.params)
        solve = solve.again(solved, origin(jnp.maximum(time - 1, 0), solve.params))
        if not problem.warm_start:
            solve = solve._replace(whitener=tree_where(solved, whitener, solve.whitener))
        return _Lane(jnp.maximum(lane.time - solved, -1), later, solve, record)

    last = jnp.int32(horizon - 1)
    solve = solver.begun(origin(last, start), whitener)
    row, unpack_outcome = outcome(solve)
    lane = _Lane(last, start, solve, jnp.zeros((horizon + 1, len(row)), row.dtype))
    pack, unpack = packing(lane)
    end = jax.lax.while_loop(
        lambda packed: unpack(packed).time >= 0,
        lambda packed: jax.lax.fori_loop(
            0, TRIPS_PER_BLOCK, lambda _, x: pack(trip(unpack(x))), packed
        ),
        pack(lane),
    )
    flat, solves = jax.vmap(unpack_outcome)(unpack(end).record[1:])

    def report(time: jax.Array) -> Info:
        fitter, bellman = steps.at(time)
        later = policy_after(time, unravel(flat[jnp.minimum(time + 1, horizon - 1)]))
        fit = Fit(flat[time], *(x[time] for x in solves))
        return problem.report(fitter.rows, bellman.backup(later), fit)

    return unfit | {"params": jax.vmap(unravel)(flat)}, for_each_time(report)
