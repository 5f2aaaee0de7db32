"""From state columns to observations: a table's state numbers, or standardised features."""

import warnings
from typing import Any, Self

import numpy as np

from fqi_jax._checks import float_dtype
from fqi_jax._pytree import pytree, static
from fqi_jax.logs.cells import Column
from fqi_jax.logs.log import Log
from fqi_jax.logs.readers import Labels
from fqi_jax.status import FitWarning

MAX_CATEGORIES, MAX_INPUTS, MAX_NUMBERS = 1000, 2000, 2**29
FEW_CATEGORIES, KEPT_CATEGORIES, RECURS = 32, 200, 5


def _row_numbers(codes: np.ndarray) -> np.ndarray:
    """Equal rows of `codes` [M, C] get equal numbers, from 0 up. Codes are at least -1."""
    numbers = np.zeros(len(codes), np.int64)
    for column in codes.T:
        numbers = np.unique(numbers * (column.max(initial=0) + 2) + column, return_inverse=True)[1]
    return numbers


def _codes(column: Column, levels: list[Any]) -> np.ndarray:
    """Each cell's position in `levels`, or -1."""
    if isinstance(column, Labels):
        return column.among(levels)
    known = np.array(levels)
    place = np.searchsorted(known, column).clip(max=len(known) - 1)
    return np.where(known[place] == column, place, -1)


@pytree
class StateNumbers:
    """Numbers the states that decisions were made in. All others share the last number."""

    levels: list[list[Any]] = static()  # per column, its labels or its sorted numbers
    states: Any  # [S, C], positions in `levels`

    @classmethod
    def of(cls, log: Log) -> Self:
        levels = [x.names if isinstance(x, Labels) else np.unique(x).tolist() for x in log.states]
        codes = np.stack(list(map(_codes, log.states, levels)), 1)[log.now]
        first = np.unique(_row_numbers(codes), return_index=True)[1]
        return cls(levels, codes[first].astype(np.int32))

    @property
    def categorical(self) -> list[bool]:
        return [isinstance(levels[0], str) for levels in self.levels]

    def __call__(self, columns: list[Column]) -> tuple[np.ndarray, np.ndarray]:
        """Observations [M], and which states are known."""
        codes, count = np.stack(list(map(_codes, columns, self.levels)), 1), len(self.states)
        numbers = _row_numbers(np.concatenate([np.asarray(self.states), codes]))
        lookup = np.full(numbers.max() + 1, count, np.int32)
        lookup[numbers[:count]] = np.arange(count)
        obs = lookup[numbers[count:]]
        return obs, obs < count


@pytree
class Standardiser:
    """Numbers get mean 0 and deviation 1, in float64. Categories become indicators."""

    columns: list[Any] = static()  # per column, its labels or (mean, deviation)
    open_ended: tuple[int, ...] = static(default=())  # columns in which other labels are expected

    @classmethod
    def of(cls, log: Log) -> Self:
        columns: list[Any] = []
        for name, column in zip(log.roles.state, log.states, strict=True):
            if not isinstance(column, Labels):
                columns.append(_moments(column[log.now]))
            elif len(column.names) <= MAX_CATEGORIES:
                columns.append(column.take(log.now).names)
            else:
                found = f"column {name!r} has {len(column.names):,} categories"
                raise ValueError(f"{found}; the limit is {MAX_CATEGORIES:,}, but for a table")
        return cls(columns)

    @classmethod
    def robust(cls, log: Log) -> Self:
        """For a model that ranks its inputs. No outlier rounds the other numbers together, and of
        many categories only the common ones get an indicator."""
        columns: list[Any] = []
        open_ended = []
        for at, (name, column) in enumerate(zip(log.roles.state, log.states, strict=True)):
            if not isinstance(column, Labels):
                columns.append(_middle_and_spread(column[log.now]))
                continue
            labels = column.take(log.now)
            columns.append(_common_labels(labels, log))
            if len(columns[-1]) < len(labels.names):
                open_ended.append(at)
            if not columns[-1]:
                text = (
                    f"column {name!r} looks like an id, as its labels hardly recur: it is ignored"
                )
                warnings.warn(text, FitWarning, stacklevel=3)
        return cls(columns, tuple(open_ended))

    @property
    def owners(self) -> np.ndarray:
        """The column [width] that each input comes from."""
        sizes = [len(column) if isinstance(column, list) else 1 for column in self.columns]
        return np.repeat(np.arange(len(sizes)), sizes) if any(sizes) else np.zeros(1, int)

    @property
    def categorical(self) -> list[bool]:
        return [isinstance(column, list) for column in self.columns]

    @property
    def width(self) -> int:
        return len(self.owners)

    def __call__(self, columns: list[Column]) -> tuple[np.ndarray, np.ndarray]:
        """Observations [M, width], and which states have only known categories."""
        rows = len(columns[0].codes if isinstance(columns[0], Labels) else columns[0])
        if self.width > MAX_INPUTS or rows * self.width > MAX_NUMBERS:
            raise ValueError(
                f"{rows:,} states of {self.width:,} inputs, one per number and category, are too "
                f"many: the limits are {MAX_INPUTS:,} inputs and {MAX_NUMBERS:,} values in all"
            )
        obs, known, at = np.zeros((rows, self.width), float_dtype()), np.ones(rows, bool), 0
        for index, (column, rule) in enumerate(zip(columns, self.columns, strict=True)):
            if isinstance(column, Labels):
                codes = column.among(rule)
                obs[codes >= 0, at + codes[codes >= 0]] = 1
                known, at = known & ((codes >= 0) | (index in self.open_ended)), at + len(rule)
            else:
                with np.errstate(over="ignore"):
                    obs[:, at] = ((column - rule[0]) / rule[1]).clip(-1e6, 1e6)
                at += 1
        return obs, known


def _moments(values: np.ndarray) -> tuple[float, float]:
    if values.min() == values.max():  # it says nothing, so no later value may matter
        return float(values[0]), np.inf
    size = np.abs(values).max()  # squares of the raw values could overflow
    return float(size * (values / size).mean()), float(size * (values / size).std())


def _middle_and_spread(values: np.ndarray) -> tuple[float, float]:
    middle = np.quantile(values, 0.5, method="lower")
    halves = np.abs(values / 2 - middle / 2)  # a whole distance could overflow
    return float(middle), float(np.median(halves[halves > 0])) if halves.any() else np.inf


def _common_labels(labels: Labels, log: Log) -> list[str]:
    """Among many, those that recur in several episodes, or in several rows of a few long ones."""
    if len(labels.names) <= FEW_CATEGORIES:
        return labels.names
    unit = log.episode if log.episodes > FEW_CATEGORIES else np.arange(len(log.episode))
    seen = np.unique(unit.astype(np.int64) * len(labels.names) + labels.codes) % len(labels.names)
    counts = np.bincount(seen)
    common = np.argsort(-counts, kind="stable")[:KEPT_CATEGORIES]
    return [labels.names[code] for code in np.sort(common[counts[common] >= RECURS])]


Encoder = StateNumbers | Standardiser
