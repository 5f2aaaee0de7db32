"""Caution for a table. A plain fit shows how noisy each cell is, and a second one pays for leaving
the habit. What it paid is then taken out of the values again."""

from collections.abc import Callable

import jax
import numpy as np
from scipy import sparse

from fqi_jax._backend import running_on_host
from fqi_jax._namespace import on_host
from fqi_jax._pytree import replace
from fqi_jax.algorithms.problem import Problem, Result
from fqi_jax.data import Transitions
from fqi_jax.logs.fit.thresholds import FEW_CELLS, POOLED_ROWS
from fqi_jax.logs.log import Log
from fqi_jax.logs.log.cells import row_numbers
from fqi_jax.logs.nuisance import chains
from fqi_jax.logs.nuisance.behaviour import BehaviourPolicy, mask_numbers
from fqi_jax.models.caution import default_caution, usual_action
from fqi_jax.models.tables import TableCharges
from fqi_jax.policy import Policy


class TableCaution:
    """`state` [M] numbers the log's states. G counts *situations*: a state with one mask."""

    def __init__(
        self, log: Log, state: np.ndarray, masks: np.ndarray | None,
        problem: Problem, data: Transitions, plain: Policy,
    ) -> None:  # fmt: skip
        self.log, self.plain, shape = log, on_host(plain), plain.params.shape
        self.data = _with_dead_ends_as_endings(problem, on_host(data), self.plain)
        rows = self.data.take(slice(len(log.cost)))
        self.discount = rows.decayed(on_host(problem.discount)).astype(float) * ~rows.terminal

        self.situation = state if masks is None else row_numbers([state, mask_numbers(masks)])
        first = np.zeros(self.situation.max() + 1, int)
        first[self.situation] = np.arange(len(state))
        self.state, self.candidates = state[first], self.plain.permitted[state[first]]
        if masks is not None:
            self.candidates &= (masks | ~masks.any(1, keepdims=True))[first]
        self.preference = np.zeros(shape)
        self.preference[: state.max() + 1] = BehaviourPolicy.in_strata(log, state, masks).preference

        self.cell = rows.obs.astype(np.int64) * shape[1] + rows.action
        self.counts = np.bincount(self.cell, log.row_weight, np.prod(shape)).reshape(shape)
        self.share = log.row_weight / self.counts.ravel()[self.cell].clip(1e-30)
        self.residual = self._residual(self.plain.params, self._best(self.plain.params))

    def default(self) -> float:
        """The best of many noisy means is mostly luck."""
        logged = self.counts[self.counts > 0]
        if len(logged) <= FEW_CELLS:
            return 0.0
        return float(default_caution(self.residual, self.log.row_weight, logged))

    def applied(self, level: float, fit: Callable[[Transitions], Result], shrink: bool) -> Result:
        """The cautious fit, whose values are those of its policy by the costs alone. With `shrink`,
        a noisy cell is first drawn towards its state's mean plus its action's usual advantage."""
        log, variance = self.log, level**2 * self._variances(self.residual)
        usual = usual_action(self.preference[self.state], self.candidates)[self.situation[log.now]]
        state, action = self.state[self.situation[log.now]], log.action.codes
        charge = np.sqrt(variance[state, action] + variance[state, usual]) * (action != usual)
        cost = self.data.cost.copy()
        cost[: len(charge)] += charge
        pull = np.zeros(self.counts.shape)
        if shrink:
            values = np.where(self.counts > 0, self.plain.params, 0).astype(float)
            pull = shrunk(values, self._variances(self.residual), self.counts, True) - values
        # Where rows look ahead, that and the charges together would hold the policy to the habit,
        # so only the values show it.
        if not self.discount.any():
            cost[: len(charge)] += pull.ravel()[self.cell]
            pull = 0 * pull
        result = fit(jax.device_put(replace(self.data, cost=cost)))

        charged, own = np.asarray(result.policy.params), self._mean(charge)
        later = self._later_sum(own - pull, self._best(charged)) - pull
        return self._with_charges(result, charged - own - later, later, variance)

    def habit(self, level: float, plain: Result) -> Result:
        """The usual action's values, with a charge of `level` standard errors on any other."""
        own = self._mean(np.asarray(self.data.cost[: len(self.cell)]))
        usual = usual_action(self.preference[self.state], self.candidates)
        values = own + self._later_sum(own, usual)
        # Where the log has no noise, the charge must still outweigh any gain.
        least = (2 * np.abs(values).max()) ** 2
        variance = (level**2 * self._variances(self._residual(values, usual))).clip(least)
        variance = variance.clip(max=TableCharges.MAX_VARIANCE)
        return self._with_charges(plain, values, 0 * own, variance)

    def _with_charges(self, result: Result, *tables: np.ndarray) -> Result:
        values, *parts = (x.astype(self.plain.params.dtype) for x in (*tables, self.preference))
        model = replace(result.policy.model, charges=TableCharges(*parts))
        return result._replace(policy=replace(result.policy, params=values, model=model))

    def _best(self, table: np.ndarray) -> np.ndarray:
        """The action [G] in each situation."""
        return np.where(self.candidates, table[self.state], np.inf).argmin(1)

    def _mean(self, column: np.ndarray) -> np.ndarray:
        """[S, A], over each cell's rows."""
        sums = np.bincount(self.cell, self.share * column, self.counts.size)
        return sums.reshape(self.counts.shape)

    def _residual(self, values: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Of each row's target [N], if each situation's `action` [G] follows."""
        ahead = values[self.state, action][self.situation[self.log.then]].astype(float)
        target = self.data.cost[: len(self.cell)] + self.discount * ahead
        return target - self._mean(target).ravel()[self.cell]

    def _variances(self, residual: np.ndarray) -> np.ndarray:
        """Of each cell's mean [S, A], at one level of noise for each state."""
        state = self.cell // self.counts.shape[1]
        squares = np.bincount(state, self.log.row_weight * residual**2, len(self.counts))
        spare = np.maximum(self.counts - 1, 0).sum(1)
        own = (squares / np.maximum(spare, 1))[spare > 0]
        # The median, so that one huge cost does not freeze every state. Zeros must not hide it.
        typical = np.median(own[own > 0]) * (own > 0).mean() if own.any() else 0.0
        noise = (squares + POOLED_ROWS * typical) / (spare + POOLED_ROWS)
        return noise[:, None] / np.maximum(self.counts, 1)

    def _later_sum(self, own: np.ndarray, action: np.ndarray) -> np.ndarray:
        """The discounted sum [S, A] of `own` [S, A] at later steps, under each `action` [G]."""
        links = self.share * self.discount, (self.cell, self.situation[self.log.then])
        onward = sparse.csr_array(links, (own.size, len(action)))
        taken = self.state.astype(np.int64) * own.shape[1] + action
        total = chains.discounted_sum(onward[taken], own.ravel()[taken])
        return (onward @ total).reshape(own.shape)


def shrunk(means: np.ndarray, noise: np.ndarray, counts: np.ndarray, by_state: bool) -> np.ndarray:
    """Empirical Bayes (Efron and Morris, 1975) for cells [S, A] whose means have the variances
    `noise`: each moves to its action's mean, or to that on top of its state's, by as large a share
    as noise explains of their spread. An exact cell stays."""
    own = counts / counts.sum(1, keepdims=True).clip(1e-30) if by_state else 0 * counts
    gaps = means - (own * means).sum(1, keepdims=True)
    gap_noise = noise * (1 - 2 * own) + (own**2 * noise).sum(1, keepdims=True)
    weight = counts * (own < 1)

    def over_states(x: np.ndarray) -> np.ndarray:
        return (weight * x).sum(0) / weight.sum(0).clip(1e-30)

    gaps = gaps - over_states(gaps)
    signal = over_states(gaps**2 - gap_noise).clip(0)
    return means - (weight > 0) * gaps * gap_noise / (gap_noise + signal + 1e-300)


def _with_dead_ends_as_endings(problem: Problem, data: Transitions, plain: Policy) -> Transitions:
    """At the price that the plain fit put on them, which the charges must not change."""
    with running_on_host():
        problem = replace(on_host(problem), loss=problem.loss.with_range(plain.link.value_range))
        surcharge = problem.fitter(data, plain.params).surcharge()
        bellman = problem.bellman(data, None).with_dead_ends(plain, problem.shards, surcharge)
        goes_on = bellman.candidates(plain, data.next_obs, data.next_allowed).any(1)
        cost = bellman.cost_and_discount(goes_on)[0]
    return replace(data, cost=cost.astype(data.cost.dtype), terminal=data.terminal | ~goes_on)
