"""From statistics to intervals in the log's own units, and to what can be said of them."""

import dataclasses
import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fqi_jax.logs.doubts import Diagnostic
from fqi_jax.logs.estimate import obstacles
from fqi_jax.logs.estimate.comparison import Comparison
from fqi_jax.logs.estimate.statistic import Statistic
from fqi_jax.logs.estimate.thresholds import (
    BUDGET_ROUNDING,
    DISAGREE,
    EXPLORE,
    POWERFUL,
    ROUNDING,
    SMALL_GAIN,
)
from fqi_jax.logs.estimate.value import PolicyValue
from fqi_jax.logs.log.calendar import Calendar
from fqi_jax.logs.log.thresholds import MIN_EPISODES
from fqi_jax.logs.messages import OF_THE_POLICY, THIN


class Verdict(enum.StrEnum):
    """Of one policy beside another."""

    BETTER = "better"
    UNCLEAR = "unclear"
    WORSE = "worse"
    CANNOT_TELL = "cannot_tell"


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Gain(NamedTuple):
    interval: Interval  # positive is better
    verdict: Verdict
    obstacle: Diagnostic | None = None  # why the log cannot tell

    def unless(self, obstacle: Diagnostic | None) -> "Gain":
        return Gain(self.interval, Verdict.CANNOT_TELL, obstacle) if obstacle else self


class Spending(NamedTuple):
    interval: Interval
    logged: float
    budget: float | None
    limit: float  # the budget, with room for rounding; infinite if there is none


class Judgement(NamedTuple):
    """All that is said of a policy, as data."""

    found: PolicyValue
    value: Interval
    by_method: dict[str, Interval]
    doubly_robust: Interval
    logged: Interval
    improvement: Gain
    baselines: dict[Any, tuple[Interval, Gain]]  # with the gain over the logger; the best first
    over_baseline: Gain | None
    other: tuple[Interval, Gain] | None
    groups: dict[Any, tuple[int, Gain]]  # with their episodes
    spending: Spending | None
    training_log: bool
    periods: list[tuple[str, str, Interval]]  # the first and last time of each, and its gain
    wanted: tuple[int, float] | None  # more episodes that would show a gain, and of what size


@dataclasses.dataclass(frozen=True)
class Intervals:
    """Statistics in the log's own sign, within the possible returns.

    Of several estimates of one value, the first is given, and the interval spans them all.
    """

    sign: int
    units: float
    clustered: bool
    bounds: tuple[float, float]
    inflation: float = 1  # of every variance
    offset: float = 0  # that the statistics lack, in costs
    calendar: Calendar | None = None
    among: int = 1  # how many intervals must hold together

    def value(self, *estimates: Statistic) -> Interval:
        estimates = tuple(map(self._inside, estimates))
        costs = np.clip([estimates[0].value, *self._span(estimates)], *self.bounds)
        value, *ends = (self.sign * (costs + self.offset) + 0.0).tolist()
        return Interval(value, min(ends), max(ends))

    def of(self, found: PolicyValue) -> Interval:
        return self.value(*found.estimates.values())

    def of_spend(self, spent: Comparison) -> "Intervals":
        return dataclasses.replace(self, sign=1, bounds=spent.bounds, offset=0)

    def gain(self, of: PolicyValue, over: PolicyValue | Statistic, stretch: float = 0) -> Gain:
        pairs = [(self._inside(x), self._inside(y)) for x, y in _paired(of, over)]
        new, old = zip(*pairs, strict=True)
        low, high = self._span([y - x for x, y in pairs])
        # No value lies beyond the bounds, whatever the other is worth.
        least, most = np.clip(self._span(old), *self.bounds) - self.bounds[::-1]
        low, high = max(low + min(stretch, 0), least), min(high + max(stretch, 0), most)
        noise = ROUNDING * max(abs(new[0].value), abs(old[0].value))
        verdict = (
            Verdict.BETTER if low > noise else Verdict.WORSE if high < -noise else Verdict.UNCLEAR
        )
        return Gain(Interval(old[0].value - new[0].value + 0.0, float(low), float(high)), verdict)

    def improvement(self, found: Comparison) -> Gain:
        """A model that clearly misjudges the logger may misjudge the policy by as much."""
        misfit = found.modelled - found.logged._replace(draws=None)
        clear = abs(misfit.value) > DISAGREE * misfit.error
        return self.gain(found.policy, found.logged, misfit.value if clear else 0)

    def obstacle(self, found: PolicyValue, logged: Statistic) -> Diagnostic | None:
        """Why this log cannot judge a policy, if it cannot."""
        low, high = self._span(list(found.estimates.values()))
        return (
            obstacles.of_size(self.units, self.clustered)
            or obstacles.of_evidence(found)
            or obstacles.of_model(found, low, high)
            or obstacles.of_estimators(
                {x: self._span([y]) for x, y in found.estimates.items()}, logged.value
            )
            or obstacles.of_width(max(low, self.bounds[0]), min(high, self.bounds[1]), self.bounds)
        )

    def _inside(self, estimate: Statistic) -> Statistic:
        """One past a bound moves to it with its whole width, or it would look certain."""
        return estimate._replace(value=float(np.clip(estimate.value, *self.bounds)))

    def _span(self, estimates: Sequence[Statistic]) -> tuple[float, float]:
        ends = np.array([x.interval(self.units, self.inflation, self.among) for x in estimates])
        return ends[:, 0].min(), ends[:, 1].max()


