"""The best policy within a mean spend: the lowest price on spending at which it keeps to it.

A model of the spend stands beside that of the costs, so a price can be tried without a fit. Where
decisions look ahead, both are fitted again at the price found, until it stays put.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fqi_jax._pytree import replace
from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.estimate import estimators
from fqi_jax.logs.estimate.analysis import by_step
from fqi_jax.logs.estimate.evidence import Evidence
from fqi_jax.logs.estimate.fqe import FittedQ
from fqi_jax.logs.estimate.solution import Solution
from fqi_jax.logs.estimate.target import TargetPolicy, target_of
from fqi_jax.logs.fit import Shortlist
from fqi_jax.logs.log import Log
from fqi_jax.logs.log.prepare import in_blocks
from fqi_jax.logs.log.thresholds import MIN_EPISODES
from fqi_jax.logs.nuisance.regression import folds
from fqi_jax.logs.policy import Advisor
from fqi_jax.logs.policy.price import Offers, Price
from fqi_jax.logs.search import thresholds as t

SpendOf = Callable[[np.ndarray], float]
"""The mean discounted spend of an episode, if each of the log's states [M] gets this action."""


@dataclasses.dataclass(frozen=True)
class Budgeted:
    advisor: Advisor
    price: Price
    spend_of: SpendOf
    spend: float
    limit: float  # of `spend_of`: the budget, less room for that estimate's error
    optimism: float  # by how much a policy spends more than the rows that chose it show
    unconstrained: float  # the spend of the best policy with no budget

    def summary(self) -> dict[str, Any]:
        return {
            "budget": self.price.budget, "price": self.price.rate,
            "expected_spend": self.spend + self.optimism,
            "spend_without_budget": self.unconstrained + (0 if self.price.rate else self.optimism),
        }  # fmt: skip

    def diagnostics(self) -> Iterator[Diagnostic]:
        budget = self.price.budget
        if (
            budget is not None
            and self.unconstrained > budget > 0
            and self.spend < self.limit * (1 - t.UNSPENT)
        ):
            yield doubt("unspent-budget", spend=self.spend + self.optimism, budget=budget)


def within_budget(shortlist: Shortlist, name: str) -> Budgeted:
    """The candidate `name`, with a price. With no budget, that is 0."""
    log, budget, gauge = shortlist.log, shortlist.config.budget, _Gauge(shortlist)
    limit, rate, unconstrained = _limit_of(log, budget), 0.0, math.nan
    found: list[tuple[float, Budgeted, Offers]] = []
    for _ in range(t.ROUNDS if gauge.looks_ahead else 1):
        advisor, priced, offers, spend_of = _fitted_at(shortlist, name, rate, gauge)
        if not rate:
            unconstrained = spend_of(offers.best(0))
        price, spend = lowest_price(lambda x: spend_of(offers.best(x)), limit, offers.typical_rate)  # noqa: B023
        if spend > limit:
            if not rate and gauge.looks_ahead:
                spend = min(spend, gauge.of_cheapest(shortlist, name))
            if not rate and spend > limit:
                break
            rate = max(t.GROWTH * rate, offers.typical_rate)
            continue
        change = (offers.best(price) != offers.best(rate))[log.now].mean()
        advisor = replace(advisor, price=(priced := replace(priced, rate=price)))
        found.append(
            (change, Budgeted(advisor, priced, spend_of, spend, limit, 0, unconstrained), offers)
        )
        if change < t.SETTLED:
            break
        rate = min(price, t.GROWTH * max(rate, offers.typical_rate))
    if not found:
        raise ValueError(too_low(budget, "policy", spend, unconstrained))
    return _with_room(*min(found, key=lambda x: x[0])[1:], shortlist, name, gauge)


def _with_room(
    found: Budgeted, offers: Offers, shortlist: Shortlist, name: str, gauge: "_Gauge"
) -> Budgeted:
    """A policy goes where its rows happened to spend little, and any estimate has an error."""
    if (
        gauge.tariff is not None
        or not found.limit / 2 < found.spend
        or gauge.log.units.max() < MIN_EPISODES
    ):
        return found
    assert isinstance(found.spend_of, _Near)
    noise = found.spend_of.noise(offers.best(found.price.rate))
    error = float(
        np.linalg.norm(np.bincount(gauge.evidence.log.units, noise / gauge.log.copies**0.5))
    )
    if error < t.CLOSE * found.limit:
        return found
    optimism = _optimism(shortlist, name, found.price.rate, found.spend_of)
    limit = found.limit - optimism - t.ROOM * error
    rate, spend = lowest_price(lambda x: found.spend_of(offers.best(x)), limit, offers.typical_rate)
    price = replace(found.price, rate=rate)
    return dataclasses.replace(
        found, advisor=replace(found.advisor, price=price), price=price, spend=spend,
        limit=max(limit, spend), optimism=optimism if spend > 0 else 0,
    )  # fmt: skip


def _optimism(shortlist: Shortlist, name: str, rate: float, spend_of: "_Near") -> float:
    """How much less the policy of half the log spends in that half than in the other. The noise
    that it chooses by, and so this gap, is smaller by the root of 2 in the whole log."""
    log, config, gaps = shortlist.log, shortlist.config.but(padded=True), []
    fold = folds(log.units, log.row_weight, 2, config.seed)
    for own in (fold == 0, fold == 1):
        gauge = _Gauge(half := Shortlist(log.subset(own), config, shortlist.names))
        advisor, price, *_ = _fitted_at(half, name, rate if gauge.looks_ahead else 0, gauge)
        action = target_of(replace(advisor, price=replace(price, rate=rate)), log).likeliest
        noise = spend_of.noise(action)
        gaps.append(2 * (noise[~own].sum() - noise[own].sum()))
    return max(0.0, float(np.mean(gaps)) / 2**0.5)


