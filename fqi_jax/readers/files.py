"""CSV, Parquet and JSON Lines through DuckDB. No name or path is ever part of a query's text."""

import collections
import contextlib
import csv
import glob
import gzip
import itertools
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import duckdb
import numpy as np

from fqi_jax.readers.base import Labels, Table

_READERS = {
    ".parquet": "read_parquet($path, hive_partitioning = false)",
    ".jsonl": "read_json($path, sample_size = -1, maximum_depth = 1, hive_partitioning = false)",
}
_SYNONYMS = {".pq": ".parquet", ".ndjson": ".jsonl", ".json": ".jsonl"}
_LONGEST_LINE = 2**21


def open_file(path: Path) -> Table:
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist, or is not a regular file")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    suffix = _SYNONYMS.get(suffix, suffix)
    return _TypedFile(path, suffix) if suffix in _READERS else _CsvFile(path)


class _File(Table):
    """Queries see the columns as text, under the names c0, c1, ..."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        self.parameters: dict[str, Any] = {"path": glob.escape(str(path.absolute()))}
        settings: Any = {"autoinstall_known_extensions": False, "temp_directory": ""}
        self.connection = duckdb.connect(config=settings)
        self.connection.execute("SET enable_progress_bar = false")

    def scan(self, source: str, columns: Sequence[str], sound: str = "true") -> None:
        """Go over the file once, for its empty rows and for those that are not `sound`."""
        Table.__init__(self, self.name, columns)
        self.source, self.cells = source, ", ".join(f"c{i}" for i in range(len(columns)))
        self.filled = f"regexp_matches(concat({self.cells}), '\\S')"
        filled, self.sound = self._arrays([self.filled, sound], where="true")
        self.empty_rows, self.sound = int((~filled).sum()), self.sound[filled]

    def numbers(self, columns: Sequence[int], times: bool = False) -> list[np.ndarray]:
        time = "epoch(try_cast(c{0} AS TIMESTAMP)), " if times else ""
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


class _TypedFile(_File):
    def __init__(self, path: Path, suffix: str) -> None:
        super().__init__(path)
        with self._query(f"DESCRIBE FROM {_READERS[suffix]}") as result:
            columns, types = zip(*(row[:2] for row in result.fetchall()), strict=True)
        # Numbers stay typed, to save printing and parsing them. JSON stays as it was written.
        casts = {"JSON": "{}->>'$'", "DOUBLE": "nullif({}, 'nan')", "BIGINT": "{}"}
        casts["FLOAT"] = casts["DOUBLE"]
        cells = [
            casts.get(kind, "{}::VARCHAR").format(f"#{i + 1}") + f" AS c{i}"
            for i, kind in enumerate(types)
        ]
        self.scan(f"(SELECT {', '.join(cells)} FROM {_READERS[suffix]})", columns)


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
        # Padding tells a short row from an empty cell, and the spare column catches a long one.
        count = len(header)
        self.parameters |= {
            "columns": {f"c{i}": "VARCHAR" for i in range(count + 1)},
            "separator": self.separator,
            "skip": line - 1,
            "compression": "gzip" if path.suffix.lower() == ".gz" else "none",
        }
        source = """read_csv($path, columns = $columns, delim = $separator, skip = $skip,
            compression = $compression, header = true, auto_detect = false, quote = '"',
            escape = '"', nullstr = e'\\n', allow_quoted_nulls = false, null_padding = true,
            strict_mode = false, parallel = false, hive_partitioning = false)"""
        named = max(i for i, name in enumerate(header) if name.strip())
        self.scan(source, header, f"c{named} IS NOT NULL AND trim(coalesce(c{count}, '')) = ''")
        # To accept mixed line endings, DuckDB must also accept a quote that swallows the rest.
        with self._text() as file:
            spans_lines = sum(1 for _ in file) > line + len(self.sound) + self.empty_rows
        if spans_lines:
            collections.deque(self._records(strict=True), 0)
        if not self.sound.all():
            line, cells = self._record(int(self.sound.argmin()))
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
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        try:
            with opener(self.path, "rt", encoding="utf-8-sig", newline="") as file:
                yield file
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ValueError(f"{self.path}: line {line} is not UTF-8: save as UTF-8 CSV") from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{self.path} cannot be read as CSV: {error}") from None
