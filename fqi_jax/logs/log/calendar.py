"""When each decision was made, for a log that is an extract from something that still runs."""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fqi_jax._checks import Checks
from fqi_jax.logs import SECONDS
from fqi_jax.logs.log import thresholds as t
from fqi_jax.logs.log.cells import levels_of, row_numbers
from fqi_jax.logs.log.schema import Schema
from fqi_jax.logs.tables import Table, columns
from fqi_jax.logs.tables.spelling import COMPACT_DATE, LIKE_A_DATE, readings_as_times

_BIRTH = re.compile(r"(?i)birth|born|(?<![a-z])dob(?![a-z])")
_TIME = re.compile(r"(?<!to_)(?<![a-zA-Z])(?i:date|time|ts$)|[a-z](Date|Time|At$)|(?i:_at$)")
_COUNT = re.compile(r"([34]\d{4}|5[0-4]\d{3}|1\d{9}(\d{3})*)(\.\d*)?$")  # a serial, or Unix time


class Calendar(NamedTuple):
    column: str
    of_dates: bool  # whose times count days; or else they are the column's own numbers
    is_guess: bool = False  # whether day and month could be the other way round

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
    if form is None and _are_compact_dates(table, column, acted):
        return readings_as_times(table.labels(column), None), True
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
    of_dates = form is not None or any(map(LIKE_A_DATE.match, cells.names))
    return readings_as_times(cells, form), of_dates


def _are_compact_dates(table: Table, column: str, acted: np.ndarray) -> bool:
    """As 20261231. They are numbers too, but a month's end would be a jump of 70."""
    if not any(map(COMPACT_DATE.match, _first_cells(table, column, acted))):
        return False
    return table.labels(column).mask(COMPACT_DATE.match)[acted].mean() >= t.MOSTLY_DATED


def _first_cells(table: Table, column: str, acted: np.ndarray) -> list[str]:
    part, row = table.part_of(int(acted.argmax()))
    return columns.labels(part.column(column)[row : row + t.CROWD]).names


def calendar_of(
    table: Table, schema: Schema, ids: np.ndarray, acted: np.ndarray
) -> tuple[Calendar, np.ndarray] | None:
    """With each row's time [N]. Unless it is named, it is the step, if that is one for all
    episodes; or else the only column of dates, or the finest of several that agree."""
    if not acted.any():
        return None
    roles, form = schema.roles, schema.conventions.date_format
    if roles.time is not None:
        return _times(table, roles.time, form, acted)
    if roles.step is not None:
        calendar, time = _times(table, roles.step, form, acted)
        if calendar.of_dates or _staggered(time[acted], ids[acted]):
            return (calendar, time) if np.ptp(time[acted]) else None
    # A date that never moves within an episode is its subject's, such as that of joining.
    subjects = len(np.unique(ids[acted])) if roles.episode else 0
    found = [
        (calendar, time)
        for calendar, time in date_columns(table, form, acted)
        if calendar.of_dates
        and np.isfinite(time[acted]).all()
        and not acted.sum()
        > subjects
        == row_numbers([ids[acted], levels_of(time[acted])]).max() + 1
    ]
    if len(found) > 1:  # a day's week or key is the same calendar again
        found.sort(key=lambda x: -len(np.unique(x[1][acted])))
        order = np.flatnonzero(acted)[np.lexsort([time[acted] for _, time in reversed(found)])]
        if any((np.diff(time[order]) < 0).any() for _, time in found):
            return None
    return found[0] if found else None


def date_columns(
    table: Table, form: str | None, acted: np.ndarray
) -> Iterator[tuple[Calendar, np.ndarray]]:
    """Those that may tell when nearly every decision was made. A cell that is no date is NaN.
    Numbers count only if their size, their span and the column's name suggest dates."""
    for name in (x for x in table.names if not _BIRTH.search(x)):
        with contextlib.suppress(ValueError):  # it was not kept
            first = _first_cells(table, name, acted)
            counts = _TIME.search(name) and any(map(_COUNT.match, first))
            if counts or any(map(LIKE_A_DATE.match, first)):
                tries = (_readings(table, name, x, acted)[0][0] for x in {form, None})
                dated = max((acted & np.isfinite(x) for x in tries), key=np.sum)
                calendar, time = _times(table, name, form, dated)
                mostly, span = dated.sum() >= t.MOSTLY_DATED * acted.sum(), np.ptp(time[dated])
                counts = counts and span < t.COUNTED_SPAN * time[dated].min()
                if (calendar.of_dates or counts) and mostly and span:
                    yield calendar, time


def _times(
    table: Table, column: str, form: str | None, acted: np.ndarray
) -> tuple[Calendar, np.ndarray]:
    with contextlib.suppress(ValueError):  # a format that is given may be for another column
        return _as_calendar(column, *readings(table, column, form, acted))
    return _as_calendar(column, *readings(table, column, None, acted))


def _as_calendar(
    column: str, ways: list[np.ndarray], of_dates: bool
) -> tuple[Calendar, np.ndarray]:
    """Day and month in the wrong order would scatter the dates over the year."""
    is_guess = not all(np.array_equal(x, ways[0], equal_nan=True) for x in ways)
    time = min(ways, key=lambda x: np.fmax.reduce(x) - np.fmin.reduce(x))
    return Calendar(column, of_dates, is_guess), time / SECONDS["days"] if of_dates else time


def _staggered(step: np.ndarray, ids: np.ndarray) -> bool:
    first = np.full(ids.max() + 1, np.inf)
    np.minimum.at(first, ids, step)
    return bool((first[np.isfinite(first)] > step.min()).mean() >= t.STAGGERED)


def end_of(time: np.ndarray) -> float:
    """The log's last time. One or two mistyped dates do not move it, nor more after a long gap."""
    if len(time) < t.PRIVATE_ROWS:
        return float(time.max())
    time, few = np.sort(time)[: -t.STRAY_DATES], int(t.STRAY_SHARE * len(time)) + 1
    gaps = np.diff(time)
    apart = np.flatnonzero(gaps[-few:] > t.STRAY_GAP * gaps[few:-few].max())
    return float(time[apart[0] - few - 1] if len(apart) else time[-1])


def cycles_of(time: np.ndarray, calendar: Calendar) -> list[np.ndarray]:
    """Each row's [N] day of the week, and its hour of the day."""
    cycles = (time // 1 % 7, time * 24 // 1 % 24) if calendar.of_dates else ()
    return [levels_of(x) for x in cycles if np.ptp(x)]


def periods_of(time: np.ndarray, most: int, weight: np.ndarray | None = None) -> np.ndarray:
    """Numbers [N] from 0 for at most so many stretches of about as many rows. No time is split."""
    times, place = np.unique(time, return_inverse=True)
    if len(times) <= most and weight is None:
        return place
    mass = np.bincount(place, weight)
    period = ((np.cumsum(mass) - mass / 2) / mass.sum() * most).astype(int).clip(max=most - 1)
    return np.unique(period, return_inverse=True)[1][place]


def checked_span(name: str, span: float, calendar: Calendar | None) -> float:
    Checks().number(f"`{name}`", span, 0)
    if calendar is None:
        raise ValueError(f"`{name}` needs `time`, the column of when each decision was made")
    if calendar.is_guess:
        cause = f"`{name}` counts days, but those in {calendar.column!r} could be read in two ways"
        raise ValueError(f"{cause}: give `date_format`, such as %d/%m/%Y or %m/%d/%Y")
    return float(span)
