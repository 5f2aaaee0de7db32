"""Whether the logger's choice goes with the time, so that a period's luck passes for a gain."""

from collections.abc import Iterator

import numpy as np
from scipy.special import bdtr, betainc, chdtrc, fdtrc

from fqi_jax.logs.diagnostics import thresholds as t
from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.log import Log, sample_rows
from fqi_jax.logs.log.calendar import cycles_of, date_columns, periods_of
from fqi_jax.logs.log.cells import row_numbers
from fqi_jax.logs.log.extract import still_running
from fqi_jax.logs.log.schema import PERIOD
from fqi_jax.logs.nuisance.behaviour import BehaviourPolicy
from fqi_jax.logs.tables import Table


class _Shares:
    """How the actions of a sample of rows vary with time, beyond what their states explain."""

    def __init__(self, surprise: np.ndarray, rows: np.ndarray) -> None:
        self.surprise, self.rows = surprise, rows
        self.actions = max(int(surprise.any(0).sum()) - 1, 1)
        self.noise = float((surprise**2).sum()) / len(rows) / self.actions + 1e-300

    def means(self, group: np.ndarray) -> np.ndarray:
        """Those [G, A] of the groups [N]."""
        return _means(self.surprise, group[self.rows], group.max() + 1)

    def between(self, group: np.ndarray) -> tuple[float, int]:
        """The chi-square between the groups [N], and its degrees of freedom."""
        sizes = np.bincount(group[self.rows], minlength=group.max() + 1)
        squares = sizes @ (self.means(group) ** 2).sum(1)
        return squares / self.noise, int(np.count_nonzero(sizes) - 1) * self.actions

    def chance_within(self, group: np.ndarray, part: np.ndarray) -> float:
        """That the parts of the groups would differ as much by luck."""
        fast, many = np.subtract(self.between(part), self.between(group))
        return chdtrc(many, max(fast, 0)) if many > 0 else 1.0

    def differ(self, group: np.ndarray, period: np.ndarray) -> bool:
        """Whether the groups do, by more than their rows or their periods explain."""
        slow, few = self.between(group)
        if self.chance_within(group, period) >= t.TIME_CHANCE:
            return few > 0 and chdtrc(few, slow) < t.TIME_CHANCE
        fast, many = np.subtract(self.between(period), (slow, few))
        return few > 0 and fdtrc(few, many, slow / few / (fast / many)) < t.TIME_CHANCE

    def burst(self, stretch: np.ndarray, short: np.ndarray) -> bool:
        """Whether some run of short times [N] stands out from its stretch, as a brief campaign
        does. A chi-square over all of them would drown it."""
        left = self.surprise - self.means(stretch)[stretch[self.rows]]
        left = np.hstack([left, -left])[:, np.tile(left.var(0) > 0, 2)]
        sizes = np.bincount(short[self.rows], minlength=short.max() + 1)
        sums = sizes[:, None] * _means(left, short[self.rows], len(sizes))
        totals = np.pad(np.column_stack([sizes, sums]), ((1, 0), (0, 0))).cumsum(0)
        widths = 2 ** np.arange(len(sizes).bit_length())
        runs = np.concatenate([totals[x:] - totals[:-x] for x in widths])
        # Each is judged as tosses of a coin with the same variance and the same largest surprise,
        # since the normal tail is too thin for a rare action.
        tosses, variance, top = runs[:, :1], left.var(0), left.max(0)
        heads = ((tosses * variance + runs[:, 1:] * top) / (variance + top**2)).clip(0, tosses)
        chance = betainc(heads + 1e-9, tosses - heads + 1, variance / (variance + top**2))
        return chance.min(initial=1) * len(runs) * self.actions < t.TIME_CHANCE

    def spells(self, period: np.ndarray) -> np.ndarray | None:
        """The periods [N], if those mostly fix some action. Where it lasts longer than chance
        explains they are joined, so that a day counts once though it is timed to the second."""
        means, totals = self.means(period), (self.surprise**2).sum(0)
        fixed = (means[period[self.rows]] ** 2).sum(0) / totals.clip(t.NOTABLE * totals.max())
        if not fixed.max() > 1 / 2:
            return None
        taken = means[:, fixed.argmax()] > 0
        switches, chance = np.diff(taken, prepend=taken[0]), 2 * taken.var()
        lasts = bdtr(switches.sum(), len(taken) - 1, chance) < t.TIME_CHANCE
        return np.cumsum(switches)[period] if lasts else period


