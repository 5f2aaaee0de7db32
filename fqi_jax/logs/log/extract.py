"""The rows at an extract's end, whose sequel or whose outcome may lie beyond it.

They are left out by their time alone. Keeping those that happen to have ended, or whose next row
came soon, would bias the rest.
"""

import numpy as np

from fqi_jax.logs.doubts import doubt
from fqi_jax.logs.log import thresholds as t
from fqi_jax.logs.log.calendar import checked_span, end_of
from fqi_jax.logs.log.log import Log
from fqi_jax.logs.log.timeline import steps_taken
from fqi_jax.logs.tables import Labels


def settled(log: Log, horizon: int | None) -> Log:
    if (wait := log.schema.conventions.wait) is not None:
        wait = checked_span("wait", wait, log.calendar)
    if log.time is None:
        return log
    age = end_of(log.time) - log.time
    young = age < (wait or -np.inf)
    if young.all():
        raise ValueError(f"`wait` is {wait:g}, but the log spans only {np.ptp(log.time):g}")
    (late, running), found = _unfollowed(log, horizon), log.diagnostics
    if stage := _last_stage(log, running):
        name, is_sure = stage
        late[:] = False
        found += () if is_sure else (doubt("last-stage", count=running.sum(), column=name),)
    late &= ~young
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


def still_running(log: Log, horizon: int | None) -> np.ndarray:
    """The last rows [N] of the episodes that the log's end cuts off."""
    running = _unfollowed(log, horizon)[1]
    return running & (_last_stage(log, running) is None)


def _unfollowed(log: Log, horizon: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows [N] within the longest usual gap of the end, if episodes are still running there;
    and the last rows of those that surely are."""
    assert log.time is not None
    age, last = end_of(log.time) - log.time, np.append(log.opens[1:], True)
    roles, none = log.roles, np.zeros(len(age), bool)
    gaps = -np.diff(age)[~last[:-1] & (age[1:] >= 0)]
    small = log.episodes < t.CROWD and len(age) < t.PRIVATE_ROWS
    if small or roles.outcome or not (gaps > 0).any():
        return none, none
    shortest, longest = np.quantile(gaps[gaps > 0], [0, t.LONGEST_GAP])
    gap = shortest if longest < t.REGULAR * shortest else longest
    guessed = log.terminal & (roles.ending is None and roles.truncated is None)
    late, edge = age < gap, (gap <= age) & (age < 2 * gap)
    running = late & last & (guessed | (~log.terminal & (log.now == log.then)))
    running &= steps_taken(log.opens) + 1 != horizon
    if (before := ~late & ~edge).any():
        # If the last period is only partly in, the others seem to end just before it. They do not
        # count as running: they may be drop-outs, which would hide a last stage.
        usual = edge.sum() * (guessed[before].sum() + 1) / (before.sum() + 1)
        late |= edge & (guessed[edge].sum() > usual + t.SURGE * usual**0.5)
    if not running.any() or not log.cost[~late].any():  # as in a trial that pays at its end
        return none, none
    return late, running


def _last_stage(log: Log, running: np.ndarray) -> tuple[str, bool] | None:
    """A state column that has one value in the `running` rows and in no earlier row of an episode.
    A month does that too, so it is surely a stage only if it came to some while others lacked it.
    """
    assert log.time is not None
    if not log.terminal[running].any():
        return None
    last = np.append(log.opens[1:], True)
    for name, column in zip(log.names, log.states, strict=True):
        values = (column.codes if isinstance(column, Labels) else column)[log.now]
        final = values == values[running][0]
        steady = isinstance(column, Labels) or not np.ptp(np.sign(np.diff(values)[~last[:-1]]))
        if steady and final[running].all() and not final[~last].any():
            return name, bool(log.time[final].min() <= log.time[~final].max())
    return None
