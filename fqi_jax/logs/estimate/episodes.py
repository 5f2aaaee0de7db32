"""A log's episodes: sums and products along them, and the independent units that they form."""

import functools
from collections.abc import Iterator

import numpy as np

from fqi_jax.logs.log import Log
from fqi_jax.logs.log.cells import levels_of
from fqi_jax.logs.log.prepare import fixed_length
from fqi_jax.logs.log.timeline import steps_taken


class EpisodeIndex:
    """E counts episodes. A *unit* is a cluster, or else an episode."""

    def __init__(self, log: Log, discount: float) -> None:
        self.log, self.discounts = log, log.discounts(discount)
        self.first = np.flatnonzero(log.opens)
        self.last = np.append(self.first[1:], len(log.cost)) - 1
        self.start, self.weight = log.now[self.first], log.row_weight[self.first]
        self.share = self.weight / self.weight.sum()
        self.unit, self.clustered = log.units[self.first], log.cluster is not None
        # The copies of a counted episode are independent, unless they share a cluster.
        self.copies = np.ones(self.unit.max() + 1) if self.clustered else log.copies[self.first]
        self.counted = self.copies * (np.bincount(self.unit, self.weight) > 0)
        self.units = self.drawn = float(self.counted.sum())
        self.period = None if log.period is None else levels_of(log.period)
        if self.period is not None:
            self.units = min(self.units, self.period.max() + 1.0)

    def by_unit(self, own: np.ndarray | float, of_rows: np.ndarray) -> np.ndarray:
        """Terms of episodes [E] and rows [N], as each unit's influence on their sum. Any periods'
        follow, so that the two variances add up (Cameron, Gelbach and Miller, 2011)."""
        total = own + np.bincount(self.log.episode, of_rows)
        influence = np.bincount(self.unit, total) / np.sqrt(self.copies)
        return (
            influence
            if self.period is None
            else np.append(influence, np.bincount(self.period, of_rows))
        )

    @functools.cached_property
    def steps(self) -> list[np.ndarray]:
        """The first rows of the episodes, then the second ones, and so on."""
        step = steps_taken(self.log.opens)
        return np.split(np.argsort(step, stable=True), np.cumsum(np.bincount(step))[:-1])

    @functools.cached_property
    def reach(self) -> np.ndarray:
        """The discount [N] from an episode's start to each of its rows."""
        products = np.ones(len(self.discounts))
        for rows in self.steps[1:]:
            products[rows] = products[rows - 1] * self.discounts[rows - 1]
        return products

    @property
    def typical_value(self) -> float:
        """Of the logger, if each row were drawn afresh."""
        cost = np.average(self.log.cost, weights=self.log.row_weight)
        return float(cost / max(1 - self.discounts.mean(), 1 / len(self.steps)))

    def returns(self, values: np.ndarray) -> np.ndarray:
        """From each row [N] to its episode's end. After a time-out, the `values` [M] go on."""
        log, inner = self.log, np.ones(len(self.discounts), bool)
        inner[self.last] = False
        total = log.cost + ~inner * self.discounts * values[log.then]
        for rows in self.steps[:0:-1]:
            total[rows - 1] += self.discounts[rows - 1] * total[rows]
        return total

    def resampled(self, count: int, seed: int) -> Iterator[np.ndarray]:
        """How often each episode [E] is drawn, as a share of its copies."""
        rng = np.random.default_rng(seed)
        for _ in range(count):
            drawn = rng.multinomial(int(self.drawn), self.counted / self.drawn)
            yield (drawn / self.copies)[self.unit]

    def bounds(self) -> tuple[float, float]:
        """The least and greatest return that the logged costs could add up to."""
        log = self.log
        longest = log.schema.preparation.horizon or fixed_length(log) or np.inf
        if not log.cost.any():  # nothing ever happened, so all we know is its sign
            size = 1 if log.terminal.any() else np.inf
            return (0, size) if log.roles.sign > 0 else (-size, 0)
        rate = self.discounts.max()
        steps = longest - 1 if rate == 1 else (1 - rate ** (longest - 1)) / (1 - rate)

        def most(cost: np.ndarray) -> float:
            """Of ending at once, and of going on for as long as can be."""
            ongoing, final = (cost.max(where=x, initial=0) for x in (~log.terminal, log.terminal))
            closing = max(ongoing, final) * rate ** (longest - 1)
            return float(max(final, ongoing * steps + closing if ongoing else 0))

        return -most(-log.cost), most(log.cost)
