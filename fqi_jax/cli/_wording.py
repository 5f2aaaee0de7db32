"""A fit's summary and an estimate, as lines of text."""

import re
from typing import Any


def summary_lines(summary: dict[str, Any]) -> list[str]:
    lines = ["Used {rows_used:,} rows in {episodes:,} episodes; left out {rows_left_out:,}."]
    lines += [f"  {count:,}: {reason}" for reason, count in summary["left_out"].items()]
    if summary.get("one_decision_a_row"):
        lines.append("Each row is one decision, as no column links the rows.")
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
        lines.append(
            "The policy departs from the log in {departures:.0%} of rows. Caution: {caution:.2g}."
        )
    one = re.compile(r"(?<![\d,])(1 (?:row|episode|action|iteration|state))s\b")
    lines = [one.sub(r"\1", line.format(**summary)) for line in lines]
    if shares := summary.get("columns_that_matter"):
        listed = ", ".join(f"{name} ({share:.0%})" for name, share in shares.items())
        lines.append(f"Columns that matter, in order: {listed}.")
    return lines


def estimate_text(estimate: Any, roles: Any) -> str:
    def figure(value: float, low: float, high: float, **_: Any) -> str:
        return f"{value:.4g} [{low:.4g}, {high:.4g}]"

    def field(name: str) -> str:
        return figure(*(getattr(estimate, name + end) for end in ("", "_low", "_high")))

    x, unit = estimate, "cost" if roles.sign > 0 else "reward"
    lines = {
        "Policy's value": f"{x.value:.4g}, 95% interval [{x.low:.4g}, {x.high:.4g}] "
        f"(discounted {unit})",
        "Doubly robust": field("doubly_robust"),
        "Logged policy": figure(x.logged_value, x.logged_low, x.logged_high),
        **{f"Always {line['action']!r}": figure(**line) for line in x.baselines},
        "Improvement": field("improvement"),
        "Evidence": f"{x.matching_rows:,} rows ({x.agreement:.1%}) match the policy, and count as "
        f"{x.effective_rows:,.0f}",
        "Unsupported": f"{x.unsupported:.1%} of decisions, which follow the logged behaviour",
    }
    if other := x.against:
        gap = figure(*(other["difference" + end] for end in ("", "_low", "_high")))
        lines |= {"Other policy": figure(**other), "Difference": f"{gap}: {other['verdict']}"}
    if x.baseline_verdict:
        lines["Baselines"] = f"the policy {x.baseline_verdict}"
    lines["Verdict"] = x.verdict
    return "\n".join(f"{name + ':':15} {text}" for name, text in lines.items())
