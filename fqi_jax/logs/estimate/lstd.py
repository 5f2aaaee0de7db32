"""Least-squares temporal differences (Bradtke and Barto, 1996), on a table's states or on features.

Row i counts for `weight[i]`, and passes on `discount[i]` of its next state's value. Each class is
an `Equation`.
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from scipy import sparse

from fqi_jax.logs.estimate.solution import Shares
from fqi_jax.logs.estimate.thresholds import CHUNK
from fqi_jax.logs.log import Log
from fqi_jax.logs.nuisance.chains import discounted_sum


class TableEquation:
    """`state` [M] numbers the states. One with no row is worth as much as the typical state."""

    method, extrapolates = "table", False

    def __init__(
        self, log: Log, state: np.ndarray, weight: np.ndarray, discount: np.ndarray
    ) -> None:
        self.state, self.here, size = state, state[log.now], int(state.max()) + 2
        total = np.bincount(self.here, weight, size)
        self.leverage = self.share = weight / total[self.here].clip(1e-300)
        onward, ahead = self.share * discount, state[log.then]
        moves = sparse.coo_array((onward, (self.here, ahead)), (size, size))
        # In a log that marks no ending and has all its costs before dead ends, those are endings.
        if log.terminal.any() or log.cost[total[ahead] > 0].any():
            empty, last = np.flatnonzero(total[:-1] == 0), np.full(size, size - 1)
            moves += sparse.coo_array((np.ones(len(empty)), (empty, last[empty])), (size, size))
            moves += sparse.coo_array((total / total.sum(), (last, np.arange(size))), (size, size))
        self.moves = moves

    def values(self, cost: np.ndarray) -> np.ndarray:
        costs = np.bincount(self.here, self.share * cost, self.moves.shape[0])
        return discounted_sum(self.moves, costs)[self.state]

    def shares(self, mass: np.ndarray) -> Shares:
        visits = discounted_sum(self.moves.T, np.bincount(self.state, mass, self.moves.shape[0]))
        return Shares(visits[self.here] * self.share)


class FeatureEquation:
    """Values are linear in `features(states)`, with a ridge `penalty` [F] on the summed loss."""

    method, extrapolates = "LSTD", True

    def __init__(
        self, log: Log, features: Callable[[np.ndarray], np.ndarray], penalty: np.ndarray,
        weight: np.ndarray, discount: np.ndarray,
    ) -> None:  # fmt: skip
        self.log, self.features, self.penalty, self.weight = log, features, penalty, weight
        self.chunks = _chunks(np.flatnonzero(weight > 0))

        def sides(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            here, ahead = features(log.now[rows]), features(log.then[rows])
            gap = here - discount[rows, None].astype(here.dtype) * ahead
            return here * weight[rows, None].astype(here.dtype), gap

        system = np.diag(penalty)
        for weighted, gap in map(sides, self.chunks):
            system += weighted.T @ gap
        self.inverse = scipy.linalg.lu_solve(scipy.linalg.lu_factor(system), np.eye(len(system)))
        self.leverage = np.zeros(len(weight))
        for rows in self.chunks:
            weighted, gap = sides(rows)
            self.leverage[rows] = ((gap @ self.inverse.astype(gap.dtype)) * weighted).sum(1)

    def values(self, cost: np.ndarray) -> np.ndarray:
        mass = np.bincount(self.log.now, self.weight * cost, self.log.size)
        return self._times(self.inverse @ self._summed(mass))

    def shares(self, mass: np.ndarray) -> Shares:
        dual = self._summed(mass) @ self.inverse
        return Shares(self.weight * self._times(dual)[self.log.now], float(self.penalty @ dual**2))

    def _summed(self, mass: np.ndarray) -> np.ndarray:
        return sum(
            (mass[x] @ self.features(x) for x in _chunks(np.flatnonzero(mass))), 0 * self.penalty
        )

    def _times(self, weights: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [self.features(x) @ weights for x in _chunks(np.arange(self.log.size))]
        )


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, np.arange(CHUNK, len(rows), CHUNK))
