"""When each decision was made, for a log that is an extract from something that still runs."""

import contextlib
from typing import NamedTuple

import numpy as np

from fqi_jax._checks import Checks
from fqi_jax.logs import SECONDS
from fqi_jax.logs.log import thresholds as t
from fqi_jax.logs.log.schema import Schema
from fqi_jax.logs.tables import Table, columns
from fqi_jax.logs.tables.spelling import LIKE_A_DATE, readings_as_times


class Calendar(NamedTuple):
    column: str
    of_dates: bool  # whose times count days; or else they are the column's own numbers

    def shown(self, time: float) -> str:
        if not self.of_dates:
            return f"{time:.12g}"
        return str(np.datetime64(int(time // 1), "D"))


def readings(
    table: Table, column: str, form: str | None, acted: np.ndarray
) -> tuple[list[np.ndarray], bool]:
    """Each way [N] to read a column of times, the likeliest first; and whether they are the seconds
    of dates. A final observation needs none."""
    found, of_dates = _readings(table, column, form, acted)
    known = f"the date format {form!r}" if form else "a known date format"
    rule = f"is neither a number nor in {known}: give `date_format`, such as %d/%m/%Y"
    table.require(column, acted & ~np.isfinite(found[0]), rule)
    return found, of_dates


def _readings(
    table: Table, column: str, form: str | None, acted: np.ndarray
) -> tuple[list[np.ndarray], bool]:
    given = table.exact(column)
    if given is not None and given.dtype.kind in "mM":
        seconds = (given - np.zeros((), given.dtype)) / np.timedelta64(1, "s")
        return [seconds], given.dtype.kind == "M"
    if given is not None and given.dtype.kind in "iu" and form is None:
        # As floats, counts of nanoseconds would be rounded.
        origin = given.min() if np.abs(given.astype(float)).max() > 2**53 else None
        return [
            (
                given if origin is None else given.astype(np.uint64) - origin.astype(np.uint64)
            ).astype(float)
        ], False
    if form is None:
        numbers = table.numbers(column) if given is None else given.astype(float)
        if np.isfinite(numbers)[acted].any():
            return [numbers], False
    cells = table.labels(column)
    return readings_as_times(cells, form), form is not None or bool(
        LIKE_A_DATE.match(max(cells.names, key=len))
    )


def calendar_of(
    table: Table, schema: Schema, ids: np.ndarray, acted: np.ndarray
) -> tuple[Calendar, np.ndarray] | None:
    """With each row's time [N]. Unless it is named, it is the step, if that is one for all
    episodes; or else the only column of dates."""
    roles, form = schema.roles, schema.conventions.date_format

    def read(column: str, form: str | None) -> tuple[Calendar, np.ndarray]:
        # A format that is given may be for another column than this one of numbers.
        with contextlib.suppress(ValueError):
            return _as_calendar(column, *readings(table, column, form, acted))
        return _as_calendar(column, *readings(table, column, None, acted))

    if roles.time is not None:
        return read(roles.time, form)
    found = []
    if roles.step is not None:
        calendar, time = read(roles.step, form)
        if calendar.of_dates or _staggered(time[acted], ids[acted]):
            found.append((calendar, time))
    part, row = table.part_of(int(acted.argmax()))
    for name in [] if found else table.names:
        with contextlib.suppress(ValueError):  # it was not kept, or is not filled with dates
            first = columns.labels(part.column(name)[row : row + 1])
            if all(map(LIKE_A_DATE.match, first.names)):
                found.append(read(name, form))
    return found[0] if len(found) == 1 and np.ptp(found[0][1][acted]) else None


def _as_calendar(
    column: str, ways: list[np.ndarray], of_dates: bool
) -> tuple[Calendar, np.ndarray]:
    """Day and month in the wrong order would scatter the dates over the year."""
    time = min(ways, key=lambda x: np.fmax.reduce(x) - np.fmin.reduce(x))
    return Calendar(column, of_dates), time / SECONDS["days"] if of_dates else time


def _staggered(step: np.ndarray, ids: np.ndarray) -> bool:
    first = np.full(ids.max() + 1, np.inf)
    np.minimum.at(first, ids, step)
    return bool((first[np.isfinite(first)] > step.min()).mean() >= t.STAGGERED)


def still_running(time: np.ndarray, start: np.ndarray, paid: np.ndarray) -> np.ndarray:
    """Of rows in time order, those of episodes whose next row would come after the log's end.

    Episodes that earn only in their last rows, or that have a fixed length, show their own ends.
    """
    last, episode = np.append(start[1:], True), np.cumsum(start) - 1
    gaps, lengths = np.diff(time)[~start[1:]], np.bincount(episode)
    gaps, small = gaps[gaps > 0], len(lengths) < t.CROWD and len(time) < t.PRIVATE_ROWS
    if small or not len(gaps) or not paid[~last].any():
        return np.zeros_like(start)
    running = np.fmax.reduce(time) - time[last] < np.quantile(gaps, t.LONGEST_GAP)
    if (~running).sum() >= t.CROWD and not np.ptp(finished := lengths[~running]):
        running &= lengths != finished[0]
    return running[episode]


def periods_of(time: np.ndarray, most: int, weight: np.ndarray | None = None) -> np.ndarray:
    """Numbers [N] from 0 for at most so many stretches of about as many rows. No time is split."""
    times, place = np.unique(time, return_inverse=True)
    if len(times) <= most and weight is None:
        return place
    mass = np.bincount(place, weight)
    period = ((np.cumsum(mass) - mass / 2) / mass.sum() * most).astype(int).clip(max=most - 1)
    return np.unique(period, return_inverse=True)[1][place]


def needs_calendar(name: str, span: float, calendar: Calendar | None) -> None:
    Checks().number(f"`{name}`", span, 0)
    if calendar is None:
        raise ValueError(f"`{name}` needs `time`, the column of when each decision was made")
