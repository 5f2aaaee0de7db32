"""Columns of text, and when two spellings are one label."""

import contextlib
import datetime
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fqi_jax._files import as_cell

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"})
"""What stands for a blank among numbers, in lower case."""

FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
_DECIMAL = re.compile(r"(?:\+|(-))?(?=\.?\d)(0|[1-9]\d*)?(?:\.(\d*?)0*)?")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[-+:.\dZ]*")
_SPAN = re.compile(r"(-?\d+) (week|day|hour|minute|(?:milli|micro|nano)?second)s")
_NANOSECONDS = {
    "nanosecond": 1, "microsecond": 10**3, "millisecond": 10**6, "second": 10**9,
    "minute": 60 * 10**9, "hour": 3600 * 10**9, "day": 86_400 * 10**9, "week": 604_800 * 10**9,
}  # fmt: skip


def label_key(text: str) -> str:
    """Spellings of one label share a key: 1 and 1.0, True and true, the ISO forms of a time, and
    '-10% as a CSV file guards it. 01 stays apart from 1."""
    if match := _DECIMAL.fullmatch(text):
        digits = f"{match[2] or 0}.{match[3] or ''}".removesuffix(".")
        return digits if digits == "0" else (match[1] or "") + digits
    if _TIME.fullmatch(text):
        with contextlib.suppress(ValueError, OverflowError):
            time = datetime.datetime.fromisoformat(text)
            time = time.astimezone(datetime.UTC) if time.tzinfo else time
            finer = "".join(re.findall(r"\.\d{6}(\d*[1-9])", text))  # than Python's microseconds
            return str(time.replace(tzinfo=None)).removesuffix(" 00:00:00") + (
                finer and f"+{finer}"
            )
    if text.startswith("'") and as_cell(text[1:]) == text:
        text = text[1:]
    return text.lower() if text.lower() in ("true", "false") else unicodedata.normalize("NFC", text)


def code_key(text: str) -> str:
    """Also keeps 1.10 apart from 1.1, as codes and identifiers must be."""
    key = label_key(text)
    return key + text[len(text.rstrip("0")) :] if "." in key and _DECIMAL.fullmatch(key) else key


def name_key(name: str) -> str:
    """The same for a column's name, in any case. A line break counts as a space."""
    return label_key(" ".join(name.split())).casefold()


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
        keys = [code_key(self.names[code]) for code in used]
        spelling = {key: self.names[code] for key, code in zip(keys[::-1], used[::-1], strict=True)}
        place = {key: code for code, key in enumerate(sorted(spelling, key=_numbers_first))}
        recode = np.zeros(len(self.names), np.int32)
        recode[used] = [place[key] for key in keys]
        return type(self)(recode[self.codes], [spelling[key] for key in place])

    def take(self, rows: Any) -> Self:
        return type(self)(self.codes[rows], self.names).tidied()

    def among(self, names: Sequence[str]) -> np.ndarray:
        """Each cell's position in `names`, or -1. 0.50 finds 0.5 where there is no 0.50, and a
        span of time finds itself in another unit."""
        place = {key(x): code for key in (_loose_key, code_key) for code, x in enumerate(names)}
        found = [place.get(code_key(x), place.get(_loose_key(x), -1)) for x in self.names]
        return np.array(found, int)[self.codes]

    def mask(self, test: Callable[[str], object]) -> np.ndarray:
        return np.array([bool(test(name)) for name in self.names], bool)[self.codes]

    def texts(self) -> np.ndarray:
        return np.array(self.names, object)[self.codes]


def _loose_key(text: str) -> str:
    span = _SPAN.fullmatch(text)
    return f"{int(span[1]) * _NANOSECONDS[span[2]]} nanoseconds" if span else label_key(text)


def _numbers_first(key: str) -> tuple[float, str]:
    return float(key) if _DECIMAL.fullmatch(key) else np.inf, key
