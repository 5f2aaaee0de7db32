"""A judgement as users get it, with its verdicts in words."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from fqi_jax._files import printable
from fqi_jax.logs.doubts import Diagnostic, distinct
from fqi_jax.logs.estimate.thresholds import EXPLORE
from fqi_jax.logs.estimate.verdict import Gain, Judgement, Spending, Verdict
from fqi_jax.logs.log import Log
from fqi_jax.logs.output.plot import Line, plot, template
from fqi_jax.logs.output.rounding import rounded
from fqi_jax.logs.output.thresholds import NEVER_ENDS, NOISE, SAME, SHOWN

OVER_LOGGER = {
    Verdict.BETTER: "better than the logged policy",
    Verdict.UNCLEAR: "no evidence of improvement",
    Verdict.WORSE: "no evidence of improvement: worse than the logged policy",
}
OVER_OTHER = {
    Verdict.BETTER: "better than the other",
    Verdict.UNCLEAR: "no clear difference",
    Verdict.WORSE: "worse than the other",
}
OVER_BASELINE = {
    Verdict.BETTER: "beats",
    Verdict.UNCLEAR: "does not beat",
    Verdict.WORSE: "is worse than",
}
_GAIN = "improvement", "improvement_low", "improvement_high"
_GAP = "difference", "difference_low", "difference_high"
WITHIN, ABOUT, OVER = "within the budget", "about the budget", "over the budget"


@dataclasses.dataclass(frozen=True, repr=False)
class Estimate:
    """Discounted values from the log's start states, in its own sign and units.

    docs/evaluation.md describes the fields. Each `verdict` is a `conclusion` in words.
    """

    value: float
    low: float  # the 95% interval
    high: float
    logged_value: float
    logged_low: float
    logged_high: float
    improvement: float  # over the logged policy; positive is better
    improvement_low: float
    improvement_high: float
    doubly_robust: float
    doubly_robust_low: float
    doubly_robust_high: float
    conclusion: Verdict
    verdict: str
    obstacle: str  # if the log cannot tell: the code of the cause, the cause, and what would help
    reason: str
    remedy: str
    episodes: int
    training_log: bool
    matching_rows: int  # in which the policy would have taken the logged action
    effective_rows: float  # as many equally weighted rows would be as informative
    agreement: float  # the share of matching rows
    unsupported: float  # the share of decisions that fell back to the logged behaviour
    off_support: float  # the share of the policy's own decisions that lie outside the log
    estimators: Sequence[dict[str, Any]]
    baselines: Sequence[dict[str, Any]]
    baseline_conclusion: Verdict | None
    baseline_verdict: str
    against: dict[str, Any] | None
    groups: Sequence[dict[str, Any]]
    spend: Any
    periods: Sequence[dict[str, Any]]
    per_step: dict[str, float] | None
    diagnostics: Sequence[Diagnostic]

    def __repr__(self) -> str:
        lines = [
            f"{name}: {rounded(*figure)}" for name, _, figure, _ in self._lines()[:3] if figure
        ]
        return "\n  ".join(map(printable, [f"Estimate: {self.verdict}", *lines]))

    def _repr_html_(self) -> str:
        return template("notebook.html").render(verdict=self.verdict, values=self.plot())

    @property
    def has_cross_check(self) -> bool:
        """Of single decisions, the doubly robust estimate is the headline again."""
        same = SAME * (self.high - self.low) + NOISE * abs(self.value)
        return abs(self.doubly_robust - self.value) > same

    def frame(self) -> Any:
        """Each policy's `value`, `low` and `high`, as a pandas data frame. It leaves out those that
        the log cannot judge."""
        import pandas as pd

        lines = self._lines()
        names = pd.Index([x.name for x in lines], name="policy")
        return pd.DataFrame([x.figure for x in lines], names, ["value", "low", "high"])

    def plot(self, *more: Line) -> dict[str, Any]:
        """The same, laid out for the report."""
        lines = self._lines()
        cut = len(lines) - len(self.baselines) if self.conclusion is not Verdict.CANNOT_TELL else 1
        return plot([*lines[:cut], *more, *lines[cut:][:SHOWN]], self.logged_value)

    def _lines(self) -> list[Line]:
        logged = Line(
            "Past practice", "logged", (self.logged_value, self.logged_low, self.logged_high)
        )
        if self.conclusion is Verdict.CANNOT_TELL:
            return [logged]
        others = {f"Always {label(x['action'])}": x for x in self.baselines}
        if self.against and self.against["conclusion"] is not Verdict.CANNOT_TELL:
            others = {"The other policy": self.against} | others
        rest = (
            Line(name, "other", (x["value"], x["low"], x["high"])) for name, x in others.items()
        )
        return [Line("This policy", "own", (self.value, self.low, self.high)), logged, *rest]


def label(name: Any) -> str:
    """Of an action or a group."""
    return " and ".join(map(label, name)) if isinstance(name, tuple) else str(name) or "(blank)"


def sentence(text: str) -> str:
    return text and f"{text[0].upper()}{text[1:]}."


def estimate_of(
    x: Judgement,
    log: Log,
    discount: float,
    diagnostics: Sequence[Diagnostic],
    unfamiliar: float = 0,
    differs: float | None = None,
) -> Estimate:
    said, why, spend = _said(x.improvement, OVER_LOGGER), x.improvement.obstacle, _spend(x.spending)
    verdict, lead, remark = said["verdict"], x.over_baseline and x.over_baseline.verdict, ""
    if lead:
        best = f"always doing {next(iter(x.baselines))!r}"
        within = f" {WITHIN}" if spend and spend["verdict"] else ""
        remark = f"{OVER_BASELINE[lead]} {best}, the best fixed action{within}"
        if x.improvement.verdict is Verdict.BETTER and lead is Verdict.WORSE:
            verdict += f", but worse than {best}"
    if x.spending and not why:
        if x.improvement.verdict is Verdict.BETTER:
            verdict += f", but {OVER}" if x.spending.interval.low > x.spending.limit else ""
        elif x.spending.logged > x.spending.limit:
            verdict += f"; but the log spent {OVER}"
    against = None
    if x.other:
        gap = dict(zip(_GAP, x.other[1].interval, strict=True))
        against = x.other[0]._asdict() | gap | _said(x.other[1], OVER_OTHER) | {"differs": differs}
    groups = [
        {"group": name, "episodes": count, "improvement": gain.interval.value}
        | {"low": gain.interval.low, "high": gain.interval.high} | _said(gain, OVER_LOGGER)
        for name, (count, gain) in x.groups.items()
    ]  # fmt: skip
    baselines = [
        {"action": name} | value._asdict() | dict(zip(_GAIN, gain.interval, strict=True))
        | {"conclusion": gain.verdict}
        for name, (value, gain) in x.baselines.items()
    ]  # fmt: skip
    periods = [
        {"from": first, "to": last, "improvement": y.value, "low": y.low, "high": y.high}
        for first, last, y in x.periods
    ]
    found = x.found
    return Estimate(
        *x.value, *x.logged, *x.improvement.interval, *x.doubly_robust,
        conclusion=x.improvement.verdict, verdict=verdict, obstacle=why.code if why else "",
        reason=said["reason"], remedy=_remedy(x, log), episodes=log.episodes,
        training_log=x.training_log, matching_rows=round(found.matching_rows),
        effective_rows=float(min(found.effective_rows, found.matching_rows)),
        agreement=found.agreement,
        unsupported=max(found.unsupported_rows, unfamiliar),
        off_support=max(found.borrowed, found.far),
        estimators=[{"method": name} | y._asdict() for name, y in x.by_method.items()],
        baselines=baselines,
        baseline_conclusion=lead, baseline_verdict=remark, against=against, groups=groups,
        periods=periods, per_step=_per_step(x, log, discount),
        spend=spend, diagnostics=distinct([*diagnostics, why] if why else diagnostics),
    )  # fmt: skip


def _remedy(x: Judgement, log: Log) -> str:
    remedy = sentence(why.advice) if (why := x.improvement.obstacle) else ""
    if x.wanted is None:
        return remedy
    count, gain = x.wanted
    unit = "periods" if log.period is not None else "clusters" if log.clustered else "episodes"
    more = f"About {count:,} more {unit}, with the policy served at `explore={EXPLORE}`,"
    return f"{remedy} {more} would show a gain of {gain:.2g}."


def _per_step(x: Judgement, log: Log, discount: float) -> dict[str, float] | None:
    """Where episodes go on far beyond what the discount sees, a value is so many steps' worth."""
    if discount == 1 or np.average(log.terminal, weights=log.row_weight) > NEVER_ENDS * (
        1 - discount
    ):
        return None
    names = "value", "low", "high", "logged_value", "logged_low", "logged_high", *_GAIN
    figures = *x.value, *x.logged, *x.improvement.interval
    return {name: (1 - discount) * y for name, y in zip(names, figures, strict=True)}


def _said(gain: Gain, words: dict[Verdict, str]) -> dict[str, Any]:
    reason = gain.obstacle.finding if gain.obstacle else ""
    verdict = words.get(gain.verdict, f"cannot tell from this log: {reason}")
    return {"conclusion": gain.verdict, "verdict": verdict, "reason": reason}


def _spend(x: Spending | None) -> dict[str, Any] | None:
    if x is None:
        return None
    standing = (WITHIN, ABOUT, OVER)[(x.interval.low > x.limit) + (x.interval.high > x.limit)]
    told = {"logged": x.logged, "budget": x.budget, "verdict": "" if x.budget is None else standing}
    return x.interval._asdict() | told
