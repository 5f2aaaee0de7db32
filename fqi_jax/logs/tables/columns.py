"""One Arrow column: from other libraries' values, and as objects, text or labels."""

import datetime
import json
import numbers
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from fqi_jax.logs.tables.labels import Labels
from fqi_jax.logs.tables.thresholds import SCREENED, SHORT_DECIMAL

Column: TypeAlias = pa.ChunkedArray

MIXED = pa.struct({"as text": pa.string(), "as number": pa.float64()})
"""For cells of several types. One that is stored as a number has no decimal mark to misread."""


def of(values: Any) -> Column:
    """From a column of any data frame, an array or a list. More axes give a list in each cell."""
    if isinstance(values, pa.Array | Column) or type(values).__module__.startswith("polars"):
        return pa.chunked_array([values] if isinstance(values, pa.Array) else values)
    if not hasattr(values, "dtype") or np.ndim(values) != 1:
        cells = np.atleast_1d(np.asarray(values, None if hasattr(values, "dtype") else object))
        return of_objects(cells.tolist())
    try:
        if values.dtype != object:
            return of(pa.array(values if hasattr(values, "index") else np.asarray(values)))
    except pa.ArrowException:  # such as categories of several types
        pass
    return of_objects(list(values))


def of_objects(cells: Sequence[Any]) -> Column:
    kinds = set(map(type, cells))
    if datetime.date in kinds and any(issubclass(x, datetime.datetime) for x in kinds):
        # A workbook gives midnight as a date, after which Arrow would drop the others' times.
        midnight = datetime.time()
        cells = [
            datetime.datetime.combine(x, midnight) if type(x) is datetime.date else x for x in cells
        ]
    try:
        return of(pa.array(cells, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError):
        stored = (isinstance(x, numbers.Real) and not isinstance(x, bool) for x in cells)
        pairs = zip(cells, stored, strict=True)
        both = [(None if x is None else text_of(x), float(x) if y else None) for x, y in pairs]
        return of(pa.array(both, MIXED))


def plain(column: Column) -> Column:
    """In a type that Arrow's functions take."""
    if column.type == MIXED:
        return column.flatten()[0]
    if types.is_dictionary(column.type):
        return pa.chunked_array(
            [plain(of(x.dictionary)).combine_chunks().take(x.indices) for x in column.chunks],
            None if column.chunks else column.type.value_type,
        )
    views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return column.cast(views[column.type]) if column.type in views else column


def is_text(column: Column) -> bool:
    return plain(column[:1]).type in (pa.string(), pa.large_string())


def is_number(column: Column) -> bool:
    kind = plain(column[:1]).type
    return types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)


def as_written(column: Column) -> Column:
    """Single precision's 0.1 as the 0.1 of the same table's CSV, and not as 0.10000000149."""
    if column.type != pa.float32():
        return column
    lengths = pc.utf8_length(column[:SCREENED].cast(pa.string())).to_numpy()
    if not (lengths > SHORT_DECIMAL).all():  # measurements are not worth the time
        column = column.cast(pa.string())
    return column.cast(pa.float64())


def objects(column: Column) -> Iterator[Any]:
    """A few at first, since a caller may need no more."""
    start = 0
    while start < len(column):
        stop = start + min(max(start, 1), SCREENED**2)
        yield from plain(column[start:stop]).to_pylist(maps_as_pydicts="lossy")
        start = stop


def texts(column: Column) -> Column:
    """Nulls stay. Arrow would write a span of time with no unit, and bytes need not be text."""
    kind = (column := plain(column)).type
    known = types.is_null, types.is_boolean, types.is_timestamp, types.is_date
    if is_text(column) or is_number(column) or any(test(kind) for test in known):
        return column.cast(pa.string())
    return of(pa.array([None if x is None else text_of(x) for x in objects(column)], pa.string()))


def labels(column: Column) -> Labels:
    column = as_written(plain(column))
    if types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        column = texts(column)
    values = pc.unique(column)
    codes = pc.index_in(column, values).to_numpy()
    return Labels(codes, [text_of(x).strip() for x in values.to_pylist()]).tidied()


def blanks(column: Column) -> np.ndarray:
    column = plain(column)
    nulls = column.is_null(nan_is_null=True).to_numpy()
    return nulls | mask_of(column, r"^\s*$") if is_text(column) else nulls


def mask_of(cells: Column, pattern: str) -> np.ndarray:
    """Which cells of text have a match."""
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy()


def text_of(cell: Any) -> str:
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, dict | list | np.ndarray):
        return json.dumps(cell, ensure_ascii=False, default=for_json)
    if isinstance(cell, bytes):
        # A binary id is written in hexadecimal, since text would lose any spaces at its ends.
        text = cell.decode(errors="surrogateescape")
        readable = text == text.strip() and "".join(text.split()).isprintable()
        return text if readable else f"0x{cell.hex()}"
    text = str(cell)
    return "" if text in ("None", "nan", "NaT", "<NA>") else text


def for_json(cell: Any) -> Any:
    """What JSON can hold of a value that it does not know."""
    return cell.tolist() if isinstance(cell, np.ndarray | np.generic) else text_of(cell)
