"""From a log to a policy: choose a fit, constrain it, and say what was found."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fqi_jax._pytree import replace
from fqi_jax.logs.diagnostics.overlap import Training, sketch_of
from fqi_jax.logs.doubts import Diagnostic, distinct, doubt, refuse, with_accepted
from fqi_jax.logs.estimate.analysis import without_outcomes
from fqi_jax.logs.fit import FitConfig, Shortlist
from fqi_jax.logs.fit.candidate import Candidate
from fqi_jax.logs.fit.config import check_budget
from fqi_jax.logs.fit.forgetting import forgotten_action
from fqi_jax.logs.fit.shortlist import has_many_ids
from fqi_jax.logs.log import Log, sample_rows
from fqi_jax.logs.log.offset import centred
from fqi_jax.logs.log.prepare import hidden_horizon
from fqi_jax.logs.nuisance.blas import blas_threads_for
from fqi_jax.logs.policy import Advisor, TablePolicy
from fqi_jax.logs.policy.reach import spans_and_margins
from fqi_jax.logs.search.budget import within_budget
from fqi_jax.logs.search.rules import rule_within, scores_for
from fqi_jax.logs.search.selection import Choice, choose
from fqi_jax.logs.search.thresholds import COMPARED_ROWS
from fqi_jax.models.trees.boosting import is_available

Found = tuple[Advisor, dict[str, Any], list[Diagnostic]]
"""With its summary, and the diagnostics of its fit."""


def fit_policy(log: Log, config: FitConfig, progress: bool) -> tuple[TablePolicy, list[Diagnostic]]:
    """The policy keeps its diagnostics without places and cells, so they come whole beside it."""
    advisor, summary, found = fit_advisor(log, config, progress)
    kept = distinct(x.anonymous() for x in found)
    policy = TablePolicy(advisor, summary, Training.of(sketch_of(log)), kept)
    if policy.rule_text:
        summary["rule"] = policy.rule_text
    return policy, found


def fit_advisor(log: Log, config: FitConfig, progress: bool = False) -> Found:
    log.check_actions()
    check_budget(log, config.budget)
    refuse(doubts := with_accepted([*log.diagnostics, *without_outcomes(log)], log.accepted))
    log, offset = centred(log.but(diagnostics=doubts).fading(config.half_life), config.discount)
    with blas_threads_for(len(log.cost)):
        shortlist = Shortlist(log, config)
        first = shortlist.names[0]
        choice = Choice("clone" if config.model == "clone" else first, {}, [])
        if config.full_model == "auto" and first != "dose-response":
            choice = choose(shortlist, progress, offset.at_start if offset else 0)
        # No price would move a clone.
        name = first if choice.name == "clone" and config.budget is not None else choice.name
        candidate, fitted = shortlist.candidate(name), shortlist.fit(name)
        forgotten = list(
            forgotten_action(shortlist.advisor(name), log, candidate.masks, config.seed)
        )
        advisor, told, notes = _constrained(shortlist, name)
        spans, margins = spans_and_margins(log)
        summary = log.summary() | {
            "model": name, "loss": config.loss, "discount": float(config.discount),
            "min_count": config.min_count, "pessimism": config.pessimism,
            "actions": len(log.action.names), "caution": fitted.caution,
        } | candidate.about_states() | fitted.summary | choice.summary | told  # fmt: skip
        summary["departures"] = _departures(advisor, candidate)
        of_inputs = *candidate.log.diagnostics, *_of_log(candidate, name), *candidate.diagnostics()
        found = [*of_inputs, *fitted.faults, *choice.diagnostics, *forgotten, *notes]
        return (
            replace(advisor, spans=spans, margins=margins, offset=offset),
            summary,
            list(with_accepted(found, log.accepted)),
        )


def _constrained(shortlist: Shortlist, name: str) -> Found:
    """Within any budget, and as a rule if that is asked for."""
    log, depth, told = shortlist.log, shortlist.config.rule_depth, dict[str, Any]()
    priced = None if log.spend is None else within_budget(shortlist, name)
    advisor = shortlist.advisor(name) if priced is None else priced.advisor
    if depth:
        scores = scores_for(advisor, shortlist.candidate(name))
        told = {"model": "rule", "full_model": name, "depth": depth}
        if priced is None:
            advisor = replace(advisor, rule=scores.best_rule(depth))
        else:
            priced = rule_within(scores, depth, log, priced)
    if priced is None:
        return advisor, told, []
    return priced.advisor, told | priced.summary(), list(priced.diagnostics())


def _of_log(candidate: Candidate, name: str) -> Iterator[Diagnostic]:
    log, masks = candidate.log, candidate.masks
    if (
        log.schema.preparation.amounts
        and name != "dose-response"
        and candidate.config.model != "clone"
    ):
        yield doubt("unordered-amounts", column=log.names[0] if has_many_ids(log) else None)
    if steps := hidden_horizon(log):
        limit = steps if log.roles.episode and not log.roles.outcome else None
        yield doubt("hidden-horizon", steps=steps, limit=limit, terminal=limit and log.roles.ending)
    tries_trees = candidate.config.full_model == "auto" and candidate.name == "adaptive"
    if tries_trees and not log.discounts(candidate.config.discount).any() and not is_available():
        yield doubt("no-trees")
    if masks is not None and log.allowed is not None:
        unsure = (masks.all(1) & ~log.allowed.mask(bool)) | ~masks.any(1)
        unsure[log.now] = False
        if rows := int(unsure[log.then].sum()):
            yield doubt("allowed-unknown", count=rows)


def _departures(advisor: Advisor, candidate: Candidate) -> float:
    """How often the policy's action is not the logged one."""
    log, masks = candidate.log, candidate.masks
    rows = sample_rows(len(log.cost), COMPARED_ROWS)
    allowed = (
        np.ones((len(rows), len(advisor.labels)), bool) if masks is None else masks[log.now[rows]]
    )
    best = advisor([column.take(log.now[rows]) for column in log.states], allowed).best
    return float((best != log.action.codes[rows]).mean())
