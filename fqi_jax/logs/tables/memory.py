"""Tables that are in memory already."""

import functools
from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from fqi_jax.logs.tables import columns
from fqi_jax.logs.tables.table import Part, check_size

NAME = "the table"


def in_memory(source: Any, names: Sequence[str]) -> Part:
    """From a data frame, a mapping of columns, a list of mappings, or rows of `names`."""
    source = _named(source, names)
    if isinstance(source, Mapping) or hasattr(source, "columns"):
        keys = list(getattr(source, "column_names", getattr(source, "columns", source)))
        check_size(NAME, 0, len(keys))
        if not keys and hasattr(source, "columns"):  # the rows of a policy with no state
            return Part(NAME, [], [], len(source))
        by_place = isinstance(source, pa.Table | pa.RecordBatch)  # whose names may repeat
        given: list[Any] = source.columns if by_place else [source[key] for key in keys]
        for name, dates in _dates_in_the_index(source).items():
            keys, given = ([*keys, name], [*given, dates]) if name not in keys else (keys, given)
        lengths = {len(x) if isinstance(x, Sized) and not isinstance(x, str) else 1 for x in given}
        if len(lengths) != 1:
            raise ValueError("the table must have columns of one length, with one value per cell")
        lazy: list[Any] = [functools.cache(functools.partial(columns.of, x)) for x in given]
        return Part(NAME, list(map(str, keys)), lazy, lengths.pop())
    rows = np.atleast_1d(np.asarray(source, None if hasattr(source, "__array__") else object))
    if rows.ndim == 1 and not any(map(np.ndim, rows[:1])):  # one row, or the only column
        rows = rows[None] if len(names) > 1 and len(rows) else rows.reshape(-1, len(names) or 1)
    if not names or rows.shape[1:] != (len(names),):
        wanted = f", or rows of {', '.join(names)}" if names else ""
        raise ValueError(f"expected a path, a data frame or a mapping of columns{wanted}")
    return Part(NAME, list(names), list(map(columns.of, rows.T)), len(rows))


def _named(source: Any, names: Sequence[str]) -> Any:
    """Rows that name their own cells, as a frame or a mapping. Anything else, as it is."""
    if isinstance(source, list | tuple) and source and isinstance(source[0], Mapping):
        keys = dict.fromkeys(key for row in source for key in row)
        return {key: [row.get(key) for row in source] for key in keys}
    if hasattr(type(source), "scanner"):  # one of PyArrow's data sets
        return source.to_table()
    if hasattr(type(source), "sink_parquet"):  # Polars' lazy frame
        return source.collect()
    if hasattr(type(source), "fetchall"):  # a DuckDB relation
        return pa.table(source)
    if isinstance(source, np.ndarray) and source.dtype.names:
        return {key: source[key] for key in source.dtype.names}
    if names and getattr(source, "ndim", 0) == 1 and hasattr(source, "keys"):  # a frame's row?
        index = source.keys()
        known = {str(key).casefold() for key in index} if index.dtype.kind == "O" else set()
        if all(name.casefold() in known for name in names):
            return dict(source)
    return source


def _dates_in_the_index(source: Any) -> dict[str, Any]:
    """That is where pandas keeps a calendar."""
    index: Any = getattr(source, "index", None)
    levels = (index.get_level_values(at) for at in range(getattr(index, "nlevels", 0)))
    stamped = (x.to_timestamp() if hasattr(x, "to_timestamp") else x for x in levels)  # of periods
    return {x.name or "index": x.to_series() for x in stamped if x.dtype.kind == "M"}
