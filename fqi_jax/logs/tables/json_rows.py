"""JSON: an object on each line, or a list of objects. Arrow's reader would turn some text into
times, and refuse a key whose type varies."""

import io
import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from fqi_jax.logs.tables import columns
from fqi_jax.logs.tables.table import Part, Spelling, check_size
from fqi_jax.logs.tables.thresholds import JSON_ROWS


def json_parts(name: str, blocks: Iterator[str]) -> Iterator[Part]:
    """Each has the columns of those before it, in their order."""
    keys, spelling = dict[str, None](), Spelling(".")
    found = _objects(name, (line for x in blocks for line in io.StringIO(x, newline="")))
    while some := list(itertools.islice(found, JSON_ROWS)):
        units, places, rows = zip(*some, strict=True)
        keys |= dict.fromkeys(key for row in rows for key in row)
        check_size(name, len(rows), len(keys))
        cells = [columns.of_objects([row.get(key) for row in rows]) for key in keys]
        yield Part(
            name, list(keys), cells, len(rows), np.array(places), units[0], spelling=spelling,
            objects=list(rows),
        )  # fmt: skip
    if not keys:
        raise ValueError(f"{name} is empty")


def _objects(name: str, lines: Iterator[str]) -> Iterator[tuple[str, int, dict[str, Any]]]:
    """Each with its place: a line, or a row of a list."""
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        whole = line.lstrip().startswith("[") or line.strip() == "{"
        try:
            value = json.loads(line + "".join(lines) if whole else line)
        except (json.JSONDecodeError, RecursionError) as error:
            where = number + whole * (getattr(error, "lineno", 1) - 1)
            cause = getattr(error, "msg", "it is nested too deeply")
            raise ValueError(f"{name}: line {where} is not JSON: {cause}") from None
        for place, row in enumerate(value if isinstance(value, list) else [value], 1):
            if not isinstance(row, dict):
                raise ValueError(f"{name}: line {number} must hold objects with named fields")
            yield ("row", place, row) if whole else ("line", number, row)