def allowing_for_time(log: Log) -> Log:
    """Shares that move with time are adjusted for, as far as like times hold a comparison. Those
    that jump from one period to the next make clusters of the periods."""
    if log.time is None or log.calendar is None or len(log.action.names) < 2:
        return log
    column, period = log.calendar.column, periods_of(log.time, len(log.time) // t.PERIOD_ROWS + 1)
    if not period.any():
        return log
    rows = sample_rows(len(period), t.TIMED_ROWS)
    sample = log.subset(np.bincount(rows, minlength=len(period)) > 0)
    if not (shares := _Shares(_surprise(sample), rows)).surprise.any():
        return log
    most = len(period) // (t.STRETCH_ROWS * (shares.actions + 1))
    if together := (spells := shares.spells(period)) is not None:
        period, most = spells, (spells.max() + 1) // t.STRETCH_PERIODS
    most = int(np.clip(most, 2, t.STRETCHES))
    jumps = shares.chance_within(periods_of(log.time, most), period) < t.TIME_CHANCE
    if jumps and log.period is None:
        single = log.episodes == len(period) and log.cluster is None
        found = doubt("periods", column=column)
        log = log.but(
            **{"cluster" if single else "period": period}, diagnostics=(*log.diagnostics, found)
        )
    known = log.propensity is not None or column in (*log.roles.state, *log.roles.adjust)
    if known or not (like := _like_times(log, shares, period, most, together)).any():
        return log
    by_state = np.zeros(log.size)
    by_state[log.then], by_state[log.now] = like, like
    return log.but(
        schema=log.schema.replace(adjust=(*log.roles.adjust, PERIOD)),
        adjust=[*log.adjust, by_state],
        diagnostics=(*log.diagnostics, doubt("shares", column=column, count=like.max() + 1)),
    )


def _like_times(
    log: Log, shares: _Shares, period: np.ndarray, most: int, together: bool
) -> np.ndarray:
    """Groups [N] within which the shares stand still: days of the week or hours, in at `most` so
    many stretches. If the periods' rows do not act `together`, shorter times may take their place.
    """
    assert log.time is not None and log.calendar is not None
    cycle, rest = np.zeros(len(period), int), shares
    if cycles := [x for x in cycles_of(log.time, log.calendar) if shares.differ(x, period)]:
        cycle = _joined(log, shares, row_numbers(cycles))
        rest = _Shares(shares.surprise - shares.means(cycle)[cycle[shares.rows]], shares.rows)
    moves = rest.differ(stretch := periods_of(log.time, most), period)
    room = int(np.clip(len(period) * shares.noise / t.SHORT_ROWS, 2, t.SHORT_TIMES))
    short = periods_of(log.time, room)
    if not together and (
        rest.chance_within(stretch, short) < (t.SHORT_CHANCE if moves else t.TIME_CHANCE)
        or (not moves and rest.differ(short, short))
        or rest.burst(stretch * moves, short)
    ):
        if row_numbers([short, cycle]).max() >= room:
            short = periods_of(log.time, max(room // (cycle.max() + 1), 2))
        return _joined(log, shares, row_numbers([short, cycle]))
    if not (moves and cycles):
        return stretch if moves else cycle
    stretch = periods_of(log.time, max(min(most, room // (cycle.max() + 1)), 2))
    return _joined(log, shares, row_numbers([stretch, cycle]))


def _joined(log: Log, shares: _Shares, group: np.ndarray) -> np.ndarray:
    """The groups [N], as few as leave them alike in their shares. Each action then has the same mix
    of those that are joined, whatever their luck."""
    from scipy.cluster.hierarchy import fcluster, ward

    surprise = shares.surprise if len(shares.rows) == len(group) else _surprise(log)
    sizes, means = np.bincount(group), _means(surprise, group, group.max() + 1)
    tree, allowed = ward(means), t.UNLIKE * shares.noise * shares.actions * len(sizes)
    for count in range(2, t.STRETCHES + 1):
        joined = fcluster(tree, count, "maxclust") - 1
        if sizes @ ((means - _means(means, joined, count, sizes)[joined]) ** 2).sum(1) < allowed:
            break
    return joined[group]


def unnamed_calendar(log: Log, table: Table) -> Iterator[Diagnostic]:
    """With no one full column of dates, any may be the calendar that would change the answer."""
    acted = np.bincount(log.source_row, minlength=len(table)) > 0
    for calendar, time in (
        date_columns(table, log.schema.conventions.date_format, acted) if log.time is None else ()
    ):
        time = time[log.source_row]
        dated = log.but(time=time, calendar=calendar, diagnostics=()).take(np.isfinite(time))
        if allowing_for_time(dated).diagnostics:
            yield doubt("unnamed-time", column=calendar.column)
        elif count := still_running(dated, log.schema.preparation.horizon).sum():
            yield doubt("unnamed-time", column=calendar.column, running=count)
        elif _effects_move(dated):
            yield doubt("unnamed-time", column=calendar.column)


def _effects_move(log: Log) -> bool:
    """Whether what the actions do to the cost differs between stretches of time."""
    assert log.time is not None
    rows = sample_rows(len(log.time), t.TIMED_ROWS)
    most = np.clip(len(rows) // (t.STRETCH_ROWS * len(log.action.names)), 1, t.EFFECT_STRETCHES)
    stretch = periods_of(log.time, most)
    sample = log.subset(np.bincount(rows, minlength=len(stretch)) > 0)
    cost, own = sample.cost[:, None], stretch[rows]
    effect = _surprise(sample) * (cost - _means(cost, own, stretch.max() + 1)[own])
    return _Shares(effect - effect.mean(0), rows).differ(stretch, stretch)


def _surprise(log: Log) -> np.ndarray:
    """Each row's action [N, A], less its chances in such a state. Amounts count as one number."""
    logger, amount = BehaviourPolicy.by_state(log.but(weight=None)), log.amount
    if amount is None or not log.schema.preparation.amounts:
        return np.eye(len(log.action.names))[log.action.codes] - logger(log.now)
    stratum = logger.stratum[log.now]
    surprise = amount[:, None] - _means(amount[:, None], stratum, stratum.max() + 1)[stratum]
    return surprise / (2**0.5 * surprise.std() or 1)  # as noisy as the toss of a coin


def _means(
    values: np.ndarray, group: np.ndarray, count: int, weight: np.ndarray | None = None
) -> np.ndarray:
    weighted = values if weight is None else values * weight[:, None]
    sums = np.stack([np.bincount(group, x, count) for x in weighted.T], 1)
    return sums / np.bincount(group, weight, count).clip(1)[:, None]
