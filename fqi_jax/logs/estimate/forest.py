"""Fitted Q evaluation with an *averager* (Gordon, 1995): a value is a mean of logged targets.

The means are over the leaves of extremely randomised trees that are grown once and then frozen
(Ernst, Geurts and Wehenkel, 2005). So the values always converge, and stay among the possible
returns. A *cell* holds the rows of one state and action, and L counts the leaves and the cells.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fqi_jax.logs.estimate import thresholds as t
from fqi_jax.logs.estimate.episodes import EpisodeIndex
from fqi_jax.logs.estimate.solution import Shares
from fqi_jax.logs.estimate.target import TargetPolicy
from fqi_jax.logs.log.cells import row_numbers
from fqi_jax.logs.nuisance.chains import iterated_sum
from fqi_jax.logs.nuisance.regression import folds


class Forest:
    """Trees for each action's rows. One more set, for all rows, stands for the logger's choice."""

    def __init__(
        self, episodes: EpisodeIndex, obs: np.ndarray, weight: np.ndarray, seed: int
    ) -> None:
        self.log = log = episodes.log
        self.discounts, self.weight = episodes.discounts, weight
        self.rng = np.random.default_rng(seed)
        direction = self.rng.normal(size=obs.shape[1])
        _, first, self.state = np.unique(
            np.einsum("md,d->m", obs, direction), return_index=True, return_inverse=True
        )
        self.obs, self.here = obs[first].astype(np.float32), self.state[log.now]
        self.actions, self.leaves, every = len(log.action.names), 0, np.flatnonzero(weight > 0)
        self.rows = [*(every[log.action.codes[every] == a] for a in range(self.actions)), every]

        # The logger's returns show which columns matter, and its one-step targets where to split.
        returns = episodes.returns(np.full(log.size, episodes.typical_value))
        logger = self._grow(every, returns, t.LOGGER_LEAF_ROWS)
        later = np.mean([tree.predict(self.obs, check_input=False) for tree, _ in logger], 0)
        target = log.cost + self.discounts * later[self.state[log.then]]
        self.trees = [*(self._grow(rows, target, t.LEAF_ROWS) for rows in self.rows[:-1]), logger]
        gains = np.mean([tree.feature_importances_ for x in self.trees for tree, _ in x], 0)
        self.importance = gains if gains.any() else np.ones(len(gains))

        self._find_cells()
        self.members = [self._leaves(a, self.here[rows]) for a, rows in enumerate(self.rows)]
        self.means = self.weighted_means(weight)
        taken = self.here[:, None], log.action.codes[:, None]
        self.own = self.lookup(*taken, np.ones((len(weight), 1)))[0]
        self.leverage = self.own.multiply(self.means.T).sum(1)

    def _grow(self, rows: np.ndarray, target: np.ndarray, leaf_rows: int) -> list[tuple[Any, int]]:
        """Each tree, with the number of its first node."""
        from sklearn.tree import ExtraTreeRegressor

        trees, spread = [], target.std() or 1
        for index in range(t.TREES if len(rows) else 0):
            half = rows[folds(self.log.units[rows], self.weight[rows], 2, self.rng) == 0]
            some = self.rng.permutation(half)[: t.GROWN_ON]
            wanted = target[some] + t.JITTER * spread * self.rng.normal(size=len(some))
            tree = ExtraTreeRegressor(min_samples_leaf=leaf_rows, random_state=index)
            trees.append((tree.fit(self.obs[self.here[some]], wanted), self.leaves))
            self.leaves += tree.tree_.node_count
        return trees

    def _find_cells(self) -> None:
        """Each row is in two: that of its action, and that of the logger's choice."""
        log, used = self.log, (self.weight > 0) * self.log.copies
        keys = [self._key(self.here, x) for x in (log.action.codes, self.actions)]
        self.keys, cells = np.unique(keys, return_inverse=True)
        self.cells = cells.reshape(2, -1)
        self.twins = np.bincount(cells.ravel(), np.tile(used, 2))
        twins, self.borrowed = self.twins[self.cells[0]], np.inf
        self.recurring = log.recurrence.in_cells
        if self.recurring:
            outcome = row_numbers([self.cells[0], self.state[log.then], log.terminal.astype(int)])
            varied = np.bincount(outcome, used)[outcome] < twins
            self.borrowed = t.BORROWED_ROWS * varied[twins > 1].sum() / max((twins > 1).sum(), 1)

    def _key(self, state: np.ndarray, action: Any) -> np.ndarray:
        return state.astype(np.int64) * (self.actions + 1) + action

    def _leaves(self, action: int, states: np.ndarray) -> np.ndarray:
        """[trees, n]"""
        obs = self.obs[states]
        found = [tree.tree_.apply(obs) + first for tree, first in self.trees[action]]
        return np.array(found, np.int32).reshape(len(found), len(obs))

    def weighted_means(self, weight: np.ndarray) -> csr_array:
        """[L, N]: each leaf's and each cell's mean of its rows."""
        groups = [*self.members, self.leaves + self.cells]
        rows = zip([*self.rows, np.arange(len(weight))], groups, strict=True)
        row = np.concatenate([np.tile(x.astype(np.int32), len(y)) for x, y in rows])
        group, size = np.concatenate([x.ravel() for x in groups]), self.leaves + len(self.keys)
        share = weight[row] / np.bincount(group, weight[row], size)[group].clip(1e-300)
        return csr_array((share, (group, row)), (size, len(weight)))

    def lookup(
        self, state: np.ndarray, action: np.ndarray, chance: np.ndarray, cells: bool = True
    ) -> tuple[csr_array, np.ndarray]:
        """For n states [n, 1] with the `chance` [n, K] of each `action` [n, K]: the weights [n, L]
        of the means that stand for them, and the chance [n] of an empty cell."""
        owner, key = np.indices(action.shape)[0], self._key(state, action)
        cell = np.searchsorted(self.keys, key).clip(max=len(self.keys) - 1)
        twins = self.twins[cell] * (self.keys[cell] == key) * cells
        exact = twins / (twins + self.borrowed + 1e-300)
        parts, borrowed = [(chance * exact, owner, self.leaves + cell)], chance * (1 - exact)
        for a in np.unique(action[borrowed > 0]):
            some = (action == a) & (borrowed > 0)
            leaves = self._leaves(a, state[owner[some], 0])
            share, row, _ = np.broadcast_arrays(borrowed[some] / t.TREES, owner[some], leaves)
            parts.append((share, row, leaves))
        share, row, column = (
            np.concatenate([x.ravel() for x in y]) for y in zip(*parts, strict=True)
        )
        kept, shape = share > 0, (len(state), self.leaves + len(self.keys))
        empty = (chance * (twins == 0)).sum(1) * self.recurring
        return csr_array((share[kept], (row[kept], column[kept])), shape), empty

    def residuals(self, target: np.ndarray) -> tuple[np.ndarray, float]:
        """Of each row's `target` [N]; and how far the leaves are from a cell's true mean."""
        means, cell = self.means @ target, self.cells[0]
        residual, single = target - self.own @ means, np.flatnonzero(self.twins[cell] == 1)
        if not (self.recurring and len(single)):
            return residual, 0.0
        where = self.here[single, None], self.log.action.codes[single, None]
        leaves = self.lookup(*where, np.ones((len(single), 1)), cells=False)[0]
        others = 1 - leaves.multiply(self.means.T.tocsr()[single]).sum(1)
        left_out = (target[single] - leaves @ means) / others.clip(1 / 2)
        freedom = (self.twins[np.unique(cell)] - 1).sum()
        noise = self.log.copies @ (target - means[self.leaves + cell]) ** 2 / max(freedom, 1)
        return residual, float(max((left_out**2).mean() - noise, 0) ** 0.5)

    def equation(self, policy: TargetPolicy, counts: np.ndarray | None = None) -> "Averager":
        means = self.means if counts is None else self.weighted_means(self.weight * counts)
        return Averager(self, policy, means)


