"""The gain in each period of a log, and whether its ends deny the whole."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.estimate.solution import Solution
from fqi_jax.logs.estimate.statistic import Statistic, pooled
from fqi_jax.logs.estimate.thresholds import DENIED, PERIOD_ROWS, PERIODS
from fqi_jax.logs.log.calendar import Calendar, periods_of


class Period(NamedTuple):
    first: float  # on the calendar
    last: float
    weight: float  # of its rows
    units: float  # that are independent
    gain: Statistic  # if every period were like this one; positive is better


def gain_by_period(policy: Solution, logger: Solution) -> list[Period]:
    """To first order, from the rows' shares in the two values. It needs no further fit."""
    episodes, log = policy.episodes, policy.episodes.log
    if log.time is None or len(log.time) < 2 * PERIOD_ROWS:
        return []
    (value, own), (logged, usual) = policy.at_starts, logger.at_starts
    terms = usual.rows * logger.residual - own.rows * policy.residual
    period = periods_of(log.time, min(PERIODS, len(log.time) // PERIOD_ROWS), log.row_weight)
    found = []
    for rows in (period == at for at in range(period.max() + 1)):
        mass = np.abs(usual.rows) * rows
        share = mass.sum() / np.abs(usual.rows).sum() + 1e-300
        lead = terms[rows].sum() / share
        influence = episodes.by_unit(0, terms * rows / share - lead * mass / (mass.sum() + 1e-300))
        groups = [log.units] if log.period is None else [log.units, log.period]
        units = min(len(np.unique(x[rows])) for x in groups)
        gain = Statistic(
            logged.value - value.value + lead, influence * (units / max(units - 1, 0.5)) ** 0.5
        )
        gain = gain._replace(hidden=max(0, (logged - value).variance - gain.variance))  # no surer
        time = log.time[rows]
        found.append(Period(time.min(), time.max(), log.row_weight[rows].sum(), units, gain))
    return found


def contradiction(periods: Sequence[Period], calendar: Calendar | None) -> Diagnostic | None:
    """The latest periods lose, and clearly trail the others. Or the earliest clearly lose, as when
    the policy's outcomes come sooner than the logger's."""
    for count in range(1, len(periods) // 2 + 1) if calendar else ():
        assert calendar is not None
        latest, before, earliest = map(
            _joined, (periods[-count:], periods[:-count], periods[:count])
        )
        gap = before.value - latest.value
        if latest.value < 0 and gap > DENIED * (latest.variance + before.variance) ** 0.5:
            return doubt("drift", time=calendar.shown(periods[-count].first), gain=latest.value)
        if -earliest.value > DENIED * earliest.error:
            return doubt(
                "late-outcomes", time=calendar.shown(periods[count - 1].last), gain=-earliest.value
            )
    return None


def _joined(periods: Sequence[Period]) -> Statistic:
    weights = np.array([x.weight for x in periods])
    return pooled([x.gain for x in periods], weights / weights.sum())
