"""A fit's summary and an estimate, as lines of text."""

import re
from collections.abc import Iterable
from typing import Any

from fqi_jax.logs import with_flags
from fqi_jax.logs.doubts import Diagnostic
from fqi_jax.logs.estimate.verdict import Verdict
from fqi_jax.logs.log import Roles
from fqi_jax.logs.log.amounts import are_amounts
from fqi_jax.logs.log.thresholds import MIN_EPISODES
from fqi_jax.logs.messages import Outcome
from fqi_jax.logs.output.estimate import Estimate, label
from fqi_jax.logs.output.rounding import percent, rounded
from fqi_jax.logs.output.thresholds import MANY_NUMBERS
from fqi_jax.logs.policy import TablePolicy


def accepted_lines(found: Iterable[Diagnostic]) -> list[str]:
    accepted = {x.code: x.finding for x in found if x.outcome == Outcome.ACCEPTED}
    return [
        f"Accepted as harmless ({code}): {with_flags(text)}." for code, text in accepted.items()
    ]


def summary_lines(summary: dict[str, Any]) -> list[str]:
    lines = ["Used {rows_used:,} rows in {episodes:,} episodes; left out {rows_left_out:,}."]
    lines += [f"  {count:,}: {reason}" for reason, count in summary["left_out"].items()]
    if summary.get("one_decision_a_row"):
        lines.append("Each row is one decision, as no column links the rows.")
    if "time" in summary:
        lines.append("The calendar is the column {time!r}.")
    if "periods" in summary:
        lines.append("The rows fall in {periods:,} periods, which count as clusters too.")
    if "clusters" in summary:
        lines.append("The episodes fall in {clusters:,} clusters.")
    if "model" in summary:
        lines.append(
            "Model: {model}, {actions:,} actions, {loss} loss, discount {discount:g}, "
            "{iterations:,} iterations."
        )
    if "states" in summary:
        dead_ends = (
            " In {rows_into_unseen_states:,} rows, the next state never occurs as a state, and "
            "counts as the worst that the log allows."
        )
        lines.append("{states:,} states." + dead_ends * bool(summary["rows_into_unseen_states"]))
    if summary.get("categorical"):
        lines.append("Columns read as categories: {categorical}.")
    if "departures" in summary:
        caution = " Caution: {caution:.2g}." * (summary["model"] != "clone")
        lines.append("The policy departs from the log in {departures:.0%} of rows." + caution)
    one = re.compile(r"(?<![\d,])(1 (?:row|episode|cluster|action|iteration|state))s\b")
    lines = [one.sub(r"\1", line.format(**summary)) for line in lines]
    if shares := summary.get("columns_that_matter"):
        listed = ", ".join(f"{name} ({share:.0%})" for name, share in shares.items())
        lines.append(f"Columns that matter, in order: {listed}.")
    return lines + _candidates(summary.get("candidates", []), "price" in summary)


def _candidates(tried: list[dict[str, Any]], budgeted: bool) -> list[str]:
    if len(tried) < 2:
        return []
    heading = "On held-out episodes" + ", with no budget" * budgeted
    lines = [f"{heading} (these only rank the fits, and flatter the winner):"]
    for x in tried:
        figures = {"estimated": x["estimate"]} | {key: x[key] for key in ("simulated", "predicted")}
        width = 2 * x["standard_error"]
        shown = (
            f"{key} {rounded(y, y - width, y + width).value}"
            for key, y in figures.items()
            if y is not None
        )
        lines.append(f"  {x['model']:12} {', '.join(shown)}" + " (chosen)" * x["chosen"])
    return lines


def policy_lines(policy: TablePolicy) -> list[str]:
    """Its amounts, its budget and its rule."""
    summary, advisor, lines = policy.summary, policy.advisor, []
    roles, added = advisor.schema.roles, advisor.schema.preparation
    if added.levels:
        lines.append(f"Amounts are binned to the nearest of {', '.join(advisor.labels)}.")
    elif not added.amounts and len(advisor.labels) > MANY_NUMBERS:
        hint = "The actions are numbers. If they are doses or prices, --amounts uses their order."
        lines += [hint] if are_amounts(advisor.labels) else []
    if "price" in summary:
        spend = f"By this log, it spends {summary['expected_spend']:.4g} in a mean episode"
        if summary["budget"] is not None:
            spend += f", of a budget of {summary['budget']:g}"
        if summary["spend_without_budget"] > summary["expected_spend"]:
            spend += f". With no budget it would spend {summary['spend_without_budget']:.4g}"
        lines.append(f"{spend}.")
        if summary["price"] and not advisor.rule:
            rate = f"{summary['price']:.3g} of {roles.aim}"
            lines.append(f"It spends only where a unit of {roles.spend} is worth {rate}.")
    if advisor.rule:
        lines += ["The rule:", *(f"  {line}" for line in policy.rule_text.splitlines())]
    return lines


