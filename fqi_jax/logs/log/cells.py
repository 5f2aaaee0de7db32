"""What a column's cells mean: numbers, categories or flags."""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from pyarrow import types

from fqi_jax.logs import SECONDS
from fqi_jax.logs.log.thresholds import LARGEST, OFFSET, SAMPLED
from fqi_jax.logs.tables import Labels, Table
from fqi_jax.logs.tables.labels import MISSING, label_key, name_key

Column = np.ndarray | Labels
"""A state column. A blank is NaN among numbers, and "" among labels."""

Selection = tuple[str, np.ndarray]
"""A column of the table, and a mask of the rows that matter."""

NOT_A_NUMBER = "is not a finite number written like -1234.5"

_LIKE_A_NUMBER = re.compile(r"['(]?[-+\u2212$€£\s]*[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?[%$€£)-]?")
_WITH_A_UNIT = re.compile(r"[-+]?\d+[.,]\d+\s*°?[^\W\d][\w/]*")
_VECTOR = re.compile(r"[\[(](?=.*\d\.)(?=.*[,\s])[-+\d\s,.eE\[\]]*[\])]", re.DOTALL)
_IDENTIFIER = re.compile(r"0\d+|-?\d{16,}")
# Spreadsheets turn to this form at twelve digits. R writes 100000 as 1e+05, and loses nothing.
_ROUNDED = re.compile(r"-?\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)|-?\d{16,}\.0")
_SHEET_ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+(1[1-9]|2\d)")
_SHEET_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|#{2,})")
_FLAGS = dict.fromkeys(("1", "true", "t", "yes", "y"), True)
_FLAGS |= dict.fromkeys(("0", "false", "f", "no", "n"), False)


def like_a_number(text: str) -> bool:
    is_pair = text.startswith("(") and "," in text and "." not in text  # a grid's (1, 2)
    return bool(_LIKE_A_NUMBER.fullmatch(text)) and not is_pair


def flags(table: Table, column: str | None, needed: np.ndarray) -> np.ndarray:
    if column is None:
        return np.zeros(len(table), bool)
    meaning = _as_flags(table.labels(column))
    table.require(column, needed & np.isnan(meaning), "is not 0, 1, true or false")
    return meaning == 1


def _as_flags(cells: Labels) -> np.ndarray:
    meaning = [_FLAGS.get(label_key(name).lower(), np.nan) for name in cells.names]
    return np.array(meaning, float)[cells.codes]


def ids(table: Table, column: str) -> tuple[np.ndarray, np.ndarray]:
    """For each row's id: a number from 0, and a hash that is the same in any file."""
    if (given := table.exact(column)) is not None and given.dtype.kind in "iu":
        values, codes = np.unique(given, return_inverse=True)
        names = list(map(str, values.tolist()))
    else:
        codes, names = labels = exact_labels(table, column)
        table.require(column, ~labels.mask(bool), "")
        note_missing(table, column, labels, joins_rows=True)
        names = list(map(label_key, names))
    return codes, np.fromiter(map(zlib.crc32, map(str.encode, names)), np.uint32)[codes]


def exact_labels(table: Table, column: str) -> Labels:
    """Of identifiers, which are refused if floating point has had their last digits."""
    labels = table.labels(column)
    rounded = labels.mask(_ROUNDED.fullmatch)
    if (
        all(map(types.is_floating, table.types(column)))
        and (given := table.exact(column)) is not None
    ):
        rounded = np.spacing(np.abs(given)) > 1
    rule = "has been rounded, so different ids may have merged: export the column as text"
    table.require(column, rounded, rule)
    return labels


def outcomes(table: Table, column: str) -> np.ndarray:
    """Numbers; or yes and no, however they are spelled, as 1 and 0. All else is NaN."""
    values = table.numbers(column)
    if np.isnan(values).any() and np.isin(values[~np.isnan(values)], (0, 1)).all():
        return np.where(np.isnan(values), _as_flags(table.labels(column)), values)
    return values


