"""An estimate together with each unit's influence on it, from which intervals follow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fqi_jax.logs.estimate.thresholds import ERROR_RATE


class Statistic(NamedTuple):
    """In costs. Those from the same units can be subtracted, and their shared noise cancels."""

    value: float
    influence: np.ndarray  # of each unit; its squares sum to the variance
    hidden: float = 0  # variance that no residual shows
    # How fast the variance would grow if the truth were lower, or higher: much, for rare events.
    skew: tuple[float, float] = (0, 0)
    draws: np.ndarray | None = None  # refits on resampled units, which replace the influence
    bias: float = 0  # how far off it may be however the noise falls
    freedom: float = np.inf  # degrees of freedom, if it rests on only some of a few clusters
    fits: np.ndarray | float = 0.0  # what a few fits say, up to a constant; their spread counts too

    def __sub__(self, other: "Statistic") -> "Statistic":
        draws = None if self.draws is None or other.draws is None else self.draws - other.draws
        influence = self.influence - other.influence
        # What two estimates share, as when they rest on the same rows, is no doubt about their gap.
        apart = influence @ influence / (self.noise + other.noise + 1e-300)
        apart = min(1, 4 * apart) if self.noise and other.noise else 1
        low, high = (apart * max(x) for x in zip(self.skew, other.skew[::-1], strict=True))
        return Statistic(
            self.value - other.value, influence, apart * (self.hidden + other.hidden), (low, high),
            draws, apart * (self.bias + other.bias), 2 * min(self.freedom, other.freedom),
            self.fits - other.fits,
        )  # fmt: skip

    @property
    def noise(self) -> float:
        """The variance from the log's being a sample."""
        seen = self.influence @ self.influence if self.draws is None else self.draws.var(ddof=1)
        return float(seen + self.hidden)

    @property
    def spread(self) -> float:
        return float(np.var(self.fits, ddof=1)) if np.ndim(self.fits) else 0.0

    @property
    def variance(self) -> float:
        return self.noise + self.spread

    @property
    def error(self) -> float:
        return self.variance**0.5

    def interval(self, units: float, inflation: float = 1, among: int = 1) -> tuple[float, float]:
        """The values within Student's 95% bound, each by the variance that it would imply.

        For a proportion this is close to Wilson's interval. Bonferroni's correction lets it hold
        together with the others that it is `among`.
        """
        count = units if self.draws is None else min(units, len(self.draws))
        freedom = max(min(count - 1, self.freedom), 1)
        if self.spread:  # it rests on few fits (Satterthwaite, 1946)
            share = max(self.spread / self.variance, 1e-6)
            freedom = min(freedom, (np.size(self.fits) - 1) / share**2)
        square = inflation * stdtrit(freedom, 1 - ERROR_RATE / 2 / among) ** 2
        shift = square * np.array(self.skew) / 2
        below, above = self.bias + shift + np.sqrt(shift**2 + square * self.variance)
        return float(self.value - below), float(self.value + above)


def pooled(parts: Sequence[Statistic], shares: np.ndarray) -> Statistic:
    """The weighted mean of statistics from different units."""
    value, influence, hidden, skew, draws, bias, freedom, fits = zip(*parts, strict=True)
    low, high = shares**2 @ np.array(skew)
    each = np.concatenate([x * y for x, y in zip(shares, influence, strict=True)])
    return Statistic(
        float(shares @ value), each,
        shares**2 @ hidden, (low, high),
        None if any(x is None for x in draws) else shares @ np.array(draws),
        shares @ bias, sum(freedom), sum(x * y for x, y in zip(shares, fits, strict=True)),
    )  # fmt: skip
