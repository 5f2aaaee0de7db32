"""CSV. Arrow parses it. We find the header, keep each row's line, and refuse the stray quotes
that Arrow would let swallow whole rows."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fqi_jax.logs.tables import columns
from fqi_jax.logs.tables.table import Part, Request, Spelling, check_size
from fqi_jax.logs.tables.text import line_breaks
from fqi_jax.logs.tables.thresholds import BLOCK, HEAD_LINES

SEPARATORS = ",;\t|"
_OUTCOME = re.compile(r"(?i)-?\d[\d.,]*|yes|no|true|false|[yntf]")


class _Rows(NamedTuple):
    """Text that ends where a row does."""

    text: str
    line: int  # the first one's number
    continued: list[int]  # the lines that go on with a quoted cell


def csv_parts(name: str, blocks: Iterator[str], request: Request) -> Iterator[Part]:
    """At least one."""
    separator, header, rest, line = _header(name, next(blocks, ""), request)
    check_size(name, 0, len(header))
    spelling, width = Spelling(dot_is_usual=separator == ","), 0
    for rows in _whole_rows(name, itertools.chain([rest], blocks), separator, line):
        width = width or _width(rows.text, separator, header)
        part = _parsed(name, rows, separator, header, width or len(header))
        part.spelling = spelling
        yield part


def _header(name: str, text: str, request: Request) -> tuple[str, list[str], str, int]:
    """The separator under which a row names the most of the wanted columns; that row; and the
    text after it, with its first line's number."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * BLOCK))
    head = list(itertools.islice(io.StringIO(text, newline=""), HEAD_LINES))
    declared = re.fullmatch(r'"?sep=(.)"?\s*', head[0]) if head else None

    def attempt(separator: str) -> tuple[tuple[int, bool, int], str, list[str], int]:
        lines = ["\n", *head[1:]] if declared else head
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [(cells, reader.line_num) for cells in reader if _filled(cells)] or [([], 0)]
        at, hits = request.header([cells for cells, _ in rows])
        even = len({len(cells) for cells, _ in rows[at:]}) == 1
        return (hits, even, len(rows[at][0])), separator, *rows[at]

    if declared and not declared[1].isascii():
        cause = f"names the separator {declared[1]!r}, which is not ASCII"
        raise ValueError(f"{name}: line 1 {cause}: save it with commas, semicolons or tabs")
    attempts = map(attempt, declared[1] if declared else SEPARATORS)
    (hits, *_), separator, header, used = max(attempts, key=lambda x: x[0])
    if not header:
        raise ValueError(f"{name} is empty")
    if not hits:  # a title's open quote may have swallowed the header
        next(_whole_rows(name, iter(["".join(head[:used])]), separator, 1))
    return separator, header, text[sum(map(len, head[:used])) :], used + 1


def _whole_rows(name: str, blocks: Iterator[str], separator: str, line: int) -> Iterator[_Rows]:
    """Without the spaces around quoted cells, and the empty lines at the end of the file."""
    edge = rf"{re.escape(separator)}\r\n"
    tidy_cell = rf'(?<![^{edge}])"(?:[^"\r\n]++|"")*+"(?![^{edge}])'
    tidy = re.compile(rf'(?:[^"]++|{tidy_cell}|(?<=[^{edge} ])")*+')
    quoted = re.compile(rf'("(?:[^"]++|"")*+)(?:(") *+(?![^{edge}])|\Z)')
    text, following = "", next(blocks)
    while True:
        text, following = text + following, next(blocks, "")
        body = text.rstrip("\r\n")
        pieces, continued, at, now = [], list[int](), 0, line
        while (quote := tidy.match(body, at).end()) < len(body):  # type: ignore[union-attr]
            before = body[at:quote].rstrip(" ")
            now += line_breaks(before)
            if before and before[-1] not in f"{separator}\r\n":  # as in 5 " pipe
                pieces.append(body[at : (at := quote + 1)])
                continue
            cell = quoted.match(body, quote)
            if cell and not cell[2] and following and len(cell[0]) <= BLOCK:
                break  # it goes on in the next block
            breaks = _checked_breaks(name, now, body, cell, separator)
            assert cell is not None
            pieces += before, f'{cell[1]}"'
            continued += range(now + 1, now + 1 + breaks)
            at, now = cell.end(), now + breaks
        else:
            yield _Rows("".join([*pieces, body[at:]]), line, continued)
            if not following:
                return
            line += line_breaks(body) + bool(body)
            text = re.sub(r"\A(\r\n|\r|\n)", "", text[len(body) :]) if body else text


