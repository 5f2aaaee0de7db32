"""CSV, Parquet and JSON Lines through DuckDB. No name or path is ever part of a query's text."""

import collections
import contextlib
import csv
import glob
import gzip
import itertools
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import duckdb
import numpy as np

from fqi_jax.logs.readers.base import Labels, Table

_PARQUET = "read_parquet($path, hive_partitioning = false)"
_JSON = """read_json($path, sample_size = -1, maximum_depth = 1, map_inference_threshold = -1,
    field_appearance_threshold = 0, hive_partitioning = false)"""
_LONGEST_LINE = 2**21


def open_file(path: Path) -> Table:
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist, or is not a regular file")
    if not path.stat().st_size:
        raise ValueError(f"{path} is empty")
    match Path(path.name.lower().removesuffix(".gz")).suffix:
        case ".parquet" | ".pq":
            return _TypedFile(path, _PARQUET)
        case ".json":
            return _TypedFile(path, _JSON)
        case ".jsonl" | ".ndjson":
            return _JsonLines(path)
    return _CsvFile(path)


class _File(Table):
    """Queries see the columns as text, under the names c0, c1, ..."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        self.parameters: dict[str, Any] = {"path": glob.escape(str(path.absolute()))}
        settings: Any = {"autoinstall_known_extensions": False, "temp_directory": ""}
        self.connection = duckdb.connect(config=settings)
        self.connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")

    def scan(self, source: str, columns: Sequence[str], check: str = "0") -> np.ndarray:
        """Go over the file once, for its empty rows and for `check` in each of the others."""
        Table.__init__(self, self.name, columns)
        self.source, self.cells = source, ", ".join(f"c{i}" for i in range(len(columns)))
        self.filled = f"regexp_matches(concat({self.cells}), '\\S')"
        self.kept, checks = self._arrays([self.filled, check], where="true")
        self.empty_rows = int((~self.kept).sum())
        return checks[self.kept]

    def numbers(self, columns: Sequence[int], times: bool = False) -> list[np.ndarray]:
        time = "epoch(try_cast(c{0} AS TIMESTAMPTZ)), " if times else ""
        number = f"coalesce(try_cast(c{{0}} AS DOUBLE), {time}'nan'::DOUBLE)"
        return self._arrays([number.format(column) for column in columns], self.filled)

    def labels(self, columns: Sequence[int]) -> list[Labels]:
        texts = self._arrays(
            [f"coalesce(c{column}::VARCHAR, '')" for column in columns], self.filled
        )
        return [Labels.of(cells) for cells in texts]

    def rows(self) -> Iterator[Sequence[Any]]:
        cells = ", ".join(f"c{i}::VARCHAR" for i in range(len(self.columns)))
        with self._query(f"SELECT {cells} FROM {self.source} WHERE {self.filled}") as result:
            while batch := result.fetchmany(10_000):
                yield from batch

    def _arrays(self, expressions: Sequence[str], where: str) -> list[np.ndarray]:
        if not expressions:
            return []
        selection = ", ".join(f"{text} AS e{i}" for i, text in enumerate(expressions))
        with self._query(f"SELECT {selection} FROM {self.source} WHERE {where}") as result:
            return list(result.fetchnumpy().values())

    @contextlib.contextmanager
    def _query(self, text: str) -> Iterator[Any]:
        try:
            yield self.connection.execute(text, self.parameters)
        except duckdb.Error as error:
            cause = re.split(r"\n(?:Possible|\nLINE)|Try auto", str(error))[0].split("Error: ")[-1]
            raise ValueError(
                f"{self.path} cannot be read: {' '.join(cause.split())[:400]}"
            ) from None

    @contextlib.contextmanager
    def _open(self, mode: str, **options: str) -> Iterator[IO[Any]]:
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        try:
            with opener(self.path, mode, **options) as file:
                yield file
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{self.path} cannot be read: {error}") from None


class _TypedFile(_File):
    def __init__(self, path: Path, reader: str) -> None:
        super().__init__(path)
        with self._query(f"DESCRIBE FROM {reader}") as result:
            columns, types = zip(*(row[:2] for row in result.fetchall()), strict=True)
        # Numbers stay typed, to save printing and parsing them. JSON stays as it was written.
        casts = {"JSON": "{}->>'$'", "DOUBLE": "nullif({}, 'nan')", "BIGINT": "{}"}
        casts["FLOAT"] = casts["DOUBLE"]
        cells = [
            casts.get(kind, "{}::VARCHAR").format(f"raw{i}") + f" AS c{i}"
            for i, kind in enumerate(types)
        ]
        # Columns are named first, as DuckDB 1 cannot take one by position inside `nullif`.
        renamed = f"{reader} AS file({', '.join(f'raw{i}' for i in range(len(types)))})"
        self.scan(f"(SELECT {', '.join(cells)} FROM {renamed})", columns)


class _JsonLines(_TypedFile):
    """Faults are placed by line here: DuckDB counts records, and not always correctly."""

    def __init__(self, path: Path) -> None:
        try:
            super().__init__(path, _JSON)
        except ValueError:
            for line, text in self._lines():
                try:
                    json.loads(text.decode("utf-8-sig"))
                except ValueError as error:
                    cause = getattr(error, "msg", "it is not UTF-8")
                    raise ValueError(f"{path}: line {line} is not JSON: {cause}") from None
            raise

    def position(self, row: int) -> str:
        lines = np.array([line for line, _ in self._lines()])
        one_each = len(lines) == len(self.kept)
        return f"line {lines[self.kept][row]}" if one_each else super().position(row)

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        with self._open("rb") as file:
            yield from ((line, text) for line, text in enumerate(file, 1) if text.strip())


class _CsvFile(_File):
    """The first line that is not empty is the header, and its commonest separator is the file's."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._text() as file:
            lines = iter(lambda: file.readline(_LONGEST_LINE), "")
            first = next((line for line in lines if line.strip(" ,;\t\r\n")), "")
        self.separator = max(",;\t|", key=re.sub('"[^"]*"', "", first).count)
        line, header = next(self._records(), (0, []))
        if not header:
            raise ValueError(f"{path} is empty")
        # Padding tells a short row from an empty cell, and the spare columns catch a long one.
        count = len(header)
        self.parameters |= {
            "columns": {f"c{i}": "VARCHAR" for i in range(count + 2)},
            "separator": self.separator,
            "skip": line - 1,
            "compression": "gzip" if path.suffix.lower() == ".gz" else "none",
        }
        source = """read_csv($path, columns = $columns, delim = $separator, skip = $skip,
            compression = $compression, header = true, auto_detect = false, quote = '"',
            escape = '"', nullstr = e'\\n', allow_quoted_nulls = false, null_padding = true,
            strict_mode = false, parallel = false, hive_partitioning = false)"""
        named = max(i for i, name in enumerate(header) if name.strip())
        extra = self.scan(
            source,
            header,
            f"""CASE WHEN c{named} IS NULL OR trim(concat(c{count}, c{count + 1})) != '' THEN -1
                ELSE (c{count} IS NOT NULL)::TINYINT END""",
        )
        # A separator may close every row. On only some, a decimal comma may have shifted the cells.
        sound = (extra == 0) if (extra == 0).any() else (extra == 1)
        # To accept mixed line endings, DuckDB must also accept a quote that swallows the rest.
        with self._text() as file:
            spans_lines = sum(1 for _ in file) > line + len(self.kept)
        if spans_lines:
            collections.deque(self._records(strict=True), 0)
        if not sound.all():
            line, cells = self._record(int(sound.argmin()))
            cause = f"has {len(cells)} cells, but the header has {count}"
            hint = "check for decimal commas, or a title above the header"
            raise ValueError(f"{path}: line {line} {cause}: {hint}")

    def position(self, row: int) -> str:
        return f"line {self._record(row)[0]}"

    def _record(self, row: int) -> tuple[int, list[str]]:
        return next(itertools.islice(self._records(), row + 1, None))

    def _records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, with its line. DuckDB does not keep lines."""
        with self._text() as file:
            reader = csv.reader(
                file, delimiter=self.separator, skipinitialspace=True, strict=strict
            )
            line = 1
            try:
                for cells in reader:
                    if "".join(cells).strip():
                        yield line, cells
                    line = reader.line_num + 1
            except csv.Error as error:
                cause = f"has a quote that is not closed properly, or is not CSV ({error})"
                raise ValueError(f"{self.path}: line {line} {cause}") from None

    @contextlib.contextmanager
    def _text(self) -> Iterator[IO[str]]:
        try:
            with self._open("rt", encoding="utf-8-sig", newline="") as file:
                yield file
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ValueError(f"{self.path}: line {line} is not UTF-8: save as UTF-8 CSV") from None
