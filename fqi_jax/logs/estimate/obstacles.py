"""Why a log cannot judge a policy."""

from collections.abc import Iterable

import numpy as np

from fqi_jax.logs.diagnostics.leaks import state_fixes_action
from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.estimate import thresholds as t
from fqi_jax.logs.estimate.value import PolicyValue
from fqi_jax.logs.log import Log
from fqi_jax.logs.log.schema import PERIOD
from fqi_jax.logs.log.thresholds import MIN_EPISODES
from fqi_jax.logs.messages import Outcome


def of_log(log: Log, found: PolicyValue, noticed: Iterable[Diagnostic]) -> Diagnostic | None:
    if withheld := [x for x in noticed if x.outcome == Outcome.WITHHELD]:
        return withheld[0]
    departs = 1 - found.agreement > t.MAX_UNSUPPORTED
    if not (departs and state_fixes_action(log)):
        return None
    return doubt(
        "determined", time=log.calendar and PERIOD in log.roles.state and log.calendar.column
    )


def of_size(units: float, clustered: bool) -> Diagnostic | None:
    least, unit = (t.MIN_CLUSTERS, "clusters") if clustered else (MIN_EPISODES, "episodes")
    return doubt("episodes", least=least, unit=unit, count=units) if units < least else None


def of_evidence(found: PolicyValue) -> Diagnostic | None:
    if not all(np.isfinite(x.value) for x in found.estimates.values()):
        return doubt("evidence")
    if found.endless:
        return doubt("endless")
    if found.unsupported > t.MAX_UNSUPPORTED:
        return doubt("actions", share=found.unsupported)
    if found.far > t.MAX_FAR or found.borrowed > t.MAX_BORROWED:
        return doubt("support", share=max(found.far, found.borrowed))
    return None if np.round(found.effective_rows) >= found.needed_rows else doubt("evidence")


def of_model(found: PolicyValue, low: float, high: float) -> Diagnostic | None:
    """The logged returns can deny what the model says, whose interval is in costs."""
    value, unexplained = found.value._replace(draws=None), found.unexplained
    gap, slack = found.doubly_robust - value, t.ROUNDING * abs(value.value)
    outside = not low - slack <= found.doubly_robust.value <= high + slack
    if outside and abs(gap.value) > t.DISAGREE * gap.error:
        return doubt("history", gap=abs(gap.value))
    if abs(unexplained.value) > max(t.UNEXPLAINED * unexplained.error, (high - low) / 2, slack):
        return doubt("history")
    return None


def of_estimators(intervals: dict[str, tuple[float, float]], logged: float) -> Diagnostic | None:
    """Whether two have no value in common. The forest is expected to fall short of the others, on
    the side of the `logged` value."""
    trusted, *others = intervals
    for other in others:
        first, second = sorted((trusted, other), key="forest".__eq__)
        (low, high), (bottom, top) = intervals[first], intervals[second]
        if second == "forest":
            low, high = min(low, logged), max(high, logged)
        if max(bottom - high, low - top) > t.ROUNDING * max(abs(low), abs(high)):
            return doubt("estimators", first=first, second=second)
    return None


def of_width(low: float, high: float, bounds: tuple[float, float]) -> Diagnostic | None:
    if high - low > t.WHOLE_RANGE * (possible := bounds[1] - bounds[0]) > 0:
        return doubt("evidence", share=(high - low) / possible)
    return None