def costs(table: Table, column: str, needed: np.ndarray) -> np.ndarray:
    values, rule = outcomes(table, column), f"{NOT_A_NUMBER}, of size at most {LARGEST:g}"
    return _checked(table, column, values, np.abs(values) <= LARGEST, needed, rule)


def weights(table: Table, column: str, needed: np.ndarray) -> np.ndarray:
    values, rule = table.numbers(column), f"is not a number from 0 to {LARGEST:g}"
    return _checked(table, column, values, (values >= 0) & (values <= LARGEST), needed, rule)


def durations(table: Table, column: str, needed: np.ndarray, unit: str | None) -> np.ndarray:
    """A span of time counts in the `unit`. A number counts as it is."""
    plain = [x for x in table.parts if not types.is_duration(x.column(column).type)]
    if len(plain) == len(table.parts):
        return weights(table, column, needed)
    if numeric := [part.name for part in plain if np.isfinite(part.numbers(column)).any()]:
        cause = "holds numbers, but spans of time in another file: give them all one type"
        raise ValueError(f"{numeric[0]}: column {column!r} {cause}")
    if unit is None:
        cause = "holds spans of time: name the unit of `discount`, as `duration_unit='days'`"
        raise ValueError(f"{table.name}: column {column!r} {cause}")
    return weights(table, column, needed) / SECONDS[unit]


def probabilities(table: Table, column: str, needed: np.ndarray) -> np.ndarray:
    values, rule = table.numbers(column), "is not a probability above 0 and at most 1"
    table.require(column, needed & ~(valid := (values > 0) & (values <= 1 + 1e-6)), rule)
    return np.where(valid, values, np.nan)


def _checked(
    table: Table, column: str, values: np.ndarray, valid: np.ndarray, needed: np.ndarray, rule: str
) -> np.ndarray:
    """Amounts, with NaN where one that is not `needed` is not `valid`."""
    if any(name_key(column) in part.merged for part in table.parts):
        cause = "has merged cells, whose amount may be each row's or their sum: unmerge them"
        raise ValueError(f"{table.name}: column {column!r} {cause}")
    table.require(column, needed & ~valid, rule)
    return np.where(valid, values, np.nan)


def states(
    table: Table, groups: Sequence[Sequence[Selection]], categorical: Sequence[bool | None],
    compact: bool = False,
) -> list[Column]:  # fmt: skip
    """Each group's cells, joined. Where `categorical` is None, the cells decide."""
    alone = len(groups) == 1
    found = (_state(table, *pair, alone) for pair in zip(groups, categorical, strict=False))
    return list(map(_compact, found) if compact else found)


