"""A price on spending, which keeps a policy within its budget."""

from typing import Any

import numpy as np

from fqi_jax._pytree import pytree, static
from fqi_jax.logs.log import Column, cells
from fqi_jax.logs.policy.scorers import Scorer


@pytree
class Price:
    """The Lagrange multiplier of a constrained decision process (Altman, 1999)."""

    spend: Any  # a `Scorer` whose costs are what is spent from now on; or a tariff [A]
    rate: float = static()  # the cost of a unit of spend
    fitted_at: float = static()  # the rate that the policy's own model has in its costs
    budget: float | None = static(default=None)

    def spends(self, states: list[Column]) -> np.ndarray:
        """[N, A], with 0 for an action that has no value."""
        rows = cells.length(states[0])
        if not isinstance(self.spend, Scorer):
            return np.tile(np.asarray(self.spend, float), (rows, 1))
        anything = np.ones((rows, len(self.spend.policy.logged)), bool)
        return np.nan_to_num(self.spend(states, anything).costs, posinf=0)

    def instead_of(self, action: np.ndarray, costs: np.ndarray, states: list[Column]) -> np.ndarray:
        """The `costs` [N, A] with the price, for rows that cannot have their `action` [N]. One
        that spends more would break a binding budget, so it gets NaN."""
        if not self.rate:
            return costs
        spends = self.spends(states)
        dearer = spends > np.take_along_axis(spends, action[:, None], 1)
        return np.where(dearer, np.nan, costs + self.rate * spends)


class Offers:
    """What a policy with a `price` does in some states, at any rate."""

    def __init__(
        self, scorer: Scorer, price: Price, states: list[Column], masks: np.ndarray
    ) -> None:
        q, self.familiar, self.known = scorer(states, masks)
        self.spends = price.spends(states)
        self.costs = q - price.fitted_at * self.spends
        self.ranks = self.costs + scorer.charges(states, q)

    def best(self, rate: float) -> np.ndarray:
        ranks = self.ranks + rate * self.spends
        return np.where(np.isfinite(ranks).any(1), ranks.argmin(1), self.familiar)

    @property
    def typical_rate(self) -> float:
        """At which spending matters about as much as the costs do."""
        usable = np.isfinite(self.costs)
        usable, costs, spends = (x[usable.any(1)] for x in (usable, self.costs, self.spends))

        def spread(x: np.ndarray) -> float:
            return float(x.std(1, where=usable).sum())

        return spread(np.where(usable, costs, 0)) / spread(spends) or 1 if spread(spends) else 1.0
