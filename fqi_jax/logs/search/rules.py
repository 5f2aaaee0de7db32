"""`--model rule`: each row's score for each action, and the tree that is best by them."""

import dataclasses

import numpy as np

from fqi_jax._pytree import replace
from fqi_jax.logs.estimate.episodes import EpisodeIndex
from fqi_jax.logs.fit.candidate import Candidate
from fqi_jax.logs.log import Column, Log, sample_rows
from fqi_jax.logs.nuisance.behaviour import BehaviourPolicy
from fqi_jax.logs.nuisance.encoders import Standardiser, common_labels
from fqi_jax.logs.nuisance.regression import cross_predict, nested_folds
from fqi_jax.logs.policy import Advisor
from fqi_jax.logs.policy.rule import Rule
from fqi_jax.logs.policy.scorers import TableScorer
from fqi_jax.logs.search.budget import Budgeted, lowest_price, too_low
from fqi_jax.logs.search.rule_search import best_rule
from fqi_jax.logs.search.thresholds import LEAST_CHANCE, RULE_HALVINGS
from fqi_jax.logs.tables import Labels


class RowScores:
    """Costs [n, A] of some of a log's rows: by default the advantages of a full policy, which
    reads the `states` [M]."""

    def __init__(self, advisor: Advisor, log: Log, states: list[Column], discount: float) -> None:
        self.log, self.rows, self.noisy = log, sample_rows(len(log.cost)), False
        self.states = [x.take(log.now[self.rows]) for x in states]
        self.masks = advisor.masks_in(log, states)[log.now[self.rows]]
        self.weight = (log.row_weight * EpisodeIndex(log, discount).reach)[self.rows]
        # A table shows its labels anyway.
        self.named = None if isinstance(advisor.scorer, TableScorer) else common_in(log, states)
        if advisor.price is None:
            q = advisor.scorer(self.states, self.masks).costs
            self.costs, self.spends = q + advisor.scorer.charges(self.states, q), np.zeros_like(q)
        else:
            offers = advisor.offers(self.states, self.masks)
            self.costs, self.spends = offers.ranks, offers.spends

    def make_doubly_robust(self, seed: int) -> None:
        """A model of the cost plus its importance-weighted residual (Dudík, Langford and Li, 2011).
        Both models are from the other folds. No row of the log looks ahead."""
        log = self.log.take(np.isin(np.arange(len(self.log.cost)), self.rows))
        obs, action, weight = Standardiser.of(log)(log.states)[0], log.action.codes, log.row_weight
        split, rows = nested_folds(log.units, weight, seed), np.arange(len(action))
        codes = log.action.among(self.log.action.names)
        costs, chances = np.zeros((2, *self.costs.shape))
        own = Labels.of(log.action.names).among(self.log.action.names)
        for a, code in enumerate(own):
            costs[:, code] = cross_predict(obs[log.now], log.cost, weight * (action == a), split)
        for held in (split[0] == k for k in np.unique(split[0])):
            logger = BehaviourPolicy.of(log.but(weight=weight * (~held | held.all())), obs)
            chances[np.ix_(held, own)] = logger(log.now[held])
        costs = costs.clip(log.cost.min(), log.cost.max())
        chance = (
            chances[rows, codes].clip(LEAST_CHANCE) if log.propensity is None else log.propensity
        )
        costs[rows, codes] += (log.cost - costs[rows, codes]) / chance
        tried = np.isfinite(self.costs) & (chances > 0)
        self.costs, self.noisy = np.where(tried, costs, np.inf), True

    def best_rule(self, depth: int, rate: float = 0) -> Rule:
        """An action with no evidence in a row scores worse there than any other."""
        costs = self.costs + rate * self.spends
        known = np.isfinite(costs)
        low = costs.min(1, where=known, initial=np.inf)
        high = costs.max(1, where=known, initial=-np.inf)
        valued = known.any(1)
        margin = (high - low)[valued].mean() if valued.any() else 0
        worst = np.where(valued, high + (margin or 1), 0)
        scores = np.where(known, costs, worst[:, None])
        return best_rule(
            self.states, scores, self.weight, self.masks, depth, self.noisy, self.named
        )


def common_in(log: Log, states: list[Column]) -> list[list[str]]:
    """For each of the `states` [M], the labels that a rule may name."""
    taken = (x.take(log.now) if isinstance(x, Labels) else None for x in states)
    return [[] if x is None else common_labels(x, log, len(x.names)) for x in taken]


def scores_for(advisor: Advisor, candidate: Candidate) -> RowScores:
    """A table's means are what the correction would give. Amounts are too many for each to have
    a model of its own."""
    log, config = candidate.source, candidate.config
    scores = RowScores(advisor, log, log.states, config.discount)
    if not (
        candidate.is_table or log.schema.preparation.amounts or log.discounts(config.discount).any()
    ):
        scores.make_doubly_robust(config.seed)
    return scores


def rule_within(scores: RowScores, depth: int, log: Log, full: Budgeted) -> Budgeted:
    """The best of the rules that keep to the budget, along a search over the price."""
    masks, limit = full.advisor.masks_in(log, log.states), full.limit
    worst = float(scores.costs.max(where=np.isfinite(scores.costs), initial=0))
    tried: list[tuple[float, float, Rule]] = []

    def spend_at(rate: float) -> float:
        rule = scores.best_rule(depth, rate)
        taken = scores.costs[np.arange(len(scores.rows)), rule(scores.states, scores.masks)]
        cost = scores.weight @ np.nan_to_num(taken, posinf=worst)
        tried.append((cost, full.spend_of(rule(log.states, masks)), rule))
        return tried[-1][1]

    typical = full.price.rate or full.advisor.offers(log.states, masks).typical_rate
    if (least := lowest_price(spend_at, limit, typical, RULE_HALVINGS)[1]) > limit:
        raise ValueError(too_low(full.price.budget, f"rule of depth {depth}", least, tried[0][1]))
    _, spend, rule = min((x for x in tried if x[1] <= limit), key=lambda x: x[0])
    advisor = replace(full.advisor, rule=rule)
    return dataclasses.replace(full, advisor=advisor, spend=spend, unconstrained=tried[0][1])
