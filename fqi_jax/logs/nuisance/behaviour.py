"""The behaviour policy: the logger's chance of each action, in groups of states that it treats
alike. Every importance weight, and every table's usual action, comes from it."""

import dataclasses
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logit

from fqi_jax.logs.log import Log, sample_rows
from fqi_jax.logs.log.cells import row_numbers
from fqi_jax.logs.nuisance import thresholds as t
from fqi_jax.logs.nuisance.encoders import Standardiser, StateNumbers


@dataclasses.dataclass(frozen=True)
class BehaviourPolicy:
    """A stratum is a table's state, or a leaf of a tree that predicts the logged action. A group
    is the part of a stratum that allows the same actions.

    As in Luce's (1959) model, those share the chance in proportion to their `preference`.
    """

    log: Log
    stratum: np.ndarray  # [M]
    group: np.ndarray  # [M]
    preference: np.ndarray  # [S, A]
    chances: np.ndarray  # [G, A]; all 0 in a stratum with no decision

    @classmethod
    def of(cls, log: Log, obs: np.ndarray) -> Self:
        """`obs` are state numbers [M], or inputs [M, D]."""
        masks = _as_logged(log, log.masks()[0])
        return cls.in_strata(log, _strata(log, obs, masks), masks)

    @classmethod
    def by_state(cls, log: Log) -> Self:
        """Given the state and the columns to adjust for, as a table if its cells recur."""
        log = log.adjusted()
        encoder = (StateNumbers if log.recurrence.in_cells else Standardiser).of(log)
        return cls.of(log, encoder(log.states)[0])

    @classmethod
    def in_strata(cls, log: Log, stratum: np.ndarray, masks: np.ndarray | None) -> Self:
        """By maximum likelihood, which takes iterative scaling if there are `masks` [M, A]."""
        counts = np.zeros((stratum.max() + 1, len(log.action.names)))
        np.add.at(counts, (stratum[log.now], log.action.codes), log.row_weight)
        if (masks := _as_logged(log, masks)) is None:
            return cls(log, stratum, stratum, _shares(counts), _shares(counts))
        group = row_numbers([stratum, mask_numbers(masks)])
        first = np.unique(group, return_index=True)[1]
        own, sizes = stratum[first], np.bincount(group[log.now], log.row_weight, len(first))
        members = csr_array((sizes, (own, np.arange(len(own)))), shape=(len(counts), len(own)))
        preference = counts
        for _ in range(t.SCALINGS):
            expected = members @ _shares(preference[own] * masks[first])
            preference = _shares(preference * counts / expected.clip(1e-300))
        return cls(log, stratum, group, preference, _shares(preference[own] * masks[first]))

    def __call__(self, states: Any = ...) -> np.ndarray:
        """The chances [n, A] in some of the log's states, or in all."""
        return self.chances[self.group[states]]

    def of_logged(self) -> np.ndarray:
        """The chance [N] of each row's own action."""
        return self.chances[self.group[self.log.now], self.log.action.codes]

    def never(self) -> np.ndarray:
        """The actions [S, A] that a stratum lacks by the logger's design, and not by chance.

        A logger that explores takes its unusual actions at some typical rate. Each such count is
        Poisson's at that rate; or at a trace of it, from the few rows that stray across a leaf's
        edge. Expectation-maximisation gives the share of each kind, and so which is likelier.
        """
        log, (counts, offered) = self.log, np.zeros((2, *self.preference.shape))
        stratum, masks = self.stratum[log.now], _as_logged(log, log.masks()[0])
        np.add.at(counts, (stratum, log.action.codes), log.copies)
        np.add.at(
            offered, stratum, log.copies[:, None] * (True if masks is None else masks[log.now])
        )
        rate = counts / offered.clip(1)
        unusual = (rate < rate.max(1, keepdims=True)) & (offered > 0) & counts.any(0)
        if not (seen := unusual & (counts > 0)).any():
            return unusual
        typical = np.quantile(rate[seen], 0.5, weights=offered[seen], method="inverted_cdf")
        evidence = (1 - t.TRACE) * typical * offered[unusual] + np.log(t.TRACE) * counts[unusual]
        share = 0.5
        for _ in range(t.SCALINGS):
            share = (chance := expit(evidence + logit(share))).mean()
        found = np.zeros_like(unusual)
        found[unusual] = (chance > 0.5) & (counts[unusual] < t.ENOUGH_TRIES)
        return found

    def propensity_ratio(self) -> np.ndarray:
        """Each row's chance over its logged propensity, normalised within its stratum and action.

        It undoes what the logger saw beyond the state, and is near 1 if it saw nothing more.
        """
        if self.log.propensity is None:
            return np.ones(len(self.log.cost))
        ratio = self.of_logged() / self.log.propensity
        return ratio / self._mean(ratio)

    def fitting_weights(self) -> np.ndarray:
        """The rows' weights times that ratio, shrunk to add up to the effective number of rows."""
        ratio = self.propensity_ratio()
        return self.log.row_weight * ratio / self._mean(ratio**2)

    def _mean(self, column: np.ndarray) -> np.ndarray:
        log = self.log
        cell = self.stratum[log.now].astype(np.int64) * len(log.action.names) + log.action.codes
        sums, counts = (np.bincount(cell, log.row_weight * x)[cell] for x in (column, 1))
        return np.divide(sums, counts, out=np.ones(len(cell)), where=counts > 0)


def _as_logged(log: Log, masks: np.ndarray | None) -> np.ndarray | None:
    """If the logger ever took an action that a mask bars, it was free to under that mask."""
    if masks is None or masks[log.now, log.action.codes].all():
        return masks
    kind = mask_numbers(masks)
    taken = np.zeros((kind.max() + 1, masks.shape[1]), bool)
    taken[kind[log.now], log.action.codes] = True
    return masks | taken[kind]


def _strata(log: Log, obs: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """The logger may have seen what is allowed, and what a rule in the log says."""
    actions = len(log.action.names)
    rules = [] if log.rule is None else [log.codes_of(log.rule)]
    if obs.ndim == 1:
        kinds = [] if masks is None else [mask_numbers(masks)]
        further = rules + [x for x in kinds if x.max() < t.FEW_MASKS]
        return row_numbers([obs, *further]) if further else obs
    further = [x[:, None] == np.arange(actions) for x in rules] + ([] if masks is None else [masks])
    seen = np.hstack([obs, *further]) if further else obs
    return logger_tree(log, seen).apply(seen)


def logger_tree(log: Log, seen: np.ndarray) -> Any:
    """It predicts the logged action from what the logger has `seen` [M, D]."""
    from sklearn.tree import DecisionTreeClassifier

    used, actions = np.flatnonzero(log.row_weight), len(log.action.names)
    rows = used[sample_rows(len(used))]
    # No split that chance would explain, by about Schwarz's criterion.
    nats = len(np.unique(log.action.codes[used])) - 1 + np.log(len(rows) * seen.shape[1])
    tree = DecisionTreeClassifier(
        criterion="entropy", min_impurity_decrease=nats / np.log(2) / len(rows), random_state=0,
        min_samples_leaf=max(t.LEAF_ROWS, t.ROWS_PER_ACTION * actions), max_leaf_nodes=t.MAX_LEAVES,
    )  # fmt: skip
    return tree.fit(seen[log.now[rows]], log.action.codes[rows])


def mask_numbers(masks: np.ndarray) -> np.ndarray:
    return row_numbers(list(np.packbits(masks, 1).T.astype(int)))


def _shares(amounts: np.ndarray) -> np.ndarray:
    return amounts / amounts.sum(1, keepdims=True).clip(1e-300)
