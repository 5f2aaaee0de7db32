"""One Arrow column: from other libraries' values, and as objects, text or labels."""

import contextlib
import datetime
import decimal
import json
import math
import numbers
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from fqi_jax.logs.tables.labels import Labels
from fqi_jax.logs.tables.thresholds import SCREENED, SHORT_DECIMAL

Column: TypeAlias = pa.ChunkedArray

MIXED = pa.struct({"as text": pa.string(), "as JSON": pa.string()})
"""For cells that share no type of Arrow's. A number, boolean, list or object is kept as JSON,
where there is no decimal mark to misread, and also as text if its label is spelled otherwise."""

# Arrow converts between these, such as a number to a date, and gives objects each other's keys.
# The first match counts: a boolean and NumPy's span of time are also integers.
_FAMILIES = (
    str, bytes, bool | np.bool_, np.timedelta64, np.float32, int | float | np.integer,
    decimal.Decimal, datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.ndarray,
)  # fmt: skip
_JSON_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")


def of(values: Any) -> Column:
    """From a column of any data frame, an array or a list. More axes give a list in each cell."""
    if isinstance(values, pa.Array | Column):
        return pa.chunked_array([values] if isinstance(values, pa.Array) else values)
    # Of these, Arrow would hold what is stored, such as an address or a count of months.
    opaque = ("object", "period", "interval", "int128")
    is_opaque = str(dtype := getattr(values, "dtype", None)).lower().startswith(opaque)
    if type(values).__module__.startswith("polars"):
        return of_objects(values.to_list()) if is_opaque else of(values.to_arrow())
    if dtype is None or np.ndim(values) != 1:
        cells = np.atleast_1d(np.asarray(values, object if dtype is None else None))
        return of_objects(cells.tolist() if cells.dtype == object else list(cells))
    if is_opaque:
        return of_objects(list(values))
    if hasattr(dtype, "categories"):
        names, codes = of(dtype.categories), np.asarray(getattr(values, "cat", values).codes)
        codes = pa.array(codes, mask=codes < 0)
        if not dtype.ordered:
            return names.take(codes)
        return of(
            pa.DictionaryArray.from_arrays(codes, plain(names).combine_chunks(), ordered=True)
        )
    with contextlib.suppress(pa.ArrowException, TypeError):
        if not hasattr(values, "isna") and (values := np.asarray(values)).dtype.kind == "m":
            values = values.astype(np.promote_types(dtype, "m8[s]"))  # Arrow has no longer unit
        return of(pa.array(values, from_pandas=True))
    return of_objects(list(values))


def of_objects(cells: Sequence[Any]) -> Column:
    kinds = {
        x for x in set(map(type, cells)) if x.__name__ not in ("NoneType", "NAType", "NaTType")
    }
    if float in kinds and not any(type(x) is float and not math.isnan(x) for x in cells):
        kinds.remove(float)  # pandas' blank
    families = {next((x for x in _FAMILIES if issubclass(kind, x)), None) for kind in kinds}
    if len(families) <= 1 and None not in families:
        if datetime.date in kinds and len(kinds) > 1:
            # A workbook gives midnight as a date, after which Arrow would drop the others' times.
            join, midnight = datetime.datetime.combine, datetime.time()
            cells = [join(x, midnight) if type(x) is datetime.date else x for x in cells]
        with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
            return of(pa.array(cells, from_pandas=True))
    return of(pa.array(list(map(_mixed, cells)), MIXED))


def _mixed(cell: Any) -> tuple[str | None, str | None]:
    text = None if cell is None else text_of(cell)
    if isinstance(cell, bool | np.bool_ | tuple):
        return text, json.dumps(cell, default=for_json)
    is_json = isinstance(cell, numbers.Number) and _JSON_NUMBER.fullmatch(str(text))
    return (None, text) if is_json or isinstance(cell, dict | list | np.ndarray) else (text, None)


def plain(column: Column) -> Column:
    """In a type that Arrow's functions take."""
    if column.type == MIXED:
        return pc.coalesce(*column.flatten())
    if isinstance(column.type, pa.JsonType):
        return column.cast(pa.string())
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
        some = column[start : (start := start + min(max(start, 1), SCREENED**2))]
        if some.type == MIXED:
            pairs = zip(*(x.to_pylist() for x in some.flatten()), strict=True)
            yield from (text if value is None else json.loads(value) for text, value in pairs)
            continue
        try:
            yield from plain(some).to_pylist(maps_as_pydicts="lossy")
        except OverflowError:
            raise ValueError(f"a time of type {some.type} is outside the years 1 to 9999") from None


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
    # Saved policies hold spans of time as NumPy spells them.
    spans = types.is_duration(column.type)
    cells = values.to_numpy(zero_copy_only=False) if spans else values.to_pylist()
    return Labels(codes, [text_of(x).strip() for x in cells]).tidied()


def blanks(column: Column) -> np.ndarray:
    column = plain(column)
    nulls = column.is_null(nan_is_null=True).to_numpy()
    return nulls | mask_of(column, r"^[\s\pZ]*$") if is_text(column) else nulls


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
