"""Writing files whole or not at all, and CSV that spreadsheets read as text."""

import contextlib
import csv
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

PathLike = str | os.PathLike[str]

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


@contextlib.contextmanager
def atomic(path: PathLike, mode: str = "wb") -> Iterator[IO[Any]]:
    """A file that replaces `path` only if the block finishes."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    try:
        with draft.open(mode, **text) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def as_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    risky = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r"))
    return f"'{value}" if risky and not _NUMBER.fullmatch(value.strip(" ")) else value


def print_csv(file: IO[str], rows: Iterable[Iterable[Any]]) -> None:
    csv.writer(file, lineterminator="\n").writerows(map(as_cell, row) for row in rows)


def write_csv(path: PathLike, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write a table, with floats to seven significant digits."""
    cells = ([f"{x:.7g}" if isinstance(x, float) else x for x in row.values()] for row in rows)
    with atomic(path, "w") as file:
        print_csv(file, [rows[0], *cells])


def write_json(path: PathLike, value: Any) -> None:
    with atomic(path, "w") as file:
        print(json.dumps(value, indent=1), file=file)
