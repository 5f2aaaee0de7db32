"""What every table provides: its columns as numbers or as labels, and where a row stands."""

import abc
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

MAX_COLUMNS = 10_000

_DECIMAL = re.compile(r"(?:\+|(-))?(?=\.?\d)(0|[1-9]\d*)?(?:\.(\d*?)0*)?")


def label_key(text: str) -> str:
    """Spellings of one label share a key: 1 and 1.0, or True and true. 01 stays apart from 1."""
    if match := _DECIMAL.fullmatch(text):
        digits = f"{match[2] or 0}.{match[3] or ''}".removesuffix(".")
        return digits if digits == "0" else (match[1] or "") + digits
    return text.lower() if text.lower() in ("true", "false") else unicodedata.normalize("NFC", text)


def _code_key(text: str) -> str:
    """Also keeps 1.10 apart from 1.1, as codes and identifiers must be."""
    key = label_key(text)
    return key + text[len(text.rstrip("0")) :] if "." in key and _DECIMAL.fullmatch(key) else key


class Labels(NamedTuple):
    """A column of text. An empty cell is the label ""."""

    codes: np.ndarray  # [N], into `names`
    names: list[str]  # as first spelled

    @classmethod
    def of(cls, cells: Iterable[str]) -> Self:
        seen: dict[str, int] = {}
        codes = np.fromiter((seen.setdefault(cell, len(seen)) for cell in cells), np.int32)
        return cls(codes, [name.strip() for name in seen]).tidied()

    @classmethod
    def join(cls, parts: Sequence["Labels"]) -> Self:
        starts = np.cumsum([0, *(len(part.names) for part in parts)])
        codes = [part.codes + start for part, start in zip(parts, starts, strict=False)]
        return cls(np.concatenate(codes), [name for part in parts for name in part.names]).tidied()

    def tidied(self) -> Self:
        """Without unused or repeated labels, and sorted, so that the rows' order plays no part."""
        used = np.flatnonzero(np.bincount(self.codes, minlength=len(self.names))).tolist()
        keys = [_code_key(self.names[code]) for code in used]
        spelling = {key: self.names[code] for key, code in zip(keys[::-1], used[::-1], strict=True)}
        place = {key: code for code, key in enumerate(sorted(spelling, key=_numbers_first))}
        recode = np.zeros(len(self.names), np.int32)
        recode[used] = [place[key] for key in keys]
        return type(self)(recode[self.codes], [spelling[key] for key in place])

    def take(self, rows: Any) -> Self:
        return type(self)(self.codes[rows], self.names).tidied()

    def among(self, names: Sequence[str]) -> np.ndarray:
        """Each cell's position in `names`, or -1. 0.50 finds 0.5 where there is no 0.50."""
        place = {key(x): code for key in (label_key, _code_key) for code, x in enumerate(names)}
        found = [place.get(_code_key(x), place.get(label_key(x), -1)) for x in self.names]
        return np.array(found, int)[self.codes]

    def mask(self, test: Any) -> np.ndarray:
        return np.array([bool(test(name)) for name in self.names], bool)[self.codes]


def _numbers_first(key: str) -> tuple[float, str]:
    return float(key) if _DECIMAL.fullmatch(key) else np.inf, key


class Table(abc.ABC):
    """Rows whose cells are all empty are not part of it; `empty_rows` counts them."""

    def __init__(self, name: str, columns: Sequence[str]) -> None:
        if len(columns) > MAX_COLUMNS:
            raise ValueError(f"{name} has {len(columns):,} columns; the limit is {MAX_COLUMNS:,}")
        self.name, self.columns = name, list(columns)
        self.empty_rows = 0
        self.roles: dict[str, Any] = {}  # those that the format itself fixes

    @abc.abstractmethod
    def numbers(self, columns: Sequence[int], times: bool = False) -> list[np.ndarray]:
        """Float64, and NaN where a cell is no number. With `times`, ISO dates count too."""

    @abc.abstractmethod
    def labels(self, columns: Sequence[int]) -> list[Labels]: ...

    @abc.abstractmethod
    def rows(self) -> Iterator[Sequence[Any]]:
        """Every row's cells, as they are."""

    def position(self, row: int) -> str:
        return f"row {row + 1}"

    def find(self, name: str) -> int:
        """The column called `name`: exactly, or else regardless of case."""
        for fold in (str, str.casefold):
            wanted = fold(label_key(name.strip()))
            found = [i for i, x in enumerate(self.columns) if fold(label_key(x.strip())) == wanted]
            if len(found) > 1:
                raise ValueError(f"{self.name} has {len(found)} columns called {name!r}")
            if found:
                return found[0]
        shown = ", ".join(repr(column[:40]) for column in self.columns[:30])
        hint = "; check for a title above the header" * ("" in self.columns[1:])
        raise ValueError(f"{self.name} has no column {name!r}: its header names {shown}{hint}")

    def require(self, column: int, faulty: np.ndarray, rule: str) -> None:
        """Name the first `faulty` cell of `column`. `rule` completes "'cell' ..."."""
        if faulty.any():
            row = int(faulty.argmax())
            (cells,) = self.labels([column])
            cell = cells.names[cells.codes[row]]
            problem = f"{cell[:60]!r} {rule}" if cell else "the value is missing"
            where = f"column {self.columns[column].strip()!r}, {self.position(row)}"
            raise ValueError(f"{self.name}: {where}: {problem}")
