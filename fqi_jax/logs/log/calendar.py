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
from fqi_jax.logs.tables.spelling import LIKE_A_DATE, readings_as_times

_BIRTH = re.compile(r"(?i)birth|born|(?<![a-z])dob(?![a-z])")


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
        if np.isfinite(time[acted]).all()
        and not acted.sum()
        > subjects
        == row_numbers([ids[acted], levels_of(time[acted])]).max() + 1
    ]
    return found[0] if len(found) == 1 else None


def date_columns(
    table: Table, form: str | None, acted: np.ndarray
) -> Iterator[tuple[Calendar, np.ndarray]]:
    """Those that may tell when nearly every decision was made."""
    part, row = table.part_of(int(acted.argmax()))
    for name in (x for x in table.names if not _BIRTH.search(x)):
        with contextlib.suppress(ValueError):  # it was not kept
            if any(
                map(LIKE_A_DATE.match, columns.labels(part.column(name)[row : row + t.CROWD]).names)
            ):
                filled = acted & table.labels(name).mask(bool)
                calendar, time = _times(table, name, form, filled)
                if filled.sum() >= t.MOSTLY_DATED * acted.sum() and np.ptp(time[filled]):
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
    """The log's last time, which one or two mistyped dates do not move."""
    stray = t.STRAY_DATES if len(time) >= t.PRIVATE_ROWS else 0
    return float(np.partition(time, -1 - stray)[-1 - stray])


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
    if calendar.is_guess:
        cause = f"`{name}` counts days, but those in {calendar.column!r} could be read in two ways"
        raise ValueError(f"{cause}: give `date_format`, such as %d/%m/%Y or %m/%d/%Y")
