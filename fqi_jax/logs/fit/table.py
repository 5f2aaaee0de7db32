"""A mean for each state and action."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from fqi_jax._pytree import replace
from fqi_jax.algorithms.problem import Problem, Result
from fqi_jax.data import Transitions, padded_size
from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.fit.candidate import Candidate, Fitted, fitted, run
from fqi_jax.logs.fit.table_caution import TableCaution, shrunk
from fqi_jax.logs.fit.thresholds import FEW_STATES, NEVER, SMALL_TABLE_ROWS
from fqi_jax.logs.log import Log
from fqi_jax.logs.log.recurrence import holders
from fqi_jax.logs.log.thresholds import PRIVATE_ROWS
from fqi_jax.logs.nuisance.encoders import StateNumbers
from fqi_jax.logs.policy.scorers import TableScorer
from fqi_jax.models import Model, Tabular
from fqi_jax.policy import Policy


class Lookup(Candidate):
    name, has_caution, is_table = "tabular", True, True

    def encode(self, log: Log) -> StateNumbers:
        """A state of one row would show that row."""
        every = StateNumbers.of(log)
        if self.shows_cells or not log.recurrence.lone:
            return every
        state = every(log.states)[0][log.now]
        return StateNumbers.of(log.subset(holders(state, log.episode, log.copies)[state] > 1))

    @property
    def shows_cells(self) -> bool:
        """Where decisions look ahead, a state that was seen once may be the only way on."""
        log = self.source
        single = log.terminal.all() and len(log.cost) >= PRIVATE_ROWS and not log.reveals_rows
        return self.config.model == "tabular" or not single

    def model(self) -> Tabular:
        """Padded, so that tables of similar size share one compilation."""
        states = padded_size(len(self.encoder.states) + 1)
        return Tabular(states, self.config.min_count, self.config.pessimism)

    def problem(self, model: Model, **settings: Any) -> tuple[Problem, Transitions]:
        """In one layout for all small logs, since compiling takes far longer than solving."""
        problem, data = super().problem(model, **settings)
        # A table would never choose an action that any one row of the state forbids.
        return problem, replace(data, allowed=None).padded(SMALL_TABLE_ROWS)

    def scorer(self, policy: Policy, caution: float = 0.0) -> TableScorer:
        return TableScorer(policy, self.encoder, caution)

    def about_states(self) -> dict[str, Any]:
        dead_ends = int((~self.known[self.log.then] & ~self.log.terminal).sum())
        return {"states": len(self.encoder.states), "rows_into_unseen_states": dead_ends}

    def diagnostics(self) -> Iterator[Diagnostic]:
        states, *_, lone = self.source.recurrence
        if lone >= FEW_STATES and 2 * lone > states:
            yield doubt("lone-states", count=lone, states=states)
        if dead_ends := self.about_states()["rows_into_unseen_states"]:
            yield doubt("dead-ends", count=dead_ends, rows=len(self.log.cost))

    def fit(self) -> Fitted:
        config, (problem, _, result), level = self.config, self._plain, self.config.caution
        if default := level is None and config.full_model == "auto" and not config.needs_table:
            level = self._caution.default()
        if level:
            result = self._caution.applied(
                level, lambda data: run(problem, data, config.seed), default
            )
        return self._finished(result, level or 0)

    def fit_to_follow(self, action: np.ndarray) -> Policy:
        """Of single decisions, a noisy cell is drawn towards its action's mean."""
        policy, log = super().fit_to_follow(action), self.log
        if log.discounts(self.config.discount).any() or len(self.encoder.states) < FEW_STATES:
            return policy
        means, cell = np.asarray(policy.params, float), (self.obs[log.now], log.action.codes)
        counts, squares = np.zeros((2, *means.shape))
        np.add.at(counts, cell, log.row_weight)
        np.add.at(squares, cell, log.row_weight * (log.cost - means[cell]) ** 2)
        noise = squares.sum(0) / (counts - 1).clip(0).sum(0).clip(1) / counts.clip(1)
        params = shrunk(means, noise, counts, by_state=False).astype(policy.params.dtype)
        return replace(policy, params=params)

    def clone(self, valued: bool = True) -> Fitted:
        return self._finished(self._caution.habit(NEVER, self._plain[2]), NEVER)

    @functools.cached_property
    def _plain(self) -> tuple[Problem, Transitions, Result]:
        problem, data = self.problem(self.model())
        return problem, data, run(problem, data, self.config.seed)

    @functools.cached_property
    def _caution(self) -> TableCaution:
        problem, data, result = self._plain
        return TableCaution(self.log, self.obs, self.masks, problem, data, result.policy)

    def _finished(self, result: Result, caution: float) -> Fitted:
        """Without the padding."""
        policy, states = result.policy, len(self.encoder.states) + 1
        assert isinstance(policy.model, Tabular)
        tables = policy.params, policy.permitted, policy.model.charges
        rows = np.arange(states)
        if not self.shows_cells:  # the last has the rows of all the states that are left out
            rows[-1] = 0
        params, permitted, charges = jax.device_put(
            jax.tree.map(lambda x: np.asarray(x)[rows], tables)
        )
        model = replace(policy.model, num_states=states, charges=charges)
        policy = replace(policy, params=params, permitted=permitted, model=model)
        return fitted(result)._replace(policy=policy, caution=float(caution))
