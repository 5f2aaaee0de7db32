"""A policy in a few rules, beside the full one."""

from typing import Any

import numpy as np

from fqi_jax._pytree import replace
from fqi_jax.logs.estimate.analysis import Analysis
from fqi_jax.logs.estimate.target import TargetPolicy, columns_for, target_of
from fqi_jax.logs.estimate.value import PolicyValue
from fqi_jax.logs.estimate.verdict import Interval
from fqi_jax.logs.fit.thresholds import DEPTH
from fqi_jax.logs.log import Column, Log, sample_rows
from fqi_jax.logs.output.thresholds import LEAST_AGREEMENT
from fqi_jax.logs.policy import Advisor
from fqi_jax.logs.policy.rule import Rule
from fqi_jax.logs.search.rule_search import best_rule
from fqi_jax.logs.search.rules import RowScores, common_in

UNLOGGED = "an action not in the log"


def short_version(policy: Any, found: Analysis) -> dict[str, Any]:
    """If the `policy` is a rule, the *other* is the full policy that it came from. Otherwise it is
    a rule for the policy, and has a value only if the log can tell it."""
    log, fitted = found.log, isinstance(policy, Advisor)
    is_rule = fitted and policy.rule is not None
    if fitted:  # a new rule comes from its own predictions, so the log's outcomes can judge it
        states, names, labels = columns_for(policy, log), policy.schema.inputs, policy.labels
        rule = policy.rule or _by_value(policy, found, states)
        other = target_of(replace(policy, rule=None if is_rule else rule), log)
    else:  # a column or a function has none, so the rule imitates it
        states, names, labels = log.states, log.names, [*log.action.names, UNLOGGED]
        taken = found.target.likeliest[log.now] % len(labels)
        rule = rule_for(log, lambda rows: taken[rows, None] != np.arange(len(labels)), DEPTH)
        action = rule(states, np.ones((log.size, len(labels)), bool))
        other = TargetPolicy.certain(np.where(action < len(log.action.names), action, -1))
    weight, own = log.row_weight / log.row_weight.sum(), found.comparison.policy
    told = {
        "rules": [
            (x.where(names), x.rule.advice(labels), weight @ x.holds(states)[log.now])
            for x in rule.leaves()
        ],
        "agreement": weight @ (other.likeliest == found.target.likeliest)[log.now],
        "is_rule": is_rule, "by_value": fitted, "value": None,
    }  # fmt: skip
    if (is_rule or told["agreement"] >= LEAST_AGREEMENT) and (value := judged(found, other)):
        told["value"], told["spend"] = found.intervals.of(value), spend_of(found, other)
        told["gives_up"] = found.intervals.gain(
            *((value, own) if is_rule else (own, value))
        ).interval
    return told


def _by_value(advisor: Advisor, found: Analysis, states: list[Column]) -> Rule:
    scores = RowScores(advisor, found.log, states, found.evidence.discount)
    scores.named = common_in(found.log, states)  # a report is handed on, even of a table
    return scores.best_rule(DEPTH, advisor.price.rate if advisor.price else 0)


def rule_for(log: Log, costs: Any, depth: int) -> Rule:
    """The best by `costs(rows)` [n, K], which has a column for each answer."""
    rows = sample_rows(len(log.cost))
    states, scores = [x.take(log.now[rows]) for x in log.states], costs(rows).astype(float)
    anything, named = np.ones(scores.shape, bool), common_in(log, log.states)
    return best_rule(states, scores, log.row_weight[rows], anything, depth, False, named)


def judged(found: Analysis, other: TargetPolicy) -> PolicyValue | None:
    value = None if found.judgement.improvement.obstacle else found.value_of(other)
    logged = found.comparison.logged
    return None if value is None or found.intervals.obstacle(value, logged) else value


def spend_of(found: Analysis, other: TargetPolicy) -> Interval | None:
    """Unless the log has no spend, or the policy leaves it."""
    if found.spent is None or (value := found.spent[1](other)) is None:
        return None
    return found.intervals.of_spend(found.spent[0]).of(value)