def estimate_lines(estimate: Estimate, roles: Roles) -> list[str]:
    x, unit = estimate, f"(discounted {'cost' if roles.sign > 0 else 'reward'})"
    unit = f"(discounted {roles.aim})" if roles.gain and roles.cost else unit
    lines = _values(x, unit) if _known(x.conclusion) else _logged_alone(x, unit)
    lines += _evidence(x)
    if x.against:
        lines.append(("Advice differs", f"in {percent(x.against['differs'])} of rows"))
    if x.baseline_verdict:
        lines.append(("Baselines", f"the policy {x.baseline_verdict}"))
    lines.append(("Verdict", with_flags(x.verdict)))
    if x.remedy:
        lines.append(("Would help", with_flags(x.remedy)))
    return [*(f"{name + ':':15} {text}" for name, text in lines), *_groups(x, roles)]


def _known(verdict: Verdict) -> bool:
    """If not, the figures behind it mean nothing, and are not shown."""
    return verdict is not Verdict.CANNOT_TELL


def _figure(line: dict[str, Any]) -> str:
    return str(rounded(line["value"], line["low"], line["high"]))


def _baselines(x: Estimate) -> list[tuple[str, str]]:
    def gain(y: dict[str, Any]) -> str:
        figure = rounded(
            y["improvement"], y["improvement_low"], y["improvement_high"], x.logged_value
        )
        clear = "" if y["conclusion"] is Verdict.UNCLEAR else f": {y['conclusion']}"
        return f"{_figure(y)}; over the log, {figure}{clear}"

    return [(f"Always {y['action']!r}", gain(y)) for y in x.baselines]


def _logged_alone(x: Estimate, unit: str) -> list[tuple[str, str]]:
    if x.obstacle == "endless":  # the log's own episodes may be too
        return []
    value, low, high = rounded(x.logged_value, x.logged_low, x.logged_high)
    interval = f", 95% interval [{low}, {high}]" * (x.episodes >= MIN_EPISODES)
    return [("Logged policy", f"{value}{interval} {unit}"), *_baselines(x)]


def _values(x: Estimate, unit: str) -> list[tuple[str, str]]:
    value, low, high = rounded(x.value, x.low, x.high)
    gain = rounded(x.improvement, x.improvement_low, x.improvement_high, x.logged_value)
    lines = [
        ("Policy's value", f"{value}, 95% interval [{low}, {high}] {unit}"),
        ("Logged policy", str(rounded(x.logged_value, x.logged_low, x.logged_high))),
        *_baselines(x),
        ("Improvement", str(gain)),
    ]
    if (other := x.against) and _known(other["conclusion"]):
        gap = rounded(
            other["difference"], other["difference_low"], other["difference_high"], x.value
        )
        lines += [("Other policy", _figure(other)), ("Difference", f"{gap}: {other['verdict']}")]
    elif other:
        lines.append(("Difference", other["verdict"]))
    if step := x.per_step:
        gain = rounded(
            step["improvement"],
            step["improvement_low"],
            step["improvement_high"],
            step["logged_value"],
        )
        logged = rounded(step["logged_value"], step["logged_low"], step["logged_high"]).value
        lines.append(("For each step", f"{_figure(step)}; the log {logged}; improvement {gain}"))
    if spend := x.spend:
        text = f"{_figure(spend)}; the log spent {spend['logged']:.4g}"
        budget = f"; {spend['verdict']} of {spend['budget']:g}" if spend["verdict"] else ""
        lines.append(("Spend", text + budget))
    if x.estimators:
        each = (f"{line['method']} {_figure(line)}" for line in x.estimators)
        lines.append(("By method", "; ".join(each)))
    if x.has_cross_check:
        second = rounded(x.doubly_robust, x.doubly_robust_low, x.doubly_robust_high)
        lines.append(("Doubly robust", f"{second}, as a cross-check"))
    return lines


def _evidence(x: Estimate) -> list[tuple[str, str]]:
    matching = f"the log took the policy's action in {x.matching_rows:,} row"
    matching += f"{'s' * (x.matching_rows != 1)} ({percent(x.agreement)})"
    if _known(x.conclusion):
        matching += f", worth {x.effective_rows:,.0f} of equal weight"
    lines = [("Evidence", matching)]
    if x.obstacle == "strange":
        lines.append(("Unsupported", f"{percent(x.unsupported)} of rows are new to the policy"))
    elif x.unsupported:
        lacking = f"in {percent(x.unsupported)} of rows, no similar row took the policy's action"
        stand_in = "; the logged policy stands in" * _known(x.conclusion)
        lines.append(("Unsupported", lacking + stand_in))
    if x.off_support:
        unlike = "of the policy's own decisions are in situations unlike any in the log"
        lines.append(("Off the log", f"{percent(x.off_support)} {unlike}"))
    return lines


def _groups(x: Estimate, roles: Roles) -> list[str]:
    if not x.groups:
        return []
    table = [(roles.by or "Group", "Episodes", "Improvement", "Verdict")]
    for y in x.groups:
        gain = "-"
        if _known(y["conclusion"]):
            gain = str(rounded(y["improvement"], y["low"], y["high"], x.logged_value))
        table.append((label(y["group"]), f"{y['episodes']:,.0f}", gain, y["verdict"]))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "",
        "By group, with intervals that allow for the number of groups:",
        *("{0:{4}}  {1:>{5}}  {2:{6}}  {3}".format(*row, *widths) for row in table),
    ]
