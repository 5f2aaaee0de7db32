"""Cells that hold an object or a list, as one column for each field."""

import ast
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from fqi_jax.logs.tables import columns
from fqi_jax.logs.tables.labels import MISSING

_BARE_LIST = re.compile(r"[\[(]([-+\d\s,.eEnaN\[\]]*)[\])]")


def parsed(cell: Any) -> Any:
    """What a cell holds. Text may be JSON, or what Python or NumPy prints."""
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    # A pair of whole numbers in round brackets is the name of a place on a grid.
    if not (text.startswith(("[", "{")) or (text.startswith("(") and "." in text)):
        return cell
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if numbers := _BARE_LIST.fullmatch(text):
            return re.findall(r"[^\s,\[\]]+", numbers[1])
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell


def fields(column: columns.Column, check_width: Callable[[int], None]) -> dict[str, columns.Column]:
    """Empty unless every cell that is filled holds several values. A missing field is blank."""
    ranked = getattr(column.type, "ordered", False)  # a bin such as (0.5, 1.5] is one label
    if ranked or not (pa.types.is_nested(column.type) or columns.is_text(column)):
        return {}
    found: dict[str, list[Any]] = {}
    for row, cell in enumerate(map(parsed, columns.objects(column))):
        if not isinstance(cell, dict | list | tuple):
            if str(cell).strip().lower() in MISSING:
                continue
            return {}
        for name, value in _leaves(cell):
            if name not in found:
                check_width(len(found) + 1)
                found[name] = [None] * len(column)
            found[name][row] = value
    # An object that is null in some rows is no column beside its own fields.
    return {name: columns.of_objects(x) for name, x in found.items() if x.count(None) < len(x)}


def _leaves(cell: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in cell.items() if isinstance(cell, dict) else enumerate(cell):
        if isinstance(value, dict | list | tuple):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
