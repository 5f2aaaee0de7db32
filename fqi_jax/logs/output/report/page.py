"""What the report says. Its template lays it out."""

import datetime
from collections.abc import Iterable
from typing import Any

import numpy as np

from fqi_jax._version import __version__
from fqi_jax.logs import with_flags
from fqi_jax.logs.doubts import Diagnostic, distinct
from fqi_jax.logs.estimate.analysis import Analysis
from fqi_jax.logs.estimate.target import target_of
from fqi_jax.logs.estimate.thresholds import MIN_ROWS
from fqi_jax.logs.estimate.verdict import Verdict
from fqi_jax.logs.log import Log, sample_rows
from fqi_jax.logs.log.amounts import are_amounts, of_labels
from fqi_jax.logs.log.thresholds import CROWD, MIN_EPISODES
from fqi_jax.logs.output.estimate import OVER, OVER_BASELINE, Estimate, label, sentence
from fqi_jax.logs.output.plot import Line, plot, template
from fqi_jax.logs.output.report import support
from fqi_jax.logs.output.report.budgets import gain_by_budget
from fqi_jax.logs.output.report.short import UNLOGGED, short_version
from fqi_jax.logs.output.thresholds import LEAST_AGREEMENT, SHOWN, SHUFFLED_ROWS
from fqi_jax.logs.policy import TablePolicy
from fqi_jax.logs.tables import Labels

_BRIEFLY = {Verdict.UNCLEAR: "no clear gain", Verdict.CANNOT_TELL: "cannot tell"}


def render(policy: Any, found: Analysis, estimate: Estimate, name: str = "") -> str:
    of_fit = policy.diagnostics if isinstance(policy, TablePolicy) else ()
    fitted, policy = (
        (policy.summary, policy.advisor) if isinstance(policy, TablePolicy) else ({}, policy)
    )
    log, seen, tree = found.log, found.evidence.log, short_version(policy, found)
    # The fit's own ranking comes first, so that the two never disagree.
    columns = [] if tree["is_rule"] else list(fitted.get("columns_that_matter", {}).items())
    ranking = "fit" if columns else "none" if isinstance(policy, str) else "shuffle"
    beside = "The full policy" if tree["is_rule"] else "The short version below"
    return template("report.html").render(
        estimate=estimate, roles=log.roles, inputs=log.schema.inputs, summary=log.summary(),
        rows=log.copies.sum(), name=name, source=log.source, version=__version__,
        date=datetime.date.today().isoformat(), least_agreement=LEAST_AGREEMENT, crowd=CROWD,
        doubts={"this log": _told(estimate.diagnostics), "the fit": _told(of_fit)},
        one_step=log.terminal.all(), discount=found.evidence.discount, fitted=fitted,
        by_step=seen.schema.preparation.horizon, in_blocks=seen.episodes != log.episodes,
        values=estimate.plot(*[Line(beside, "other", x) for x in [tree["value"]] if x]),
        groups=_groups(estimate), periods=_periods(estimate),
        actions=_actions(found), ranking=ranking, tree=tree,
        columns=_shuffled(policy, log) if ranking == "shuffle" else columns,
        overlap=support.overlap(found), thin=support.thin_parts(found),
        budgets=gain_by_budget(policy, found), min_rows=MIN_ROWS, min_episodes=MIN_EPISODES,
        over_budget=OVER, over_baseline=OVER_BASELINE, label=label, sentence=sentence,
        with_flags=with_flags,
    )  # fmt: skip


def _told(found: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """A report is handed on, so it quotes no cell."""
    return distinct(x.anonymous() for x in found)


def _groups(x: Estimate) -> dict[str, Any] | None:
    def line(group: dict[str, Any]) -> Line:
        verdict, episodes = group["conclusion"], group["episodes"]
        gain = (
            None
            if verdict is Verdict.CANNOT_TELL
            else (group["improvement"], group["low"], group["high"])
        )
        unit = "episode" if episodes == 1 else "episodes"
        note = f"{episodes:,.0f} {unit}: {_BRIEFLY.get(verdict, verdict)}"
        return Line(label(group["group"]), verdict, gain, note)

    named = [line(group) for group in x.groups if group["episodes"] >= CROWD]
    return plot(named, 0, x.logged_value) if named else None


def _periods(x: Estimate) -> dict[str, Any] | None:
    """They are shown even where they are why the log cannot tell."""
    if not x.periods or x.obstacle not in ("", "drift", "late-outcomes"):
        return None
    lines = [
        Line(
            " to ".join(dict.fromkeys((y["from"], y["to"]))),
            "own",
            (y["improvement"], y["low"], y["high"]),
        )
        for y in x.periods
    ]
    return plot(lines, 0, x.logged_value)


def _actions(found: Analysis) -> list[dict[str, Any]]:
    log, target, count = found.log, found.target, len(found.log.action.names)
    weight = log.row_weight / log.row_weight.sum()
    chances = (weight[:, None] * target.chance[log.now]).ravel()
    advised = np.bincount(target.action[log.now].ravel() % (count + 1), chances, count + 1)
    logged = np.bincount(log.action.codes, weight, count + 1)
    matching = np.bincount(log.action.codes, target.chance_of_logged(log) * log.copies, count + 1)
    names = [*log.action.names, UNLOGGED]
    order: Iterable[int] = np.argsort(-np.maximum(advised, logged), stable=True)[: 2 * SHOWN]
    if are_amounts(log.action.names):  # in their own order
        order = sorted(
            order, key=np.append(of_labels(Labels.of(log.action.names)), np.inf).__getitem__
        )
    return [
        {"name": names[i], "advised": advised[i], "logged": logged[i], "matching": matching[i]}
        for i in order
        if advised[i] or logged[i]
    ]


def _shuffled(policy: Any, log: Log) -> list[tuple[str, float]]:
    """The share of the advice that changes when each column is shuffled."""
    log = log.subset(np.isin(np.arange(len(log.cost)), sample_rows(len(log.cost), SHUFFLED_ROWS)))
    order = np.random.default_rng(0).permutation(log.size)

    def advice(shuffled: int) -> np.ndarray:
        states = [x.take(order) if i == shuffled else x for i, x in enumerate(log.states)]
        return target_of(policy, log.but(states=states)).likeliest[log.now]

    plain = advice(-1)
    changes = [(x, float((advice(i) != plain).mean())) for i, x in enumerate(log.schema.inputs)]
    return sorted((x for x in changes if x[1] >= 0.005), key=lambda x: -x[1])[:SHOWN]
