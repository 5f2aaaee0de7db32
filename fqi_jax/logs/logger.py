"""What the logger does: its chance of each action, in groups of states that it treats alike."""

import dataclasses
from typing import Any, Self

import numpy as np

from fqi_jax.logs.log import Log

LEAF_ROWS, MAX_LEAVES, TREE_ROWS = 50, 64, 50_000


def sample_rows(count: int, most: int = TREE_ROWS) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def significant_tree(obs: np.ndarray, label: np.ndarray, **limits: int) -> Any:
    """A classification tree with no split that chance would explain, by about Schwarz's rule."""
    from sklearn.tree import DecisionTreeClassifier

    rows, classes = sample_rows(len(label)), len(np.unique(label))
    nats = (classes - 1) + np.log(len(rows) * obs.shape[1])
    least = nats / np.log(2) / len(rows)
    tree = DecisionTreeClassifier(
        criterion="entropy", min_impurity_decrease=least, random_state=0, **limits
    )
    return tree.fit(obs[rows], label[rows])


@dataclasses.dataclass(frozen=True)
class Logger:
    """A group is a table's state, or a leaf of a tree that predicts the logged action."""

    log: Log
    group: np.ndarray  # [M]
    chances: np.ndarray  # [G, A]; all 0 in a group with no decision

    @classmethod
    def of(cls, log: Log, obs: np.ndarray) -> Self:
        """`obs` are state numbers [M], or inputs [M, D]."""
        group, actions = obs, len(log.action.names)
        if obs.ndim > 1:
            limits = {"min_samples_leaf": max(LEAF_ROWS, 5 * actions), "max_leaf_nodes": MAX_LEAVES}
            group = significant_tree(obs[log.now], log.action.codes, **limits).apply(obs)
        counts = np.zeros((group.max() + 1, actions))
        np.add.at(counts, (group[log.now], log.action.codes), log.row_weight)
        return cls(log, group, counts / counts.sum(1, keepdims=True).clip(1e-300))

    def tilt(self) -> np.ndarray:
        """Each row's inverse propensity, over the mean of those with its group and action.

        It undoes what the logger saw beyond the state, and is near 1 if it saw nothing more.
        """
        if self.log.propensity is None:
            return np.ones(len(self.log.cost))
        inverse = 1 / self.log.propensity
        return inverse / self._mean(inverse)

    def fitting_weights(self) -> np.ndarray:
        """Tilted, and shrunk to add up to the effective number of rows."""
        tilt = self.tilt()
        return self.log.row_weight * tilt / self._mean(tilt**2)

    def _mean(self, column: np.ndarray) -> np.ndarray:
        log = self.log
        cell = self.group[log.now].astype(np.int64) * len(log.action.names) + log.action.codes
        sums, counts = (np.bincount(cell, log.row_weight * x)[cell] for x in (column, 1))
        return np.divide(sums, counts, out=np.ones(len(cell)), where=counts > 0)
