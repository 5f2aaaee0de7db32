"""Whether the logger's choice goes with the time, so that a period's luck passes for a gain."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc, fdtrc

from fqi_jax.logs.diagnostics import thresholds as t
from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.log import Log, sample_rows
from fqi_jax.logs.log.calendar import date_columns, periods_of
from fqi_jax.logs.log.schema import PERIOD
from fqi_jax.logs.nuisance.behaviour import BehaviourPolicy
from fqi_jax.logs.tables import Table


def allowing_for_time(log: Log) -> Log:
    """Shares that move over long stretches are adjusted for. Those that jump from one period to
    the next make clusters of the periods."""
    if log.time is None or log.calendar is None or len(log.action.names) < 2:
        return log
    column, period = log.calendar.column, periods_of(log.time, len(log.time) // t.PERIOD_ROWS + 1)
    if not period.any():
        return log
    rows = sample_rows(len(period), t.TIMED_ROWS)
    surprise = _surprise(log.subset(np.bincount(rows, minlength=len(period)) > 0))
    between, freedom = _between(surprise, period[rows])
    together = between > (total := float((surprise**2).sum())) / 2
    actions, count = max(int(surprise.any(0).sum()) - 1, 1), int(period.max()) + 1
    most = min(
        t.STRETCHES,
        count // t.STRETCH_PERIODS if together else len(period) // (t.STRETCH_ROWS * (actions + 1)),
    )
    stretch = periods_of(log.time, max(most, 2))
    slow, few = _between(surprise, stretch[rows])
    noise, fast, many = total / len(rows) / actions + 1e-300, max(between - slow, 0), freedom - few
    jumps = many > 0 and chdtrc(many * actions, fast / noise) < t.TIME_CHANCE
    chance = chdtrc(few * actions, slow / noise)
    if jumps:
        chance = fdtrc(few * actions, many * actions, slow / few / (fast / many))
    if jumps and log.period is None:
        single = log.episodes == len(period) and log.cluster is None
        found = doubt("periods", column=column)
        log = log.but(
            **{"cluster" if single else "period": period}, diagnostics=(*log.diagnostics, found)
        )
    known = log.propensity is not None or column in (*log.roles.state, *log.roles.adjust)
    if chance < t.TIME_CHANCE and not known:
        by_state = np.zeros(log.size)
        by_state[log.then], by_state[log.now] = stretch, stretch
        log = log.but(
            schema=log.schema.replace(adjust=(*log.roles.adjust, PERIOD)),
            adjust=[*log.adjust, by_state],
            diagnostics=(*log.diagnostics, doubt("shares", column=column, count=stretch.max() + 1)),
        )  # fmt: skip
    return log


def unnamed_calendar(log: Log, table: Table) -> Iterator[Diagnostic]:
    """With no one full column of dates, any that the action goes with may be the calendar."""
    acted = np.bincount(log.source_row, minlength=len(table)) > 0
    for calendar, time in (
        date_columns(table, log.schema.conventions.date_format, acted) if log.time is None else ()
    ):
        time = np.nan_to_num(time, nan=np.nanmedian(time))[log.source_row]
        if allowing_for_time(log.but(time=time, calendar=calendar, diagnostics=())).diagnostics:
            yield doubt("unnamed-time", column=calendar.column)


def _surprise(log: Log) -> np.ndarray:
    """Each row's action [N, A], less its chances in such a state. Amounts count as one number."""
    logger, amount = BehaviourPolicy.by_state(log.but(weight=None)), log.amount
    if amount is None or not log.schema.preparation.amounts:
        return np.eye(len(log.action.names))[log.action.codes] - logger(log.now)
    stratum = logger.stratum[log.now]
    return (amount - (np.bincount(stratum, amount) / np.bincount(stratum).clip(1))[stratum])[
        :, None
    ]


def _between(values: np.ndarray, group: np.ndarray) -> tuple[float, int]:
    """The sum of squares between the groups, and its degrees of freedom for each column."""
    sizes = np.bincount(group)
    squares = sum(np.bincount(group, x) ** 2 for x in values.T) / sizes.clip(1)
    return float(squares.sum()), int(np.count_nonzero(sizes)) - 1
