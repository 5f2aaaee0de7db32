"""A solved Bellman equation, and the influence of each unit on a mean of its values."""

import dataclasses
import functools
from typing import NamedTuple, Protocol

import numpy as np

from fqi_jax.logs.estimate.episodes import EpisodeIndex
from fqi_jax.logs.estimate.statistic import Statistic
from fqi_jax.logs.estimate.thresholds import ALONE, LOOP_SHARE, MAX_JACKKNIFE, MAX_LEVERAGE


class Shares(NamedTuple):
    """What a mean of the values rests on."""

    rows: np.ndarray  # [N], the weight of each row's cost in it
    hidden: float = 0  # the variance that a penalty hides, in units of one row's noise
    revisited: bool = False  # whether a row's share counts many passes through one loop
    borrowed: float = 0  # discounted decisions that are valued by other states' rows alone


class Equation(Protocol):
    """The linear Bellman equation of one policy. A solve gives values, and a transposed solve gives
    each row's share in a mean of those values."""

    method: str
    extrapolates: bool
    leverage: np.ndarray  # [N], how much of its own target a row's fit takes up

    def values(self, cost: np.ndarray) -> np.ndarray:
        """The states' values [M], if the rows had these costs [N]."""

    def shares(self, mass: np.ndarray) -> Shares:
        """Of `mass` [M] times the values."""


@dataclasses.dataclass(frozen=True)
class Solution:
    episodes: EpisodeIndex
    equation: Equation
    values: np.ndarray  # [M]
    residual: np.ndarray  # [N]
    importance: np.ndarray  # [N], the policy's chance of the row's action over the logger's
    borrowing_error: float = 0  # of one decision's value, if other states' rows stand in for it
    # If it corrects the mean of K fits: each one's values [K, M], and Bellman errors [K, N].
    members: tuple[np.ndarray, np.ndarray] | None = None

    @functools.cached_property
    def at_starts(self) -> tuple[Statistic, Shares]:
        """The mean value of the episodes' first states."""
        start, share = self.episodes.start, self.episodes.share
        return self.mean(self.values[start], np.bincount(start, share, len(self.values)))

    def mean(self, outcomes: np.ndarray, mass: np.ndarray) -> tuple[Statistic, Shares]:
        """Of the episodes' `outcomes` [E], which hold `mass` [M] times the solved values."""
        share = self.episodes.share
        log, shares, residual = self.episodes.log, self.equation.shares(mass), self.residual
        value, leverage = float(share @ outcomes), self.equation.leverage / log.copies
        spread, bias = residual / np.sqrt(1 - leverage.clip(-1, MAX_LEVERAGE)), 0.0
        if self.equation.extrapolates:  # the jackknife's: each row's error, had it been left out
            spread = residual / (1 - leverage.clip(-1, MAX_JACKKNIFE))
            bias = float(shares.rows @ (spread - residual))
        alone, squares = leverage > ALONE, shares.rows**2 / log.copies
        counted = log.row_weight * ~alone * (self.importance > 0)
        noise = np.average(spread**2, weights=counted if counted.any() else log.row_weight)
        influence = self.episodes.by_unit(share * (outcomes - value), shares.rows * spread)
        borrowed = min(shares.borrowed, abs(shares.borrowed) ** 0.5)  # many errors partly cancel
        found = Statistic(
            value + bias, influence, noise * (shares.hidden + squares @ alone),
            self._skew(shares), bias=self.borrowing_error * borrowed,
        )  # fmt: skip
        if log.clustered:
            found = self._for_few_clusters(found, shares)
        if self.members is not None:
            values, errors = self.members
            found = found._replace(fits=values @ mass + errors @ shares.rows)
        return found, shares

    def _for_few_clusters(self, found: Statistic, shares: Shares) -> Statistic:
        """A cluster pulls the estimate towards itself, and only those with a share in it count
        (Bell and McCaffrey, 2002)."""
        episodes, mass = self.episodes, np.bincount(self.episodes.unit, self.episodes.share)
        own, *periods = np.split(episodes.by_unit(0, np.abs(shares.rows)), [len(mass)])
        parts = [own if own.sum() > 1 / 2 else mass, *(x for x in periods if len(x))]
        parts = [x / (x.sum() or 1) for x in parts]
        influence = found.influence / np.sqrt(1 - np.concatenate(parts).clip(max=MAX_LEVERAGE))
        freedom = min(1 / float(x @ x + 1e-300) for x in parts) - 1
        return found._replace(influence=influence, freedom=freedom)

    def _skew(self, shares: Shares) -> tuple[float, float]:
        """A surprise that the log shows anywhere may by chance be missing from these rows."""
        log = self.episodes.log
        squares = shares.rows**2 / log.copies

        def typical(surprise: np.ndarray, weight: np.ndarray) -> float:
            size = surprise.clip(min=0)
            return float(weight @ size**3 / (weight @ size**2 + 1e-300))

        anywhere = [typical(side * self.residual, log.row_weight) for side in (-1, 1)]
        if not log.cost.any():  # nothing ever happened, so a unit of it is all we can assume
            anywhere[log.roles.sign > 0] = 1.0
        opposite = [typical(side * self.residual, squares) for side in (1, -1)]
        row = squares.sum() / (np.abs(shares.rows).sum() + 1e-300)
        row = min(row, LOOP_SHARE) if shares.revisited else row
        low, high = (row * max(x - y, 0) for x, y in zip(anywhere, opposite, strict=True))
        return low, high
