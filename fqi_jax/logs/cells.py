"""What a column's cells mean: numbers, categories, actions or flags."""

import re
import unicodedata
import warnings
from collections.abc import Sequence

import numpy as np

from fqi_jax.logs.readers.base import Labels, Table, label_key
from fqi_jax.status import FitWarning

Column = np.ndarray | Labels
Part = tuple[int, np.ndarray]
"""A column of the table, and a mask of the rows that matter."""

NOT_A_NUMBER = "is not a finite number written like -1234.5"
MAX_ACTIONS, MAX_COST = 1000, 1e15

_LIKE_A_NUMBER = re.compile(r"['(]?[-+\u2212$€£\s]*[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?[%$€£)-]?")
_WITH_A_UNIT = re.compile(r"[-+]?\d+[.,]\d+\s*°?[^\W\d][\w/]*")
_VECTOR = re.compile(r"[\[(](?=.*\d\.)(?=.*[,\s])[-+\d\s,.eE\[\]]*[\])]", re.DOTALL)
_IDENTIFIER = re.compile(r"0\d+|-?\d{16,}")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"}
_FLAGS = dict.fromkeys(("1", "true", "t", "yes", "y"), True)
_FLAGS |= dict.fromkeys(("0", "false", "f", "no", "n"), False)


def _like_a_number(text: str) -> bool:
    is_pair = text.startswith("(") and "," in text and "." not in text  # a grid's (1, 2)
    return bool(_LIKE_A_NUMBER.fullmatch(text)) and not is_pair


def flags(table: Table, column: int, cells: Labels, needed: np.ndarray) -> np.ndarray:
    meaning = np.array([_FLAGS.get(label_key(name).lower(), -1) for name in cells.names], int)
    table.require(column, needed & (meaning[cells.codes] < 0), "is not 0, 1, true or false")
    return meaning[cells.codes] == 1


def costs(table: Table, column: int, needed: np.ndarray, acted: np.ndarray) -> np.ndarray:
    """Numbers, or a column of true and false as 1 and 0. They belong to the row's own action."""
    (values,) = table.numbers([column])
    if np.isnan(values[needed]).all():
        (cells,) = table.labels([column])
        values = np.array([0, 1, np.nan])[cells.among(["false", "true"])]
    rule = f"{NOT_A_NUMBER}, of size at most {MAX_COST:g}"
    table.require(column, needed & ~(np.abs(values) <= MAX_COST), rule)
    if (lost := ~acted & (np.abs(values) > 0)).any():
        where = f"{table.position(int(lost.argmax()))}, which has no action"
        _warn(table, column, f"is ignored in {where}: put each amount in the row of its action")
    return values


def actions(table: Table, column: int, cells: Labels) -> np.ndarray:
    """Which rows have an action. Among numbers, words such as NA mean none."""
    words = [name for name in cells.names if not _like_a_number(name)]
    strays = [word for word in words if word.lower() not in _MISSING - {"none"}]
    if len(cells.names) > MAX_ACTIONS + ("" in words):
        found = f"column {table.columns[column]!r} has {len(cells.names):,} different actions"
        raise ValueError(f"{table.name}: {found}; the limit is {MAX_ACTIONS:,}")
    if len(words) == len(cells.names) or strays:
        if len(words) < len(cells.names):
            _warn(table, column, f"has numbers and words: {strays[0]!r} is taken as an action")
        _warn_of_spellings(table, column, cells)
        warn_of_missing(table, column, cells)
        return cells.mask(bool)
    _warn_of_spellings(table, column, cells)
    return cells.mask(_like_a_number)


def states(
    table: Table, groups: Sequence[Sequence[Part]], categorical: Sequence[bool | None]
) -> list[Column]:
    """Each group's cells, joined. Where `categorical` is None, the cells decide."""
    columns = sorted({column for group in groups for column, _ in group})
    numbers = dict(zip(columns, table.numbers(columns), strict=True))
    pooled = [np.concatenate([numbers[column][rows] for column, rows in g]) for g in groups]
    # A lone column of whole numbers may hold identifiers, which floats would merge.
    alone = len(groups) == 1 and bool((pooled[0] == np.round(pooled[0])).all())
    as_text = [
        kind or (kind is None and (alone or not np.isfinite(values).all()))
        for kind, values in zip(categorical, pooled, strict=True)
    ]
    columns = [column for i, group in enumerate(groups) if as_text[i] for column, _ in group]
    texts = dict(zip(columns, table.labels(columns), strict=True))

    def read(i: int, group: Sequence[Part]) -> Column:
        hint = "; if the column holds labels, name it in `categorical`" * (categorical[i] is None)
        if as_text[i]:
            labels = Labels.join([texts[column].take(rows) for column, rows in group])
            if categorical[i] or _are_categories(labels):
                for column, rows in group:
                    table.require(column, rows & ~texts[column].mask(bool), "")
                _warn_of_spellings(table, group[0][0], labels)
                if categorical[i] is None:
                    warn_of_missing(table, group[0][0], labels)
                return labels
            rule = f"holds several numbers: give each a column of its own{hint}"
            for column, rows in group:
                table.require(column, rows & texts[column].mask(_VECTOR.fullmatch), rule)
        for column, rows in group:
            table.require(column, rows & ~np.isfinite(numbers[column]), NOT_A_NUMBER + hint)
        return pooled[i]

    return [read(i, group) for i, group in enumerate(groups)]


def _are_categories(cells: Labels) -> bool:
    """Numbers with a few stray words are a mistake; words with a few numbers are labels."""
    names = cells.names
    if all(name.removeprefix("-").isdecimal() for name in names):
        return any(map(_IDENTIFIER.fullmatch, names))
    given = np.array([name.lower() not in _MISSING for name in names])
    numeric = np.array(
        [
            bool(_like_a_number(x) or _WITH_A_UNIT.fullmatch(x) or _VECTOR.fullmatch(x))
            for x in names
        ]
    )
    # Few of the labels, and few of the rows: a column of 0 and 1 has only two numbers.
    return not numeric.any() or all(
        2 * numeric[x].sum() < given[x].sum() for x in (slice(None), cells.codes)
    )


def warn_of_missing(table: Table, column: int, cells: Labels) -> None:
    for name in cells.names:
        if name.lower() in _MISSING and name.lower() not in ("", "none"):
            _warn(table, column, f"has {name!r}, which is taken as a label, not as a missing value")
            return


def _warn_of_spellings(table: Table, column: int, cells: Labels) -> None:
    seen: dict[str, str] = {}
    for name in cells.names:
        plain = " ".join(unicodedata.normalize("NFKC", label_key(name)).casefold().split())
        if (other := seen.setdefault(plain.removesuffix(".").rstrip("\0"), name)) != name and other:
            _warn(table, column, f"has both {other!r} and {name!r}, which are kept apart")
            return


def _warn(table: Table, column: int, text: str) -> None:
    warnings.warn(f"column {table.columns[column]!r} {text}", FitWarning, stacklevel=2)
