"""A table's columns by name, as numbers or as labels, and where each row stands."""

import bisect
import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.tables import columns, nested, spelling
from fqi_jax.logs.tables.columns import Column
from fqi_jax.logs.tables.labels import Labels, name_key
from fqi_jax.logs.tables.thresholds import MAX_CELLS, MAX_COLUMNS, SCREENED


def check_size(name: str, rows: int, width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"{name} has {width:,} columns; the limit is {MAX_COLUMNS:,}")
    if rows * width > MAX_CELLS:
        raise ValueError(f"{name} has more cells than the limit of {MAX_CELLS:,}")


@dataclasses.dataclass(frozen=True)
class Request:
    """What a caller asks of a file, and what the user has settled where a file leaves it open."""

    columns: Sequence[str] = ()  # these tell the header from a title
    numeric: Sequence[str] = ()  # those of them that may show the others' decimal mark
    blank_rows: bool = False  # whether a row of blanks means something
    encoding: str | None = None
    decimal: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"`decimal` must be '.' or ',', got {self.decimal!r}")

    def covers(self, column: str) -> bool:
        """Whether `column` may be asked for: as itself, as a field, or as one of a list."""
        return not self.columns or bool(_keys(column) & self._keys)

    def header(self, rows: Sequence[Sequence[str]]) -> tuple[int, int]:
        """The first row that names the most of the columns, and how many it names."""
        hits = [len(self._keys & {name_key(cell) for cell in row if cell.strip()}) for row in rows]
        return (int(np.argmax(hits)), max(hits)) if hits else (0, 0)

    @functools.cached_property
    def _keys(self) -> set[str]:
        return {key for name in self.columns for key in _keys(name)}


def _keys(name: str) -> set[str]:
    return {name_key(part) for part in (name, *re.split('[,."]', name))}


@dataclasses.dataclass
class Spelling:
    """What is known of a file. Its batches share it, so that each is read as the first was."""

    decimal: str | None = None  # the mark that the user or the format has named
    dot_is_usual: bool = True  # whether 1.250 is 1.25, if nothing says otherwise
    numeric: Sequence[str] = ()  # as in `Request`
    marks: dict[str, str] = dataclasses.field(default_factory=dict)  # by column
    found: set[str] = dataclasses.field(default_factory=set)  # a later batch may lack a field


