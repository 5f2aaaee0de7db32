"""Tables that are in memory already."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Self

import numpy as np

from fqi_jax.logs.readers.base import Labels, Table


class ArrayTable(Table):
    def __init__(self, name: str, columns: Sequence[str], arrays: Sequence[np.ndarray]) -> None:
        super().__init__(name, columns)
        if len({x.shape for x in arrays}) != 1 or arrays[0].ndim != 1:
            raise ValueError(f"{name} must have columns of one length, with one value per cell")
        self.arrays = arrays

    @classmethod
    def of(cls, source: Any, names: Sequence[str]) -> Self:
        """From a data frame, a mapping of columns, a list of mappings, or rows of `names`."""
        source = _named(source, names)
        if isinstance(source, Mapping) or hasattr(source, "columns"):
            keys = list(getattr(source, "column_names", getattr(source, "columns", source)))
            return cls("the table", list(map(str, keys)), [_array(source[key]) for key in keys])
        rows = _array(source)
        if rows.ndim == 1 and not any(
            map(np.ndim, rows[:1])
        ):  # one row, or the values of the only column
            rows = rows[None] if len(names) > 1 and len(rows) else rows.reshape(-1, len(names) or 1)
        if not names or rows.shape[1:] != (len(names),):
            wanted = f", or rows of {', '.join(names)}" if names else ""
            raise ValueError(f"expected a path, a data frame or a mapping of columns{wanted}")
        return cls("the table", names, list(rows.T))

    def numbers(self, columns: Sequence[int], times: bool = False) -> list[np.ndarray]:
        return [self._numbers(column, times) for column in columns]

    def _numbers(self, column: int, times: bool) -> np.ndarray:
        if self.arrays[column].dtype.kind in "iuf":
            return self.arrays[column].astype(float)
        if times and self.arrays[column].dtype.kind == "m":
            return self.arrays[column] / np.timedelta64(1, "s")
        (cells,) = self.labels([column])
        return np.array([_number(name, times) for name in cells.names])[cells.codes]

    def labels(self, columns: Sequence[int]) -> list[Labels]:
        return [Labels.of(map(_text, self.arrays[column])) for column in columns]

    def rows(self) -> Iterator[Sequence[Any]]:
        return zip(*(map(_text, array) for array in self.arrays), strict=True)


def _named(source: Any, names: Sequence[str]) -> Any:
    """Rows that name their own cells, as a mapping of columns. Anything else, as it is."""
    if isinstance(source, list | tuple) and source and isinstance(source[0], Mapping):
        keys = dict.fromkeys(key for row in source for key in row)
        return {key: [row.get(key) for row in source] for key in keys}
    if isinstance(source, np.ndarray) and source.dtype.names:
        return {key: source[key] for key in source.dtype.names}
    if hasattr(type(source), "fetchall") and hasattr(source, "columns"):  # a DuckDB relation
        rows = source.fetchall()
        return {key: [row[i] for row in rows] for i, key in enumerate(source.columns)}
    if names and getattr(source, "ndim", 0) == 1 and hasattr(source, "keys"):  # a frame's row?
        index = source.keys()
        known = {str(key).casefold() for key in index} if index.dtype.kind == "O" else set()
        if all(name.casefold() in known for name in names):
            return dict(source)
    return source


def _array(values: Any) -> np.ndarray:
    return np.atleast_1d(np.asarray(values, None if hasattr(values, "__array__") else object))


def _text(cell: Any) -> str:
    text = str(cell)
    return "" if not isinstance(cell, str) and text in ("None", "nan", "NaT", "<NA>") else text


def _number(text: str, times: bool) -> float:
    try:
        if times and text[4:5] == "-":
            time = datetime.fromisoformat(text)
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
        return float(text)
    except ValueError:
        return np.nan