class Averager:
    """The `Equation` of `policy`. Whatever chance it leaves over goes to the logger."""

    method, extrapolates = "forest", False

    def __init__(self, forest: Forest, policy: TargetPolicy, means: csr_array) -> None:
        log, self.leverage, self.recurring = forest.log, forest.leverage, forest.recurring
        chance = np.column_stack([policy.chance, policy.left_over])
        action = np.column_stack([policy.action, np.full(log.size, forest.actions)])
        # States that look alike may still differ in what they allow.
        choice = (chance * np.sin(action + 1)).sum(1)  # one number for each set of chances
        kind = row_numbers([forest.state, np.unique(choice, return_inverse=True)[1]])
        _, first, self.kind = np.unique(kind, return_index=True, return_inverse=True)
        lookup, self.empty = forest.lookup(forest.state[first, None], action[first], chance[first])
        used = np.flatnonzero(np.bincount(lookup.indices))
        self.lookup, self.means, rows = lookup[:, used], means[used], np.arange(len(log.cost))
        links = forest.discounts, (rows, self.kind[log.then])
        self.onward = csr_array(links, (len(rows), len(first)))

    def values(self, cost: np.ndarray) -> np.ndarray:
        def passed(x: np.ndarray) -> np.ndarray:
            return self.lookup @ (self.means @ (self.onward @ x))

        return iterated_sum(passed, self.lookup @ (self.means @ cost))[self.kind]

    def shares(self, mass: np.ndarray) -> Shares:
        lookup, means, onward = self.lookup.T, self.means.T, self.onward.T
        start = np.bincount(self.kind, mass, len(self.empty))
        visits = iterated_sum(lambda x: onward @ (means @ (lookup @ x)), start)
        rows = means @ (lookup @ visits)
        return Shares(rows, revisited=self.recurring, borrowed=float(visits @ self.empty))
