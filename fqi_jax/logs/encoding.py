"""From state columns to observations: a table's state numbers, or standardised features."""

from typing import Any, Self

import numpy as np

from fqi_jax._checks import float_dtype
from fqi_jax._pytree import pytree, static
from fqi_jax.logs.cells import Column
from fqi_jax.logs.log import Log
from fqi_jax.logs.readers import Labels

MAX_CATEGORIES, MAX_INPUTS, MAX_NUMBERS = 1000, 2000, 2**29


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

    @property
    def categorical(self) -> list[bool]:
        return [isinstance(column, list) for column in self.columns]

    @property
    def width(self) -> int:
        return sum(len(column) if isinstance(column, list) else 1 for column in self.columns)

    def __call__(self, columns: list[Column]) -> tuple[np.ndarray, np.ndarray]:
        """Observations [M, width], and which states have only known categories."""
        rows = len(columns[0].codes if isinstance(columns[0], Labels) else columns[0])
        if self.width > MAX_INPUTS or rows * self.width > MAX_NUMBERS:
            raise ValueError(
                f"{rows:,} states of {self.width:,} inputs, one per number and category, are too "
                f"many: the limits are {MAX_INPUTS:,} inputs and {MAX_NUMBERS:,} values in all"
            )
        obs, known, at = np.zeros((rows, self.width), float_dtype()), np.ones(rows, bool), 0
        for column, rule in zip(columns, self.columns, strict=True):
            if isinstance(column, Labels):
                codes = column.among(rule)
                obs[np.arange(rows), at + codes.clip(0)] = codes >= 0
                known, at = known & (codes >= 0), at + len(rule)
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


Encoder = StateNumbers | Standardiser
