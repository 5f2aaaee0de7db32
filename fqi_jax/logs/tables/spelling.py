"""Numbers and dates as people write them. What could be read in two ways is never guessed."""

import contextlib
import datetime
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fqi_jax.logs.tables.columns import Column, mask_of
from fqi_jax.logs.tables.labels import Labels
from fqi_jax.logs.tables.thresholds import SCREENED

_THOUSANDS = {mark: f"[{other} '\u2019\xa0\u202f]" for mark, other in (".,", ",.")}
_NUMBER = {
    mark: rf"^[-+\x{{2212}}]?((\d+|[1-9]\d{{0,2}}({gap}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][-+]?\d+)?$"
    for mark, gap in _THOUSANDS.items()
}

_THREE_NUMBERS = re.compile(r"(\d{1,2})([-/.])(\d{1,2})\2(\d{4}|\d\d)(?:[ T,]+(.*))?")
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_WEEK_OR_QUARTER = re.compile(r"^(\d{4})-?(?:W(\d\d)|Q([1-4]))$")

COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$")

_IN_WORDS = rf"(?=.*{_MONTH})(.*\d{{4}}|\D*\d+[^\d:]+\d\d(?!:))"
_ONE_READING = re.compile(rf"\d{{4}}[-/.]\d|\d\d?:\d\d|{COMPACT_DATE.pattern}|{_IN_WORDS}")

LIKE_A_DATE = re.compile(
    r"\d{4}-\d\d(?!\d)|\d{4}([/.])\d\d?\1\d|\d\d?([-/.])\d\d?\2\d\d|"
    + "|".join((COMPACT_DATE.pattern, _WEEK_OR_QUARTER.pattern, _IN_WORDS))
)
"""But not like a time of day."""

# As JavaScript and databases print a zone. The parser would give GMT+2 the sign that POSIX does.
_NAMED_OFFSET = re.compile(
    r"(?i)\s*\(?(?:GMT|UTC?)\s*([-+])(\d\d??):?(\d\d)?(?!\d)\)?(?:\s*\(.*\))?"
)

# CST is several zones, and the parser would drop it, or turn the sign of CET+1.
_OTHER_ZONE = re.compile(rf"\d:\d\d.*(?<![A-Z])(?!UTC|GMT|{_MONTH})[A-Z]{{3,5}}(?![A-Za-z])")


def decimal_mark(cells: Column) -> tuple[str | None, np.ndarray]:
    """That of the first cell which settles the question. If none does, the rows whose number
    depends on it."""
    for some in (cells[:SCREENED], cells):
        rows = np.flatnonzero(mask_of(some, "[.,]"))
        marked = pc.utf8_trim_whitespace(some.take(rows))
        dot, comma = (mask_of(marked, pattern) for pattern in _NUMBER.values())
        if (dot != comma).any():
            return "." if dot[(dot != comma).argmax()] else ",", rows[:0]
    return None, rows[dot]


def numbers(cells: Column, mark: str) -> np.ndarray:
    """`cells` of text as floats, or NaN."""
    if mark == ".":
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64()).to_numpy()
    cells = pc.utf8_trim_whitespace(cells)
    plain = pc.if_else(pc.match_substring_regex(cells, _NUMBER[mark]), cells, None)
    plain = pc.replace_substring_regex(plain, rf"^\+|{_THOUSANDS[mark]}", "")
    plain = pc.replace_substring(pc.replace_substring(plain, mark, "."), "\u2212", "-")
    return plain.cast(pa.float64()).to_numpy()


def readings_as_times(cells: Labels, date_format: str | None) -> list[np.ndarray]:
    """Each plausible way to read `cells` as seconds [N]. A cell that is no date is NaN."""
    import pandas as pd

    def seconds(texts: list[str], form: str = "mixed") -> np.ndarray:
        times = pd.to_datetime(pd.Series(texts), format=form, errors="coerce", utc=True)
        return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(float)

    if date_format is not None:
        return [seconds(cells.names, date_format)[cells.codes]]
    names = [_NAMED_OFFSET.sub(_plain_offset, x.replace("\u2212", "-")) for x in cells.names]
    names = ["" if _OTHER_ZONE.search(x) else _WEEK_OR_QUARTER.sub(_first_day, x) for x in names]
    parts = [_THREE_NUMBERS.fullmatch(name) for name in names]
    clear = [name if _ONE_READING.match(name) else "" for name in names]

    def reading(year: int, month: int, day: int) -> np.ndarray:
        def as_iso(x: re.Match[str]) -> str:
            century = "" if len(x[year]) > 2 else "19" if int(x[year]) > 68 else "20"
            valid = int(x[month]) <= 12 and len(x[day]) <= 2  # or the parser would swap them
            return f"{century}{x[year]:0>2}-{x[month]:0>2}-{x[day]:0>2} {x[5] or ''}" * valid

        return seconds([as_iso(x).strip() if x else y for x, y in zip(parts, clear, strict=True)])

    if not any(parts):
        return [seconds(clear)[cells.codes]]
    readings = [reading(4, 3, 1), reading(4, 1, 3), reading(1, 3, 4)]
    failures = [int(np.isnan(x).sum()) for x in readings]
    best = [x for x, n in zip(readings, failures, strict=True) if n == min(failures)]
    # A short year seldom comes first. That is a rival only if it packs the dates more closely.
    if len(best) > 1 and best[-1] is readings[-1] and _span(best[-1]) >= min(map(_span, best[:-1])):
        best.pop()
    return [x[cells.codes] for x in best]


def _plain_offset(zone: re.Match[str]) -> str:
    return f" {zone[1]}{zone[2]:0>2}{zone[3] or '00'}"


def _first_day(span: re.Match[str]) -> str:
    year, week, quarter = (int(x or 0) for x in span.groups())
    if quarter:
        return f"{year}-{3 * quarter - 2:02}-01"
    with contextlib.suppress(ValueError):  # the year has no such week
        return str(datetime.date.fromisocalendar(year, week, 1))
    return ""


def _span(seconds: np.ndarray) -> float:
    return float(np.fmax.reduce(seconds) - np.fmin.reduce(seconds))