def _limit_of(log: Log, budget: float | None) -> float:
    assert log.spend is not None
    return math.inf if budget is None else budget + t.ROUNDING * float(np.abs(log.spend).mean())


def too_low(budget: float | None, what: str, least: float, most: float) -> str:
    return (
        f"`budget` is {budget:g}, but the cheapest {what} spends {least:.5g} in a mean episode: "
        f"give from {least:.5g} to {max(most, least):.5g}, above which it makes no difference"
    )


def lowest_price(
    spend_at: Callable[[float], float], limit: float, typical: float, halvings: int = t.HALVINGS
) -> tuple[float, float]:
    """By bisection; and the spend at it. That is over the `limit` if no price is high enough."""
    if (spend := spend_at(0)) <= limit:
        return 0.0, spend
    low, high = -float(t.OCTAVES), float(t.OCTAVES)
    spend = spend_at(typical * 2**high)
    for _ in range(halvings if spend <= limit else 0):
        middle = (low + high) / 2
        if (tried := spend_at(typical * 2**middle)) > limit:
            low = middle
            continue
        high, spend = middle, tried
        if 0 < limit * (1 - t.CLOSE) <= spend:
            break
    return typical * 2**high, spend


def _fitted_at(
    shortlist: Shortlist, name: str, rate: float, gauge: "_Gauge"
) -> tuple[Advisor, Price, Offers, SpendOf]:
    log, config = shortlist.log, shortlist.config
    assert log.spend is not None
    if rate:
        shortlist = Shortlist(log.but(cost=log.cost + rate * log.spend), config, shortlist.names)
    advisor = shortlist.advisor(name)
    masks = advisor.masks_in(log, log.states)
    action = advisor(log.states, masks).best
    price = Price(gauge.model(shortlist, name, action), rate, rate, config.budget)
    offers = Offers(advisor.scorer, price, log.states, masks)
    return advisor, price, offers, gauge.near(action, offers.spends)


class _Gauge:
    """What policies spend, by the estimator of `evaluate`: a model's bias would miss the budget."""

    def __init__(self, shortlist: Shortlist) -> None:
        self.log, self.config = shortlist.log.of_spend(), shortlist.config
        log, discount = self.log, self.config.discount
        self.looks_ahead, self.tariff = bool(log.discounts(discount).any()), None
        tariff = log.cost[np.unique(log.action.codes, return_index=True)[1]]
        if (tariff[log.action.codes] == log.cost).all() and log.episodes == len(log.cost):
            self.tariff = None if self.looks_ahead else tariff

    @functools.cached_property
    def evidence(self) -> Evidence:
        discount = self.config.discount
        return Evidence(in_blocks(by_step(self.log), discount), discount, self.config.seed)

    def model(self, shortlist: Shortlist, name: str, action: np.ndarray) -> Any:
        """Of each action's spend, if each state [M] is later given its `action`."""
        if self.tariff is not None:
            return self.tariff
        kind = type(shortlist.candidate("adaptive" if name == "neural" else name))
        own = kind(self.log, self.config.but(caution=0, pessimism=0))
        scorer = own.scorer(own.fit_to_follow(action))
        return scorer if own.is_table else replace(scorer, support=None)

    def near(self, action: np.ndarray, spends: np.ndarray | None = None) -> SpendOf:
        """Best for policies like that of `action` [M], whose model has the `spends` [M, A]."""
        log, tariff = self.log, self.tariff
        if tariff is not None:
            return lambda x: float(np.average(tariff[x[log.now]], weights=log.row_weight))
        return _Near(self, action, spends)

    def of_cheapest(self, shortlist: Shortlist, name: str) -> float:
        advisor = Shortlist(self.log, self.config, shortlist.names).advisor(name)
        action = advisor(self.log.states, advisor.masks_in(self.log, self.log.states)).best
        return self.near(action)(action)


@dataclasses.dataclass
class _Near:
    """A `SpendOf` for spends that must be estimated."""

    gauge: _Gauge
    action: np.ndarray
    spends: np.ndarray | None

    def __call__(self, action: np.ndarray) -> float:
        spend, logged = self._solved(action).at_starts[0].value, self.gauge.log.cost
        # An estimate of nothing comes out a little to either side.
        return 0.0 if logged.min() >= 0 and spend < t.ROUNDING * logged.mean() else spend

    def noise(self, action: np.ndarray) -> np.ndarray:
        """Each row's residual [N], times its weight in the estimate."""
        solved = self._solved(action)
        return solved.at_starts[1].rows * solved.residual

    @functools.cached_property
    def _fitted(self) -> FittedQ | None:
        of, policy = self.gauge.evidence, TargetPolicy.certain(self.action)
        return (
            estimators.fitted_values(of, of.supported(policy)) if self.gauge.looks_ahead else None
        )

    def _solved(self, action: np.ndarray) -> Solution:
        target = (of := self.gauge.evidence).supported(TargetPolicy.certain(action))
        if self.gauge.looks_ahead or self.spends is None:
            return estimators.least_biased(of, target, self._fitted)
        return estimators.quickest(of, target, self.spends)
