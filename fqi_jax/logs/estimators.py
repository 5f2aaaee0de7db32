"""Fitted Q evaluation on a log, following the logged behaviour wherever the log has no support.

`choice` [M] is the policy's action in each of the log's states, or -1 for one never logged.
Rows and tables are padded, so that folds and resamples share their compiled programs.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from fqi_jax._pytree import replace
from fqi_jax.data import Transitions, pad_rows, padded_size
from fqi_jax.logs import fit
from fqi_jax.logs.encoding import Standardiser, StateNumbers
from fqi_jax.logs.log import Log
from fqi_jax.logs.policy import TablePolicy
from fqi_jax.models import Model, Tabular
from fqi_jax.models.linear.adaptive.fitted import LearnedFeatures

RARELY = 0.1
"""An action lacks support where its chance in the log is below this share of a uniform one's."""

LOOP_ROWS = 20
"""Fewer rows than this, and than the discount's horizon, cannot show that a loop has no exit."""


class TableEstimator:
    """Keeping only the rows that the policy could have made leaves a problem with one action."""

    resamples = 100

    def __init__(self, log: Log, choice: np.ndarray, discount: float) -> None:
        encoder = StateNumbers.of(log)
        self.log, self.discount, self.size = log, discount, len(encoder.states) + 1
        self.obs = encoder(log.states)[0].astype(np.int64)
        self.state, self.agrees = self.obs[log.now], log.action.codes == choice[log.now]
        ahead = np.where(log.terminal, self.size, self.obs[log.then])
        self.moves, self.move = np.unique(self.state * (self.size + 1) + ahead, return_inverse=True)
        self.supported = self._supported(np.ones(len(log.cost)))[self.obs]
        self.status = 0

    def _supported(self, weight: np.ndarray) -> np.ndarray:
        rows = np.bincount(self.state, weight * self.agrees, self.size)
        return (rows > 0) & ~self._thin_loops(weight * self.agrees, rows)

    def _thin_loops(self, weight: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The states that a few rows lead round and round, in a log whose episodes do end.

        Taken at their word, such rows would trap the policy for ever.
        """
        state, ahead = np.divmod(self.moves[np.bincount(self.move, weight) > 0], self.size + 1)
        graph = csr_array((np.ones(len(state)), (state, ahead)), shape=(self.size + 1,) * 2)
        count, loop = connected_components(graph, connection="strong")
        closed = np.bincount(loop[state], loop[state] != loop[ahead], count) == 0
        evidence = np.bincount(loop[:-1], rows, count)
        thin = (evidence < LOOP_ROWS) & (evidence * (1 - self.discount) < 1)
        return (closed & thin & self.log.terminal.any())[loop[:-1]]

    def values(self, weight: np.ndarray) -> np.ndarray:
        """The value [M] of each state, from rows weighted by `weight` [N]."""
        weight = weight * (self.agrees | ~self._supported(weight)[self.state])
        total = np.bincount(self.move, weight)
        cost = np.bincount(self.move, weight * self.log.cost) / np.where(total > 0, total, 1)
        state, ahead = np.divmod(self.moves, self.size + 1)
        rows = Transitions.from_arrays(
            state, 0 * state, cost, ahead, ahead == self.size, 1, weight=total
        )
        table = Tabular(padded_size(self.size))
        result = fit.run(rows.padded(), "log", model=table, discount=self.discount)
        self.status = int(result.status)
        return np.asarray(result.policy.params, float)[self.obs, 0]


def _refittable(policy: TablePolicy, log: Log) -> tuple[np.ndarray, Model]:
    """Observations, and a model like the policy's that is quick enough to fit again and again."""
    name = policy.summary["model"]
    if name == "adaptive":
        params, obs = policy.policy.params, policy.encoder(log.states)[0]
        inputs = np.asarray(LearnedFeatures.inputs(params, pad_rows(obs)))[: len(obs)]
        return inputs, LearnedFeatures.of(params)
    encoder, name = Standardiser.of(log), "random-fourier" if name == "mlp" else name
    return encoder(log.states)[0], fit.build_model(name, encoder, len(log.action.names) + 1)


class FeatureEstimator:
    """One more action, which every row also counts for, stands for "do as the log does"."""

    resamples = 20

    def __init__(self, log: Log, choice: np.ndarray, discount: float, policy: TablePolicy) -> None:
        actions = len(log.action.names)
        (self.obs, model), self.status = _refittable(policy, log), 0
        self.options: dict[str, Any] = {"model": model, "discount": discount}
        self.supported = choice >= 0
        if self.supported.any():
            self.supported &= self._agreement(log, choice.clip(0), actions) >= RARELY / actions
        self.head = np.where(self.supported, choice, actions)

        own = np.flatnonzero(np.isin(log.action.codes, self.head))
        again = np.arange(0 if self.supported.all() else len(log.cost))
        self.rows = rows = np.append(own, again)
        self.follow = pad_rows(self.head[log.then[rows]].astype(np.int32))
        self.data = Transitions.from_arrays(
            self.obs[log.now[rows]], np.append(log.action.codes[own], 0 * again + actions),
            log.cost[rows], self.obs[log.then[rows]], log.terminal[rows], actions + 1,
            episode=np.append(log.episode[own], log.episode[again] + log.episodes),
        ).padded()  # fmt: skip

    def _agreement(self, log: Log, choice: np.ndarray, actions: int) -> np.ndarray:
        """The chance [M] that the log does what the policy does, by logistic regression."""
        obs, own = self.obs[log.now], choice[log.now]
        agrees = log.action.codes == own
        rows = Transitions.from_arrays(obs, own, agrees, obs, own >= 0, actions).padded()
        result = fit.run(
            rows, "log", iterations=1, value_range=(0, 1), ridge=0.03,
            **self.options,
        )  # fmt: skip
        chance = np.asarray(result.policy.q(self.obs))
        return np.nan_to_num(chance[np.arange(len(choice)), choice], posinf=0)

    def values(self, weight: np.ndarray) -> np.ndarray:
        """The value [M] of each state, from rows weighted by `weight` [N]."""
        weight = pad_rows(weight[self.rows], "constant").astype(self.data.cost.dtype)
        data = replace(self.data, weight=weight)
        result = fit.run(data, "log", self.follow, **self.options)
        self.status = int(result.status)
        q = np.asarray(result.policy.q(self.obs), float)
        return np.nan_to_num(q[np.arange(len(q)), self.head], posinf=0)