def judge(
    read: Intervals, found: Comparison, given: Diagnostic | None, spent: Comparison | None,
    budget: float | None, training: Diagnostic | None = None,
) -> Judgement:  # fmt: skip
    """`given` is an obstacle that the log or the policy shows by itself. On its `training` log, a
    policy may be shown worse, but never better."""
    policy, spending, always = found.policy, None, found.always
    why = given or read.obstacle(policy, found.logged)
    if spent is not None:
        room = BUDGET_ROUNDING * max(abs(budget or 0), abs(spent.logged.value))
        limit, spend = np.inf if budget is None else budget + room, read.of_spend(spent)
        spending = Spending(spend.of(spent.policy), spend.value(spent.logged).value, budget, limit)
        if budget is not None:
            affordable = {x for x, y in spent.always.items() if y.value.value <= limit}
            always = {x: y for x, y in always.items() if x in affordable}

    def tempered(gain: Gain) -> Gain:
        flattered = training is not None and gain.verdict is Verdict.BETTER
        return gain._replace(verdict=Verdict.UNCLEAR) if flattered else gain

    # The best of many fixed actions is partly lucky, so their intervals hold together.
    spoilt = why is not None and why.code not in OF_THE_POLICY
    usable = [x for x, y in always.items() if not (spoilt or read.obstacle(y, found.logged))]
    ranked = sorted(usable, key=lambda action: always[action].value.value)
    jointly, lead = dataclasses.replace(read, among=len(ranked)), None
    if ranked and not why:  # to beat the luckiest needs no correction, but to lose to it does
        lead = read.gain(policy, always[ranked[0]])
        lead = (
            tempered(lead)
            if lead.verdict is Verdict.BETTER
            else jointly.gain(policy, always[ranked[0]])
        )

    gains = (jointly.improvement(found._replace(policy=always[x])) for x in ranked)
    baselines = {x: (jointly.of(always[x]), y) for x, y in zip(ranked, gains, strict=True)}
    other, groups = None, {}
    if found.other is not None:
        hindered = training or why or read.obstacle(found.other, found.logged)
        gap = read.gain(policy, found.other).unless(hindered)
        other = read.of(found.other), gap
    for label, (episodes, own) in found.groups.items():  # what spoils the whole spoils its parts
        if isinstance(own, Diagnostic):
            gain = Gain(Interval(np.nan, np.nan, np.nan), Verdict.CANNOT_TELL, why or own)
        else:
            within = dataclasses.replace(read, units=own.units, among=len(found.groups))
            hindered = why or within.obstacle(own.policy, own.logged)
            gain = tempered(within.improvement(own)).unless(hindered)
        groups[label] = episodes, gain
    return Judgement(
        policy, read.of(policy), {x: read.value(y) for x, y in policy.estimates.items()},
        read.value(*_second_opinion(policy)), read.value(found.logged),
        tempered(read.improvement(found)).unless(None if training else why),
        baselines, lead, other, groups, spending, bool(training), _by_period(read, policy),
        _wanted(read, found) if why and why.code in THIN else None,
    )  # fmt: skip


def _paired(of: PolicyValue, over: PolicyValue | Statistic) -> list[tuple[Statistic, Statistic]]:
    """The two values, and then any two by one method, whose errors largely cancel."""
    if isinstance(over, Statistic):
        return [(x, over) for x in of.estimates.values()]
    alike = [
        (x, over.estimates[name]) for name, x in of.estimates.items() if name in over.estimates
    ]
    return [(of.value, over.value), *alike]


def _by_period(read: Intervals, found: PolicyValue) -> list[tuple[str, str, Interval]]:
    if (calendar := read.calendar) is None:
        return []
    return [
        (
            calendar.shown(x.first),
            calendar.shown(x.last),
            Interval(float(x.gain.value), *x.gain.interval(x.units, read.inflation)),
        )
        for x in found.by_period
    ]


def _wanted(read: Intervals, found: Comparison) -> tuple[int, float] | None:
    """For two samples of returns that vary as the logged ones do."""
    spread = found.logged.error * read.units**0.5
    if not 0 < spread < np.inf:
        return None
    gain = float(
        np.clip(found.logged.value - found.policy.value.value, SMALL_GAIN * spread, spread)
    )
    count = max(2 * (POWERFUL * spread / gain / (1 - EXPLORE)) ** 2, MIN_EPISODES)
    step = 10 ** (len(str(int(count))) - 2)
    return math.ceil(count / step) * step, gain


def _second_opinion(found: PolicyValue) -> list[Statistic]:
    """The doubly robust estimate. Where a model finishes its paths, any estimator may be right."""
    own, first = found.doubly_robust._replace(skew=found.value.skew), found.value.value
    others = (
        x._replace(value=own.value + found.modelled * (x.value - first))
        for x in found.estimates.values()
    )
    return [own, *others] if found.modelled else [own]
