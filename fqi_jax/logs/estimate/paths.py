"""Whether a policy stays where the log has rows.

An estimate that goes from logged state to logged state can never leave the log, so it cannot tell.
These paths can: each step takes the *change* of state of a nearby row with the policy's action.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from fqi_jax.logs.estimate import thresholds as t
from fqi_jax.logs.estimate.episodes import EpisodeIndex
from fqi_jax.logs.estimate.target import Ask
from fqi_jax.logs.log import Column, Log, sample_rows
from fqi_jax.logs.log.prepare import fixed_length
from fqi_jax.logs.nuisance.encoders import Standardiser
from fqi_jax.logs.tables import Labels


class Simulated(NamedTuple):
    far: float  # the share of the discounted decisions that are far from any row
    costs: np.ndarray  # [paths], discounted, as far as each path was followed
    rest: np.ndarray  # [paths], the discount on what follows
    first: np.ndarray  # [paths], the logged state that it set out from
    last: np.ndarray  # [paths], a logged state like the one that it has reached


class Paths:
    def __init__(
        self, episodes: EpisodeIndex, encoder: Standardiser, obs: np.ndarray,
        importance: np.ndarray, seed: int,
    ) -> None:  # fmt: skip
        self.episodes, self.log, self.encoder, self.seed = episodes, episodes.log, encoder, seed
        log, self.inputs = self.log, np.argsort(-importance)[: t.INPUTS]
        spread = np.arcsinh(obs[:, self.inputs]).std(0).clip(1e-9)
        self.stretch = np.sqrt(importance[self.inputs]) / spread
        some = sample_rows(len(log.cost))
        some = some[log.row_weight[some] > 0]
        self.rows = [some[log.action.codes[some] == a] for a in range(len(log.action.names))]
        self.trees = [KDTree(self._places(obs[log.now[rows]])) for rows in self.rows]
        self.radius = list(map(self._usual_distance, self.trees, self.rows))
        self.moving = {
            at: (column, np.nanmin(column), np.nanmax(column))
            for at, column in enumerate(log.states)
            if isinstance(column, np.ndarray)
            and len(np.unique(column[log.now[some]])) > t.FEW_VALUES
        }
        self.length = fixed_length(log)
        self.clocks = _clocks(log, some) if self.length else {}

    def _places(self, obs: np.ndarray) -> np.ndarray:
        return np.arcsinh(obs[:, self.inputs]) * self.stretch

    def _usual_distance(self, tree: KDTree, rows: np.ndarray) -> float:
        if len(rows) <= t.NEIGHBOURS:
            return -1.0
        probes, episode = sample_rows(len(rows), t.PROBES), self.log.episode[rows]
        distance, found = tree.query(tree.data[probes], min(t.LOOKED_AT, len(rows)))
        others = np.cumsum(episode[found] != episode[probes, None], 1)
        enough = (others < t.NEIGHBOURS).sum(1).clip(max=found.shape[1] - 1)
        return t.DRIFT * float(np.quantile(distance[np.arange(len(probes)), enough], t.FAR))

    def simulated(self, ask: Ask, count: int = t.PATHS) -> Simulated:
        """Under the policy that `ask` puts to some states. All policies get the same starts."""
        log, rng = self.log, np.random.default_rng(self.seed)
        first = source = rng.choice(self.episodes.start, count, p=self.episodes.share)
        moved = {at: column[source] for at, (column, *_) in self.moving.items()}
        weight, costs, far, total = np.ones(count), np.zeros(count), 0.0, 0.0
        for step in range(t.MAX_STEPS):
            own = moved | {at: x[first] + step * tick for at, (x, tick) in self.clocks.items()}
            states = [own[at] if at in own else _at(x, source) for at, x in enumerate(log.states)]
            policy = ask(self._as_log(states, source), source)
            drawn = (policy.chance.cumsum(1) < rng.random((count, 1))).sum(1)
            action = policy.action[np.arange(count), drawn.clip(max=policy.action.shape[1] - 1)]
            row, is_far = self._neighbours(self._places(self.encoder(states)[0]), action, rng)
            far, total = far + weight @ is_far, total + weight.sum()
            costs += weight * log.cost[row] * (row >= 0)
            weight, source = weight * self.episodes.discounts[row] * (row >= 0), log.then[row]
            weight *= step + 1 != self.length
            if weight.mean() < t.FADED:
                break
            moved = {at: self._moved(at, x, row) for at, x in moved.items()}
        return Simulated(float(far / total), costs, weight, first, source)

    def _moved(self, at: int, value: np.ndarray, row: np.ndarray) -> np.ndarray:
        """On a scale that is logarithmic in the tails, so that a change suits the value's size."""
        (middle, spread), column = self.encoder.columns[at], self.moving[at][0]
        own, before, after = (
            np.arcsinh((x - middle) / spread)
            for x in (value, column[self.log.now[row]], column[self.log.then[row]])
        )
        new = middle + spread * np.sinh((own + after - before).clip(-50, 50))
        return np.where(np.isnan(new), column[self.log.then[row]], new)

    def _as_log(self, states: list, source: np.ndarray) -> Log:
        """A policy is asked only about numbers of the logged kind and range."""
        log, states = self.log, list(states)
        for at, (column, low, high) in self.moving.items():
            whole = not (column[source] % 1).any()
            states[at] = (states[at].round() if whole else states[at]).clip(low, high)
        allowed, rule = (None if x is None else x.take(source) for x in (log.allowed, log.rule))
        return log.but(states=states, allowed=allowed, rule=rule)

    def _neighbours(
        self, places: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each path, a nearest row with its action, or -1; and whether those rows are far."""
        row, far = np.full(len(action), -1), np.ones(len(action), bool)
        for a in np.unique(action[action >= 0]):
            if self.radius[a] >= 0:
                paths = np.flatnonzero(action == a)
                distance, found = self.trees[a].query(places[paths], t.NEIGHBOURS)
                drawn = found[np.arange(len(paths)), rng.integers(t.NEIGHBOURS, size=len(paths))]
                row[paths] = self.rows[a][drawn]
                far[paths] = distance[:, -1] > self.radius[a] + 1e-6
        return row, far


def _clocks(log: Log, rows: np.ndarray) -> dict[int, tuple[np.ndarray, float]]:
    """The columns that every step changes alike, with that change. A path that took a neighbour's
    time instead could linger in the best part of an episode."""
    rows, found = rows[~log.terminal[rows]], {}
    for at, column in enumerate(log.states):
        if isinstance(column, np.ndarray):
            changes = np.unique(column[log.then[rows]] - column[log.now[rows]])
            if len(changes) == 1 and abs(changes[0]) > 0:
                found[at] = column, float(changes[0])
    return found


def _at(column: Column, states: np.ndarray) -> Column:
    """With all its labels, as they decide the type that a user's function sees."""
    if isinstance(column, Labels):
        return column._replace(codes=column.codes[states])
    return column[states]