@dataclasses.dataclass
class Part:
    """One file, frame or batch of rows. A column may be a function that reads it, or refuses it."""

    name: str
    names: list[str]
    columns: list[Column | Callable[[], Column]]
    rows: int
    lines: np.ndarray | None = None  # [rows], in the file; by default they count from 1
    unit: str = "row"
    empty_rows: int = 0  # that were left out
    spelling: Spelling = dataclasses.field(default_factory=Spelling)
    roles: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # that the format fixes
    merged: frozenset[str] = frozenset()  # the columns in which a sheet's cell fills several rows
    objects: list[dict[str, Any]] | None = None  # JSON's rows, to be written again as they were
    metadata: Any = None  # Parquet's, by which pandas restores its own types
    _fields: dict[str, dict[str, Column]] = dataclasses.field(default_factory=dict)

    def position(self, row: int) -> str:
        return f"{self.unit} {row + 1 if self.lines is None else self.lines[row]}"

    def at(self, place: int) -> Column:
        return column() if callable(column := self.columns[place]) else column

    def without_blank_rows(self) -> "Part":
        blank = np.ones(self.rows, bool)
        for place in range(len(self.names)):  # the first one or two mostly show that there are none
            if not (blank := blank & columns.blanks(self.at(place))).any():
                return self

        def kept(place: int) -> Column:
            return self.at(place).filter(pa.array(~blank))

        rows = np.flatnonzero(~blank)
        return dataclasses.replace(
            self, rows=len(rows), lines=rows + 1 if self.lines is None else self.lines[rows],
            columns=[functools.partial(kept, place) for place in range(len(self.names))],
            empty_rows=self.empty_rows + int(blank.sum()),
            objects=self.objects and [self.objects[row] for row in rows],
        )  # fmt: skip

    def has(self, name: str) -> bool:
        return self._find(name) is not None

    def column(self, name: str) -> Column:
        """The one called `name`, exactly or else regardless of case; or a field of one."""
        if (read := self._find(name)) is None:
            shown = ", ".join(repr(column[:40]) for column in self.names[:30])
            raise ValueError(f"{self.name} has no column {name!r}: its header names {shown}")
        self.spelling.found.add(name)
        return read()

    def fields(self, name: str) -> list[str]:
        """The columns that `name` stands for: itself, or each field of its objects or lists."""
        if (place := self._place(name, self.names)) is not None:
            return [f"{name}.{field}" for field in self._fields_of(place)] or [name]
        prefix = name.casefold() + "."
        return [x for x in self._relatives(name) if x.casefold().startswith(prefix)] or [name]

    def numbers(self, name: str) -> np.ndarray:
        given, stored = self.column(name), None
        if given.type == columns.MIXED:
            text, stored = given.flatten()
            given = pc.if_else(stored.is_null(), text, None)
        if columns.is_number(column := columns.plain(given)):
            return columns.as_written(column).cast(pa.float64(), safe=False).to_numpy()
        if types.is_duration(column.type):
            return column.to_numpy() / np.timedelta64(1, "s")
        if not columns.is_text(column):
            return np.full(self.rows, np.nan)
        spelled = spelling.numbers(column, self._mark(name, column))
        return spelled if stored is None else np.fmax(spelled, spelling.numbers(stored, "."))

    def refuse(self, name: str, row: int, rule: str, position: str = "") -> ValueError:
        cell = columns.labels(self.column(name)[row : row + 1]).names[0]
        problem = f"{cell[:60]!r} {rule}" if cell else "the value is missing"
        return ValueError(f"column {name!r}, {position or self.position(row)}: {problem}")

    def _mark(self, name: str, cells: Column) -> str:
        """The decimal mark: as named; or as the column shows, or else the other numeric ones."""
        known = self.spelling
        if mark := known.decimal or known.marks.get(name):
            return mark
        mark, doubtful = spelling.decimal_mark(cells)
        if mark is None and not len(doubtful):
            return "."
        if mark is None:
            others = (
                columns.plain(self.column(x)[:SCREENED]) for x in known.numeric if self.has(x)
            )
            shown = {spelling.decimal_mark(x)[0] for x in others if columns.is_text(x)} - {None}
            mark = shown.pop() if len(shown) == 1 else None
            commas = doubtful[columns.mask_of(cells.take(doubtful), ",")]
            if known.dot_is_usual and not len(commas):
                mark = None if mark == "," else "."
            if mark is None:
                row, sign = (commas[0], "comma") if len(commas) else (doubtful[0], "point")
                rule = f"may have a decimal {sign} or a separator of thousands"
                fault = self.refuse(name, int(row), f"{rule}: name the mark with `decimal`")
                raise ValueError(f"{self.name}: {fault}")
        return known.marks.setdefault(name, mark)

    def _place(self, name: str, names: Sequence[str]) -> int | None:
        if names.count(name) == 1:
            return names.index(name)
        for key in (str.split, name_key):
            found = [place for place, other in enumerate(names) if key(other) == key(name)]
            if len(found) > 1:
                raise ValueError(f"{self.name} has {len(found)} columns called {name!r}")
            if found:
                return found[0]
        return None

    def _find(self, name: str) -> Callable[[], Column] | None:
        if (place := self._place(name, self.names)) is not None:
            return functools.partial(self.at, place)
        relatives = self._relatives(name)
        if (place := self._place(name, list(relatives))) is not None:
            return list(relatives.values())[place]
        return (lambda: columns.of(pa.nulls(self.rows))) if name in self.spelling.found else None

    def _relatives(self, name: str) -> dict[str, Callable[[], Column]]:
        """The columns that might be `name` or lie inside it, nested or written out with dots."""
        found: dict[str, Callable[[], Column]] = {}
        for place, column in enumerate(self.names):
            found[column] = functools.partial(self.at, place)
            if name.casefold().startswith(column.strip().casefold() + "."):
                inside = self._fields_of(place).items()
                found |= {f"{column.strip()}.{key}": x.slice for key, x in inside}
        return found

    def _fields_of(self, place: int) -> dict[str, Column]:
        if (name := self.names[place]) not in self._fields:
            check = functools.partial(check_size, f"{self.name}: column {name!r}", self.rows)
            self._fields[name] = nested.fields(self.at(place), check)
        return self._fields[name]


