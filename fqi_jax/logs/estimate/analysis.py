"""From a policy and a held-out log to a judgement."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fqi_jax._checks import Checks
from fqi_jax._pytree import replace
from fqi_jax.logs.diagnostics.overlap import overlaps
from fqi_jax.logs.doubts import Diagnostic, doubt, refuse, with_accepted
from fqi_jax.logs.estimate import obstacles
from fqi_jax.logs.estimate.comparison import Comparison, ValueOf, compare, group_rows, in_group
from fqi_jax.logs.estimate.drift import contradiction
from fqi_jax.logs.estimate.evidence import Evidence
from fqi_jax.logs.estimate.target import TargetPolicy, asking, columns_for, target_of
from fqi_jax.logs.estimate.thresholds import BROKEN_OFF, MAX_UNSUPPORTED, STRAYS
from fqi_jax.logs.estimate.verdict import Intervals, Judgement, Verdict, judge
from fqi_jax.logs.fit.config import check_budget
from fqi_jax.logs.log import Log, prepare
from fqi_jax.logs.log.offset import centred
from fqi_jax.logs.log.prepare import hidden_horizon, in_blocks, with_horizon
from fqi_jax.logs.log.thresholds import MIN_EPISODES
from fqi_jax.logs.messages import Outcome
from fqi_jax.logs.policy import Advisor, TablePolicy
from fqi_jax.logs.tables import Labels


class Analysis(NamedTuple):
    """A judgement, with the means to ask more of the same log."""

    judgement: Judgement
    diagnostics: list[Diagnostic]  # of the log, and of this estimate
    unfamiliar: float  # the share of the log's decisions whose state is new to a policy
    log: Log
    evidence: Evidence
    target: TargetPolicy
    comparison: Comparison
    intervals: Intervals
    value_of: ValueOf
    spent: tuple[Comparison, ValueOf] | None  # the same two, of the spend
    differs: float | None  # the share of rows in which the other policy's advice is not this one's


def analyse(
    policy: Any, log: Log, *, against: Any = None, discount: float | None = None,
    horizon: int | None = None, budget: float | None = None, seed: int = 0,
    resamples: int | None = None, progress: bool = False, half_life: float | None = None,
) -> Analysis:  # fmt: skip
    """The arguments are those of `evaluate_log`."""
    fitted = [x for x in (policy, against) if isinstance(x, TablePolicy)]
    advisors = [x.advisor for x in fitted]
    policy, against = (x.advisor if isinstance(x, TablePolicy) else x for x in (policy, against))
    if discount is None:
        discount = advisors[0].discount if fitted else log.default_discount
    Checks().number("discount", discount, 0, 1)
    log = _prepared_for(advisors, log, horizon)
    check_budget(log, budget)
    log = log.but(diagnostics=checked_for_estimate(log))
    if budget is None and isinstance(policy, Advisor) and policy.price:
        budget = policy.price.budget
    seen = any(overlaps(log, x.advisor.schema.roles, x.training) for x in fitted)
    notes = [training] if (training := doubt("training-log") if seen else None) else []
    if not seen and any(x.training.sketch is None for x in fitted):
        notes.append(doubt("no-private-file"))
    target, other = target_of(policy, log), None if against is None else target_of(against, log)
    groups, (flags, unfamiliar) = group_rows(log), _unfamiliar(advisors, log)

    seen_log, offset = centred(by_step(log).fading(half_life), discount)
    evidence = Evidence(in_blocks(seen_log, discount), discount, seed, resamples, progress)
    found, value_of = compare(evidence, target, ask := asking(policy, log, target))
    if other is not None:
        second = compare(evidence, other, asking(against, log, other), baselines=False)[0]
        found = found._replace(other=second.policy)
    found = found._replace(groups={x: in_group(evidence, target, y) for x, y in groups.items()})
    spent = None if log.spend is None else compare(evidence.of_spend(), target, ask)
    read = Intervals(log.roles.sign, found.units, log.clustered, found.bounds)
    read = dataclasses.replace(read, offset=offset.at_start if offset else 0, calendar=log.calendar)
    own = [
        *_not_as_fitted(advisors, log),
        *flags,
        *about_episodes(log, found.units),
        *drift(read, found),
    ]
    own = [*evidence.log.diagnostics, *with_accepted(own, log.accepted)]
    given = doubt("strange", share=unfamiliar) if unfamiliar > MAX_UNSUPPORTED else None
    given = given or obstacles.of_log(evidence.log, found.policy, own)
    judgement = judge(read, found, given, spent and spent[0], budget, training)
    return Analysis(
        judgement, [*own, *with_accepted(notes, log.accepted)], unfamiliar, log, evidence, target,
        found, read, value_of, spent, None if other is None else _differing(policy, against, log),
    )  # fmt: skip


def _differing(policy: Any, against: Any, log: Log) -> float:
    """Fitted policies are compared by their labels, since the log may lack the actions of both."""
    if isinstance(policy, Advisor) and isinstance(against, Advisor):
        own, other = (
            Labels(x(states := columns_for(x, log), x.masks_in(log, states)).best, x.labels)
            for x in (policy, against)
        )
        differs = own.among(against.labels) != other.codes
    else:
        differs = target_of(policy, log).likeliest != target_of(against, log).likeliest
    return float(np.average(differs[log.now], weights=log.row_weight))


def checked_for_estimate(log: Log) -> tuple[Diagnostic, ...]:
    """Two doubts that stop a fit only withhold a verdict, since the logged value still stands."""
    found = with_accepted([*log.diagnostics, *without_outcomes(log)], log.accepted)
    lighter = (x.code in ("propensity", "outcomes") and x.outcome == Outcome.REFUSED for x in found)
    found = tuple(
        replace(x, outcome=Outcome.WITHHELD) if y else x
        for x, y in zip(found, lighter, strict=True)
    )
    refuse(found)
    return found


def without_outcomes(log: Log) -> list[Diagnostic]:
    return [] if log.cost.any() else [doubt("outcomes")]


def drift(read: Intervals, found: Comparison) -> list[Diagnostic]:
    """It can only take a "better" back."""
    better = read.improvement(found).verdict is Verdict.BETTER
    why = contradiction(found.policy.by_period, read.calendar)
    return [why] if why and better else []


def by_step(log: Log) -> Log:
    """Where episodes end at a step that the state does not show, the estimators are shown it."""
    return with_horizon(log, hidden_horizon(log))


def about_episodes(log: Log, units: float) -> Iterator[Diagnostic]:
    if log.roles.episode is None and not log.terminal.all():
        ends, flagged = np.append(log.opens[1:], True), log.roles.truncated is not None
        broken = 0 if flagged or log.episodes < MIN_EPISODES else 1 - log.terminal[ends].mean()
        few = broken < BROKEN_OFF
        yield doubt("inferred-episodes", count=log.episodes, broken=0 if few else broken, minor=few)
    if not log.clustered and (small := obstacles.of_size(units, False)):
        yield small


def _prepared_for(advisors: list[Advisor], log: Log, horizon: int | None) -> Log:
    """With what their fits were told beyond the columns."""
    for schema in (x.schema for x in reversed(advisors)):
        added, lacking = schema.preparation, not {*schema.previous} <= {*log.schema.inputs}
        log = prepare(log, None, added.history if lacking else None, added.amounts, added.levels)
    log.check_actions()
    longest = max((x.schema.preparation.horizon or 0 for x in advisors), default=0)
    return prepare(log, horizon or longest or None)


def _not_as_fitted(advisors: list[Advisor], log: Log) -> Iterator[Diagnostic]:
    for advisor in advisors:
        roles = advisor.schema.roles
        if lost := [x for x in roles.adjust if x not in (*log.roles.state, *log.roles.adjust)]:
            yield doubt("not-as-fitted", role="adjust", columns=", ".join(lost))
        if roles.allowed and log.allowed is None and not advisor.stages:
            yield doubt("not-as-fitted", role="allowed", columns=roles.allowed)
        if roles.spend and log.spend is None:
            yield doubt("no-spend", column=roles.spend)


def _unfamiliar(advisors: list[Advisor], log: Log) -> tuple[list[Diagnostic], float]:
    """What `act` would say of the log's states, and the share of them that it would say it of."""
    notes, rows = [], np.zeros(len(log.cost), bool)
    for advisor in advisors:
        states = [column.take(log.now) for column in columns_for(advisor, log)]
        for code, figures, flagged in advisor.unfamiliar(states):
            if code != "far-state" or flagged.mean() > STRAYS:
                notes.append(doubt(code, count=flagged.sum(), logged=len(rows), **figures))
            rows |= flagged
    return notes, float(np.average(rows, weights=log.row_weight))
