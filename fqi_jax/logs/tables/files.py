"""From a path to its rows, whole or in batches, by the file's suffix."""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fqi_jax.logs.doubts import Diagnostic
from fqi_jax.logs.tables import columns
from fqi_jax.logs.tables.delimited import csv_parts
from fqi_jax.logs.tables.folders import JSON_LINES, PARQUET, WORKBOOKS, files_of, kind_of
from fqi_jax.logs.tables.json_rows import json_parts
from fqi_jax.logs.tables.labels import FRACTION, name_key
from fqi_jax.logs.tables.memory import in_memory
from fqi_jax.logs.tables.minari import from_minari, open_minari
from fqi_jax.logs.tables.table import Part, Request, Spelling, Table, check_size
from fqi_jax.logs.tables.text import STANDARD_INPUT, Opener, blocks_of, rereadable
from fqi_jax.logs.tables.thresholds import BATCH_CELLS, LONGEST_NAME, SCREENED
from fqi_jax.logs.tables.workbook import open_workbook


def open_table(source: Any, request: Request, names: Sequence[str] | None = None) -> Table:
    """`names` are the columns of rows that come without any. Without them, a list holds paths."""
    if hasattr(type(source), "iterate_episodes"):
        return Table(from_minari(source))
    several = isinstance(source, list | tuple) and len(source) > 0
    path_like = str | os.PathLike if names is None else os.PathLike
    if isinstance(source, str | os.PathLike):
        source = [source]
    elif not (several and all(isinstance(x, path_like) for x in source)):
        part = in_memory(source, names or ())
        part.spelling = Spelling(request.decimal, numeric=request.numeric)
        return Table(part)
    parts, notes, rows = list[Part](), list[Diagnostic](), 0
    with opened(source, request, notes) as files:
        for file in files:
            parts.append(file.whole())
            rows += parts[-1].rows
            check_size("the log", rows, sum(map(request.covers, parts[0].names)))
    return Table(*parts, diagnostics=notes)


@contextlib.contextmanager
def opened(
    paths: Sequence[Any], request: Request, notes: list[Diagnostic]
) -> Iterator[list["File"]]:
    """The files that `paths` stand for. Within the block, each can be read more than once."""
    with contextlib.ExitStack() as stack:
        yield [
            File(path, stack.enter_context(rereadable(path)), partition, request, notes)
            for path, partition in files_of(list(map(Path, paths)), notes).items()
        ]


