"""Batches of a user's rows, with columns of ours beside them, as CSV, JSON Lines or Parquet."""

import collections
import contextlib
import datetime
import decimal
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from fqi_jax._files import FORMULA, NUMBER, printable
from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.tables import columns
from fqi_jax.logs.tables.columns import Column
from fqi_jax.logs.tables.folders import JSON_LINES, PARQUET
from fqi_jax.logs.tables.labels import name_key
from fqi_jax.logs.tables.table import Part

SUFFIXES = (".csv", *PARQUET, *JSON_LINES)

Key = tuple[str, int]
"""A column's name, in any case and spacing; and how many before it in its file have that name."""

Batch = tuple[Part, list[Column]]
"""The user's rows, and our columns for them."""


class Writer:
    """The user's columns are those of all the `samples`, in the order in which they first appear.
    Each gets a type that holds all that is seen of it, or else text."""

    def __init__(self, suffix: str, samples: Iterable[Part], added: Mapping[str, Column]) -> None:
        self.suffix, self.added, self.diagnostics = suffix, added, list[Diagnostic]()
        self.names, self.types = dict[Key, str](), collections.defaultdict[Key, set](set)
        self.metadata, self.long_integers = None, set[Key]()
        for part in samples:
            self.metadata = self.metadata or part.metadata
            for place, key in enumerate(_keys(part)):
                self.names.setdefault(key, part.names[place])
                if suffix in PARQUET:
                    self.types[key].add(_type_of(column := part.at(place)))
                    if _has_long_integers(column):
                        self.long_integers.add(key)
        self._settle_repeats(part.name)

    def _settle_repeats(self, source: str) -> None:
        """CSV may repeat a name. In the other formats, a repeat of the user's own gets a number."""
        taken, seen = {*self.names.values(), *self.added}, set[str]()
        for key, name in self.names.items():
            if name in self.added and self.suffix == ".csv":
                self.diagnostics.append(doubt("repeated-column", column=name))
            elif name in self.added:
                raise ValueError(f"{source} has a column {name!r}, as the advice does: rename it")
            elif name in seen and self.suffix != ".csv":
                numbered = (f"{name}_{n}" for n in range(2, len(taken) + 2))
                self.names[key] = renamed = next(x for x in numbered if x not in taken)
                self.diagnostics.append(doubt("repeated-column", column=name, renamed=renamed))
                taken.add(renamed)
            seen.add(name)

    def write(self, file: IO[Any], batches: Iterable[Batch]) -> None:
        """`file` is binary for Parquet, and otherwise text."""
        if self.suffix in PARQUET:
            return self._parquet(file, batches)
        header = [columns.of([name]) for name in (*self.names.values(), *self.added)]
        for at, (part, added) in enumerate(batches):
            if self.suffix in JSON_LINES:
                file.writelines(self._json_lines(part, added))
                continue
            # The header waits for the first rows, so that a fault in those leaves no output.
            for rows in [header] * (at == 0) + [self._arranged(part) + added]:
                file.write(_csv(rows, file.isatty()))
        return None

    def _arranged(self, part: Part) -> list[Column]:
        own, absent = (
            {key: at for at, key in enumerate(_keys(part))},
            columns.of(pa.nulls(part.rows)),
        )
        return [part.at(own[key]) if key in own else absent for key in self.names]

    def _parquet(self, file: IO[bytes], batches: Iterable[Batch]) -> None:
        from pyarrow.parquet import ParquetWriter

        kinds = [_common(x, key in self.long_integers) for key, x in self.types.items()]
        kinds += (x.type for x in self.added.values())
        alike = all(len(x - {pa.null()}) <= 1 for x in self.types.values())
        fields = zip([*self.names.values(), *self.added], kinds, strict=True)
        schema = pa.schema(fields, self.metadata if alike else None)
        try:
            with ParquetWriter(file, schema) as writer:
                for part, added in batches:
                    typed = map(_as_type, self._arranged(part) + added, kinds)
                    writer.write_table(pa.table(list(typed), schema=schema))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise ValueError(f"Parquet cannot hold these columns: {error}") from None

    def _json_lines(self, part: Part, added: list[Column]) -> Iterator[str]:
        """A key that a row of JSON lacked stays absent."""
        keys = [_json(x) + ": " for x in (*map(self.names.get, _keys(part)), *self.added)]
        given = {key for row in part.objects or () for key in row}
        own = (
            [row.get(name, ...) for row in part.objects] if part.objects and name in given
            else columns.objects(part.at(place)) for place, name in enumerate(part.names)
        )  # fmt: skip
        for row in zip(*own, *map(columns.objects, added), strict=True):
            fields = (key + _json(x) for key, x in zip(keys, row, strict=True) if x is not ...)
            yield "{" + ", ".join(fields) + "}\n"


def _keys(part: Part) -> Iterator[Key]:
    seen = collections.Counter[str]()
    for name in map(name_key, part.names):
        yield name, seen[name]
        seen[name] += 1


def _type_of(column: Column) -> pa.DataType:
    """Lists and objects are Parquet's own, if they are alike enough."""
    if column.type != columns.MIXED:
        return column.type
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
        if pa.types.is_nested(kind := pa.array(columns.objects(column)).type):
            return kind
    return pa.string()


def _has_long_integers(column: Column) -> bool:
    """Whether double precision would round any."""
    ends = pc.min_max(column).as_py().values() if pa.types.is_integer(column.type) else ()
    return any(abs(x or 0) > 2**53 for x in ends)


def _common(kinds: set[pa.DataType], long_integers: bool) -> pa.DataType:
    try:
        schemas = [pa.schema({"": kind}) for kind in sorted(kinds, key=str)]
        kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.string()
    return pa.string() if long_integers and pa.types.is_floating(kind) else kind


def _as_type(column: Column, kind: Any) -> Column:
    if column.type == kind or kind == pa.string():
        return column if column.type == kind else columns.texts(column)
    if pa.types.is_nested(kind):  # a cast would not add the fields that other batches have
        return columns.of(pa.array(list(columns.objects(column)), kind))
    return column.cast(kind)


def _csv(batch: list[Column], on_terminal: bool) -> str:
    """Arrow's own writer would quote all text, and Python's would leave a carriage return bare."""

    def cells(column: Column) -> Column:
        text = columns.texts(column).fill_null("")
        if columns.is_number(column):
            return text
        if on_terminal:
            text = columns.of(pa.array(map(printable, text.to_pylist()), pa.string()))
        runs = pc.and_not(*(pc.match_substring_regex(text, x) for x in (FORMULA, NUMBER)))
        text = pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        return pc.if_else(pc.match_substring_regex(text, '[",\r\n]'), quoted, text)

    lines = pc.binary_join_element_wise(*map(cells, batch), ",").to_pylist()
    return "".join(line + "\n" for line in lines)


def _json(cell: Any) -> str:
    """A decimal keeps its digits. JSON has no times, which become ISO text, and no NaN."""
    if isinstance(cell, float):
        return repr(cell) if math.isfinite(cell) else "null"
    if isinstance(cell, decimal.Decimal):
        return format(cell, "f")
    if isinstance(cell, dict):
        return "{" + ", ".join(f"{_json(str(k))}: {_json(x)}" for k, x in cell.items()) + "}"
    if isinstance(cell, list):
        return "[" + ", ".join(map(_json, cell)) + "]"
    if isinstance(cell, datetime.date | datetime.time):
        cell = cell.isoformat()
    return _encode(cell)


_encode = json.JSONEncoder(ensure_ascii=False, default=columns.for_json).encode