class Table:
    """Parts, one below the other. Their columns may differ in order and in type."""

    def __init__(self, *parts: Part, diagnostics: Sequence[Diagnostic] = ()) -> None:
        self.parts, self.names, self.diagnostics = parts, parts[0].names, list(diagnostics)
        self.name = parts[0].name + (f" and {len(parts) - 1} more" if parts[1:] else "")
        *self.starts, self.rows = np.cumsum([0, *(part.rows for part in parts)]).tolist()

    def __len__(self) -> int:
        return self.rows

    def position(self, row: int) -> str:
        part, own = self.part_of(row)
        return part.position(own) + (f" of {part.name}" if self.parts[1:] else "")

    def require(self, name: str, faulty: np.ndarray, rule: str) -> None:
        """Name the first `faulty` cell of a column. `rule` completes "'cell' ..."."""
        if faulty.any():
            part, row = self.part_of(int(faulty.argmax()))
            fault = part.refuse(name, row, rule, self.position(int(faulty.argmax())))
            raise ValueError(f"{self.name}: {fault}")

    def note(self, code: str, row: Any = None, quote: str = "", **figures: Any) -> None:
        place = "" if row is None else self.position(int(row))
        self.diagnostics.append(doubt(code, place, quote, **figures))

    def has(self, name: str) -> bool:
        return any(part.has(name) for part in self.parts)

    def fields(self, name: str) -> list[str]:
        return list(dict.fromkeys(field for part in self._filled for field in part.fields(name)))

    def types(self, name: str) -> list[pa.DataType]:
        return [columns.plain(part.column(name)[:1]).type for part in self._filled]

    def numbers(self, name: str) -> np.ndarray:
        """Float64, and NaN where a cell is no number. A span of time is in seconds."""
        return np.concatenate([part.numbers(name) for part in self._filled])

    def labels(self, name: str, rows: np.ndarray | None = None) -> Labels:
        """Of all the rows, or of some, which are sorted."""
        found = (part.column(name) for part in self._filled)
        if rows is not None:
            ends = np.cumsum([0, *(part.rows for part in self._filled)])
            own = (
                x - y
                for x, y in zip(np.split(rows, rows.searchsorted(ends[1:])), ends, strict=True)
            )
            found = (columns.plain(x).take(y) for x, y in zip(found, own, strict=False))
        first, *others = map(columns.labels, found)
        return Labels.join([first, *others]) if others else first

    def exact(self, name: str) -> np.ndarray | None:
        """The column as it is stored, if every part has the same kind: whole numbers with no
        blank, floats, times or spans of time. Ordered categories give their ranks."""
        found = [part.column(name) for part in self._filled]
        if all(types.is_dictionary(x.type) and x.type.ordered for x in found):
            chunks = [chunk for x in found for chunk in x.chunks]
            if all(x.dictionary.equals(chunks[0].dictionary) for x in chunks):
                return pa.chunked_array([x.indices for x in chunks]).to_numpy()
        arrays = [_exact(columns.plain(x)) for x in found]
        kinds = {
            None if x is None else x.dtype if x.dtype.kind == "f" else x.dtype.kind for x in arrays
        }
        return None if len(kinds) > 1 or arrays[0] is None else np.concatenate(arrays)

    @functools.cached_property
    def _filled(self) -> list[Part]:
        return [part for part in self.parts if part.rows] or [self.parts[0]]

    def part_of(self, row: int) -> tuple[Part, int]:
        at = bisect.bisect_right(self.starts, row) - 1
        return self.parts[at], row - self.starts[at]


def _exact(column: Column) -> Any:
    if columns.is_text(column) and columns.mask_of(column, r"^(0|-?[1-9]\d{0,17})$").all():
        column = column.cast(pa.int64())
    kinds = types.is_floating, types.is_timestamp, types.is_duration, types.is_date
    whole = types.is_integer(column.type) and not column.null_count
    return column.to_numpy() if whole or any(test(column.type) for test in kinds) else None
