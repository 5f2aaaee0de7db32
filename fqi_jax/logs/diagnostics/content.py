"""Hashes of what rows and episodes hold, whatever their file, their ids and their order."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fqi_jax.logs.log import Column, Log
from fqi_jax.logs.log.timeline import steps_taken
from fqi_jax.logs.tables.labels import Labels, label_key


class Content(NamedTuple):
    """Each field is [N], for N rows or episodes. An episode has its first state and action."""

    state: np.ndarray
    choice: np.ndarray  # the state and the action
    whole: np.ndarray
    length: np.ndarray

    def take(self, places: np.ndarray) -> "Content":
        return Content(*(x[places] for x in self))


def rows_of(log: Log, columns: Sequence[Column], weighted: bool) -> Content:
    """`columns` are some of the log's states. A `weighted` row's count is a part of it."""
    state = np.zeros(log.size, np.uint64)
    for column in columns:
        state = joint(state, hashed(column))
    choice = joint(state := state[log.now], hashed(log.action))
    whole = joint(choice, hashed(log.roles.sign * log.cost))
    whole = joint(whole, hashed(log.row_weight * log.weight_unit)) if weighted else whole
    return Content(state, choice, whole, np.ones(len(whole), int))


def own_rows(log: Log) -> Content:
    return rows_of(log, log.states[: len(log.roles.state)], has_counts(log))


def has_counts(log: Log) -> bool:
    return log.weight is not None and log.counted


def episodes_of(log: Log, rows: Content) -> Content:
    first, step = np.flatnonzero(log.opens), steps_taken(log.opens).astype(np.uint64)
    whole = np.add.reduceat(joint(rows.whole, step), first)
    return Content(rows.state[first], rows.choice[first], whole, np.bincount(log.episode))


def hashed(column: Column) -> np.ndarray:
    """Alike for a number and its label, and in single and double precision."""
    if not isinstance(column, Labels):
        return float_bits(column)
    numbers = np.array(list(map(_number, column.names)))
    text = np.isnan(numbers) & np.array(list(map(bool, column.names)))
    return np.where(text, label_bits(column.names) << 32, float_bits(numbers))[column.codes]


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def label_bits(names: Sequence[str]) -> np.ndarray:
    return np.array([zlib.crc32(label_key(name).encode()) for name in names], np.uint64)


def float_bits(numbers: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        plain = np.where(np.isnan(numbers), np.nan, numbers + 0.0)  # one zero, and one NaN
        return plain.astype(np.float32).view(np.uint32).astype(np.uint64)


def mixed(x: np.ndarray) -> np.ndarray:
    """Stored files hold hashes made with this, so it must not change."""
    x = (x + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return x ^ (x >> np.uint64(29))


def joint(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return mixed(mixed(mixed(first) + second))


def twins(values: np.ndarray) -> np.ndarray:
    """How often each value [N] occurs."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[place]


def surprise(given: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Minus the log of how often each of `seen` [N] goes with its `given` [N]."""
    return np.log(twins(given) / twins(joint(given, seen)))


def lone_pairs(context: np.ndarray, whole: np.ndarray) -> tuple[int, int]:
    """Of the contexts that occur just twice, how many hold one content, and how many two."""
    pairs = twins(context) == 2
    same = int((twins(whole[pairs]) == 2).sum()) // 2
    return same, int(pairs.sum()) // 2 - same


def fixes(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether rows with one `x` have one `y`. Blanks are equal."""
    order = np.argsort(x)
    x, y = x[order], y[order]
    return not (_same(x[1:], x[:-1]) & ~_same(y[1:], y[:-1])).any()


def _same(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x == y) | ((x != x) & (y != y))