def _compact(column: Column) -> Column:
    """In single precision, if that is exact; or for measurements, which a model rounds as much."""
    if isinstance(column, Labels):
        return column
    with np.errstate(over="ignore"):
        single = column.astype(np.float32)
    if np.array_equal(single, column, equal_nan=True):
        return single
    some = np.unique(column[:: len(column) // SAMPLED + 1])
    low, middle, high = np.nanquantile(np.append(some, 0), [0.25, 0.5, 0.75])
    measured = 2 * len(some) > SAMPLED and abs(middle) < OFFSET * (high - low)
    in_range = high - low > 1 / LARGEST and not np.isinf(single).any()
    return single if measured and in_range else column


def no_state(rows: int) -> list[Column]:
    return [Labels(np.zeros(rows, np.int32), [""])]


def _state(
    table: Table, group: Sequence[Selection], categorical: bool | None, alone: bool
) -> Column:
    first = group[0][0]

    def labels() -> Labels:
        read = exact_labels if categorical else Table.labels
        return Labels.join([read(table, column).take(rows) for column, rows in group])

    if categorical:
        note_spellings(table, first, found := labels())
        return found
    numbers = [table.numbers(column) for column, _ in group]
    pooled = np.concatenate([x[rows] for x, (_, rows) in zip(numbers, group, strict=True)])
    given = pooled[~np.isnan(pooled)]
    # Whole numbers may be identifiers, which floats would merge.
    may_be_text = len(given) < len(pooled) or (given == np.round(given)).all()
    if may_be_text and len(given) and np.abs(given).max() < LARGEST:
        may_be_text = not all(_is_amount(x) for column, _ in group for x in table.types(column))
    if categorical is None and may_be_text:
        if _are_categories(found := labels(), alone):
            note_spellings(table, first, found)
            note_missing(table, first, found)
            return found
        if all(map(_SHEET_ROUNDED.fullmatch, filter(None, found.names))):
            table.note("rounded-numbers", quote=max(found.names), column=first)
    hint = "; if the column holds labels, name it in `categorical`" * (categorical is None)
    for values, (column, rows) in zip(numbers, group, strict=True):
        if (faulty := rows & ~np.isfinite(values)).any():
            faulty &= table.labels(column).mask(lambda cell: cell.lower() not in MISSING)
            table.require(column, faulty, NOT_A_NUMBER + hint)
    return pooled


def _is_amount(kind: Any) -> bool:
    return types.is_integer(kind) or types.is_floating(kind) or types.is_duration(kind)


def _are_categories(cells: Labels, alone: bool) -> bool:
    """Numbers with a few stray words are a mistake; words with a few numbers are labels. Beside
    other columns, leading zeros may only pad an amount, unless they tell two cells apart."""
    names = cells.names
    given = np.array([name.lower() not in MISSING for name in names])
    filled = np.array(names, object)[given]
    if all(name.removeprefix("-").isdecimal() for name in filled):
        digits = [name.lstrip("0") for name in filled]
        merge = len(set(digits)) < len(digits)
        return not digits or merge or any(map(_IDENTIFIER.fullmatch, names if alone else digits))
    numeric = np.array(
        [bool(like_a_number(x) or _WITH_A_UNIT.fullmatch(x) or _VECTOR.fullmatch(x)) for x in names]
    )
    # Few of the labels, and few of the rows: a column of 0 and 1 has only two numbers.
    return not numeric.any() or all(
        2 * numeric[x].sum() < given[x].sum() for x in (slice(None), cells.codes)
    )


def length(column: Column) -> int:
    return len(column.codes if isinstance(column, Labels) else column)


def joined(first: Column, second: Column) -> Column:
    if isinstance(first, Labels) and isinstance(second, Labels):
        return Labels.join([first, second])
    assert isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return np.append(first, second)


def levels_of(column: Column) -> np.ndarray:
    """Equal cells get equal numbers, from 0 up."""
    return column.codes if isinstance(column, Labels) else np.unique(column, return_inverse=True)[1]


def positions(column: Column, levels: list[Any]) -> np.ndarray:
    """Each cell's position in `levels`, which are labels or sorted numbers, or -1."""
    if isinstance(column, Labels):
        return column.among(levels)
    found = _places(column, known := np.array(levels, float))
    # One file may have a fraction in single precision, and another in double.
    if (lost := (found < 0) & (column % 1 > 0)).any():
        with np.errstate(over="ignore"):
            found[lost] = _places(column[lost].astype(np.float32), known.astype(np.float32))
    return found


def _places(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    place = np.searchsorted(known, values).clip(max=len(known) - 1)
    same = (known[place] == values) | (np.isnan(known[place]) & np.isnan(values))
    return np.where(same, place, -1)


def row_numbers(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Equal rows of codes get equal numbers, from 0 up. Codes are at least -2."""
    numbers = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        numbers = np.unique(numbers * (column.max(initial=0) + 3) + column, return_inverse=True)[1]
    return numbers


def note_missing(table: Table, column: str, cells: Labels, joins_rows: bool = False) -> None:
    for name in cells.names:
        if name.lower() in MISSING - {"", "none"} or _SHEET_ERROR.fullmatch(name):
            return table.note(
                "missing-as-label", quote=repr(name), column=column, minor=not joins_rows
            )
    return None


def note_spellings(table: Table, column: str, cells: Labels) -> None:
    seen: dict[str, str] = {}
    for name in cells.names:
        plain = " ".join(unicodedata.normalize("NFKC", label_key(name)).casefold().split())
        if (other := seen.setdefault(plain.removesuffix(".").rstrip("\0"), name)) != name and other:
            return table.note("spellings", quote=f"{other!r} and {name!r}", column=column)
    return None