def _checked_breaks(
    name: str, line: int, text: str, cell: re.Match[str] | None, separator: str
) -> int:
    """The line breaks in a quoted `cell`, unless it is none."""
    cause = "has a quote that is not closed properly; a quote inside a cell must be doubled"
    if cell is None or not cell[2]:
        if cell and len(cell[0]) > BLOCK:
            cause += f", and a cell may have up to {BLOCK:,} characters"
        raise ValueError(f"{name}: line {line} {cause}")
    if breaks := line_breaks(cell[0]):
        start = cell.start() - len(
            re.split("[\r\n]", text[max(cell.start() - 4096, 0) : cell.start()])[-1]
        )
        record = (
            text[start : cell.end()] + re.split("[\r\n]", text[cell.end() : cell.end() + 4096])[0]
        )
        if _are_rows(next(_cells(record, separator)), separator):
            joins = f"it would join the rows up to line {line + breaks}"
            raise ValueError(f"{name}: line {line} {cause} ({joins})")
    return breaks


def _are_rows(cells: list[str], separator: str) -> bool:
    """Whether each line of a record is as wide as the whole, as when two stray quotes pair up.
    Prose holds no tabs, but it may hold as many commas: then a column must hold outcomes too."""
    rows = [line.split(separator) for line in re.split("[\r\n]+", separator.join(cells))]
    if len(cells) == 1 or any(len(row) != len(cells) for row in rows):
        return False
    found = zip(*rows, strict=True)
    return separator == "\t" or any(all(map(_OUTCOME.fullmatch, column)) for column in found)


def _width(text: str, separator: str, header: list[str]) -> int:
    """The header's, or the first row's if only separators make that longer. 0 without rows."""
    cells = next(filter(_filled, _cells(text, separator)), [])
    fits = not _filled(cells[len(header) :])
    return max(len(cells) if fits else 0, len(header)) if cells else 0


def _parsed(name: str, rows: _Rows, separator: str, header: list[str], width: int) -> Part:
    data, blank, short, misfits = rows.text.encode() + b"\n", list[int](), list[Any](), list[Any]()
    lines = rows.line + _filled_lines(data, width > 1 or not rows.text)
    lines = np.setdiff1d(lines, rows.continued, assume_unique=True)
    # Columns with no name may be left off the end of a row.
    named = max(at for at, cell in enumerate(header) if cell.strip()) + 1

    def skip(row: Any) -> str:
        if not row.text.replace(separator, "").replace('"', "").strip():
            blank.append(row.number - 1)
        else:
            (short if named <= row.actual_columns < width == len(header) else misfits).append(row)
        return "error" if misfits else "skip"

    def misfit(row: int, cells: int) -> ValueError:
        other = f"the header has {len(header)}"
        if named <= cells <= len(header):
            other = f"the rows above it have {width}"
        cause = f"has {cells} cells, but {other}: quote a cell that holds a separator"
        return ValueError(f"{name}: line {lines[row]} {cause}")

    names = list(map(str, range(width)))
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pa.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=skip,
                ignore_empty_lines=width > 1 or not rows.text,
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )  # fmt: skip
    except pa.ArrowInvalid as error:
        if misfits:
            raise misfit(misfits[-1].number - 1, misfits[-1].actual_columns) from None
        raise ValueError(f"{name} cannot be read: {error}") from None
    if short:  # Arrow cannot fill a row in
        text = io.StringIO(rows.text, newline="").readlines()
        for row in short:
            at = lines[row.number - 1] - rows.line + line_breaks(row.text)
            cells = text[at].rstrip("\r\n")
            text[at] = cells + separator * (width - row.actual_columns) + text[at][len(cells) :]
        return _parsed(name, rows._replace(text="".join(text)), separator, header, width)
    lines = np.delete(lines, blank)
    # If only some rows end in a separator, a decimal comma may have split a cell.
    for extra in table.columns[len(header) :]:
        if not (empty := columns.blanks(extra)).all():
            raise misfit(int(empty.argmin()), width)
    found = table.columns[: len(header)]
    return Part(name, list(header), found, len(table), lines, "line", len(blank))


def _filled_lines(data: bytes, skip_empty: bool) -> np.ndarray:
    """Their numbers, from 0."""
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    return np.flatnonzero(np.diff(ends, prepend=-1) > skip_empty)


def _cells(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _filled(cells: Sequence[str]) -> bool:
    return any(map(str.strip, cells))