@dataclasses.dataclass(frozen=True)
class File:
    path: Path
    opener: Opener
    partition: dict[str, str | None]
    request: Request
    notes: list[Diagnostic]  # reading adds to them

    @property
    def name(self) -> str:
        return "standard input" if self.path == STANDARD_INPUT else str(self.path)

    def whole(self) -> Part:
        if kind_of(self.path) in PARQUET and not self.path.is_dir():
            return self._finished(self._parquet_by_column())
        return _joined(self.batches(), self.request)

    def batches(self) -> Iterator[Part]:
        """At least one. Their cells keep the types that the file gives them."""
        return map(self._finished, self._batches())

    def _batches(self) -> Iterator[Part]:
        if self.path.is_dir():
            yield open_minari(self.path)
        elif (kind := kind_of(self.path)) in WORKBOOKS:
            yield open_workbook(self.name, self.path, self.request, self.notes)
        elif kind in PARQUET:
            yield from self._parquet_batches()
        elif kind == ".dta":
            yield self._stata()
        else:
            blocks = blocks_of(self.name, self.opener, self.request.encoding, kind == ".json")
            blocks = itertools.chain([first := next(blocks, "")], blocks)
            if kind in (".json", *JSON_LINES) or first.startswith(('{"', "[{")):
                yield from json_parts(self.name, blocks)
            else:
                yield from csv_parts(self.name, blocks, self.request)

    def _finished(self, part: Part) -> Part:
        part = part if self.request.blank_rows else part.without_blank_rows()
        part.spelling.decimal = part.spelling.decimal or self.request.decimal
        part.spelling.numeric = self.request.numeric
        for name, value in self.partition.items():
            if name_key(name) not in map(name_key, part.names):
                repeated = functools.partial(pa.repeat, pa.scalar(value, pa.string()), part.rows)
                part.names.append(name)
                part.columns.append(lambda repeated=repeated: columns.of(repeated()))  # type: ignore[misc]
        return part

    def _parquet_by_column(self) -> Part:
        """Each is read when it is asked for, and only the last one is held."""
        with self._parquet() as file:
            metadata, names = file.metadata, file.schema_arrow.names
        check_size(self.name, metadata.num_rows, max(sum(map(self.request.covers, names)), 1))

        @functools.lru_cache(maxsize=1)
        def read(place: int) -> columns.Column:
            with self._parquet(metadata) as file:
                found = file.read([name := names[place]], use_threads=False)
            return found[found.schema.get_all_field_indices(name)[names[:place].count(name)]]

        lazy: list[Any] = [functools.partial(read, place) for place in range(len(names))]
        return Part(self.name, list(names), lazy, metadata.num_rows, spelling=Spelling("."))

    def _parquet_batches(self) -> Iterator[Part]:
        with self._parquet() as file:
            schema, start, spelling = file.schema_arrow, 1, Spelling(".")
            batches = file.iter_batches(BATCH_CELLS // max(len(schema), 32) + 1, use_threads=False)
            for batch in batches if file.metadata.num_rows else [schema.empty_table()]:
                lines = np.arange(start, start := start + len(batch))
                yield Part(
                    self.name, schema.names, list(map(columns.of, batch.columns)), len(batch),
                    lines, spelling=spelling, metadata=schema.metadata,
                )  # fmt: skip

    @contextlib.contextmanager
    def _parquet(self, metadata: Any = None) -> Iterator[Any]:
        from pyarrow.parquet import ParquetFile

        try:
            with ParquetFile(
                self.path, metadata=metadata, buffer_size=2**20, pre_buffer=False
            ) as x:
                yield x
        except MemoryError:
            raise
        except (pa.ArrowException, OSError) as error:
            cause = str(error).splitlines()[0][:400]
            raise ValueError(f"{self.name} cannot be read: {cause}") from None

    def _stata(self) -> Part:
        import pandas as pd

        try:
            part = in_memory(pd.read_stata(self.path), ())
        except MemoryError:
            raise
        except Exception as error:  # its parser has many kinds
            raise ValueError(f"{self.name} cannot be read as Stata's: {error}") from None
        part.name, part.spelling = self.name, Spelling(".")
        return part


def _joined(batches: Iterator[Part], request: Request) -> Part:
    """Of the columns that are not wanted, only those that may name groups of rows are kept, for
    the checks of the log. A later batch may have further columns."""
    parts, rows, keeps = [next(batches)], 0, dict[str, bool]()
    if (second := next(batches, None)) is None:
        return parts[0]
    for part in itertools.chain([parts.pop()], [second], batches):
        for place, name in enumerate(part.names):
            if name not in keeps:
                keeps[name] = request.covers(name) or _may_name_groups(part.at(place))
        part.columns = [part.at(at) if keeps[x] else _unread for at, x in enumerate(part.names)]
        part.objects = None
        parts.append(part)
        check_size(part.name, rows := rows + part.rows, sum(keeps.values()))

    def whole(name: str, copy: int) -> columns.Column:
        places = ([at for at, x in enumerate(part.names) if x == name] for part in parts)
        found = [
            part.at(own[copy]) if own else columns.of(pa.nulls(part.rows))
            for part, own in zip(parts, places, strict=True)
        ]
        if len({x.type for x in found}) > 1:
            found = list(map(columns.texts, found))
        return pa.chunked_array([chunk for x in found for chunk in x.chunks], found[0].type)

    names = parts[-1].names
    kept = [whole(x, names[:at].count(x)) if keeps[x] else _unread for at, x in enumerate(names)]
    return dataclasses.replace(
        parts[-1], rows=rows, empty_rows=sum(part.empty_rows for part in parts),
        columns=kept, lines=np.concatenate([np.asarray(part.lines) for part in parts]),
    )  # fmt: skip


def _unread() -> columns.Column:
    raise ValueError("the column was not read")


def _may_name_groups(column: columns.Column) -> bool:
    some = columns.labels(column[:SCREENED]).names
    return not any(len(cell) > LONGEST_NAME or FRACTION.fullmatch(cell) for cell in some)
