"""The rows at an extract's end, whose sequel or whose outcome may lie beyond it.

They are left out by their time alone. Keeping those that happen to have ended, or whose next row
came soon, would bias the rest.
"""

import numpy as np

from fqi_jax.logs.doubts import doubt
from fqi_jax.logs.log import cells, thresholds as t
from fqi_jax.logs.log.calendar import end_of, needs_calendar
from fqi_jax.logs.log.log import Log
from fqi_jax.logs.log.timeline import steps_taken
from fqi_jax.logs.tables import Labels


def settled(log: Log, horizon: int | None) -> Log:
    if (wait := log.schema.conventions.wait) is not None:
        needs_calendar("wait", wait, log.calendar)
    if log.time is None:
        return log
    age = end_of(log.time) - log.time
    young = age < (wait or -np.inf)
    if young.all():
        raise ValueError(f"`wait` is {wait:g}, but the log spans only {np.ptp(log.time):g}")
    late, found = _unfollowed(log, age, horizon) & ~young, log.diagnostics
    if log.calendar and log.calendar.is_guess and len(age) >= t.PRIVATE_ROWS:
        found += (
            doubt(
                "guessed-dates",
                column=log.calendar.column,
                last=log.calendar.shown(end_of(log.time)),
            ),
        )
    if late.any():
        found += (doubt("cut-off", count=len(np.unique(log.episode[late]))),)
    reasons = {"too young to have its outcome": young, "too late to have a next row": late}
    left_out = {why: int(rows.sum()) for why, rows in reasons.items() if rows.any()}
    if not left_out:
        return log.but(diagnostics=found)
    if (young | late).all():
        return log
    return log.take(~young & ~late).but(left_out=log.left_out | left_out, diagnostics=found)


def _unfollowed(log: Log, age: np.ndarray, horizon: int | None) -> np.ndarray:
    """The rows [N] within the longest usual gap of the end, if episodes are still running there."""
    roles, last, none = log.roles, np.append(log.opens[1:], True), np.zeros(len(age), bool)
    gaps = -np.diff(age)[~last[:-1]]
    small = log.episodes < t.CROWD and len(age) < t.PRIVATE_ROWS
    if small or roles.outcome or not (gaps > 0).any():
        return none
    shortest, longest = np.quantile(gaps[gaps > 0], [0, t.LONGEST_GAP])
    late = age < (shortest if longest < t.REGULAR * shortest else longest)
    guessed = log.terminal & (roles.ending is None and roles.truncated is None)
    running = late & last & (guessed | (~log.terminal & (log.now == log.then)))
    running &= steps_taken(log.opens) + 1 != horizon
    if not running.any() or not log.cost[~late].any():  # as in a trial that pays at its end
        return none
    is_last_stage = any(_shows_the_end(x.take(log.now), running, last) for x in log.states)
    return none if is_last_stage and guessed.any() else late


def _shows_the_end(column: cells.Column, running: np.ndarray, last: np.ndarray) -> bool:
    """Whether it has one value in the `running` rows and in no earlier one, as a stage has."""
    values = column.codes if isinstance(column, Labels) else column
    if np.ptp(values[running]) or (values[~last] == values[running][0]).any():
        return False
    changes = np.sign(np.diff(values)[~last[:-1]])
    return isinstance(column, Labels) or not np.ptp(changes)
