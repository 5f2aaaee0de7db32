"""A few hashes that recognise a training log, or a long stretch of it, in any file format."""

import zlib

import numpy as np

from fqi_jax.logs.cells import Column
from fqi_jax.logs.log import Log
from fqi_jax.logs.readers.labels import Labels, label_key

KEPT = 256


def fingerprint(log: Log) -> list[int]:
    whole, stretches = _hashes(log)
    return [whole, *stretches[:KEPT].tolist()]


def overlaps(log: Log, stored: list[int]) -> bool:
    whole, stretches = _hashes(log)
    return whole == stored[0] or bool(np.isin(np.array(stored[1:], np.uint64), stretches).any())


def _hashes(log: Log) -> tuple[int, np.ndarray]:
    """One hash of the rows in any order; and, sorted, one of each 64 rows that occur once."""
    rows = _mixed(_bits(log.action)) + _bits(log.cost)
    for column in log.states[: len(log.roles.state)]:
        rows = _mixed(rows) + _bits(column)[log.now]
    stretches = rows = _mixed(rows)
    for span in (1, 2, 4, 8, 16, 32):
        stretches = _mixed(_mixed(stretches[:-span]) + stretches[span:])
    values, counts = np.unique(stretches, return_counts=True)
    return int(rows.sum()), values[counts == 1]


def _bits(column: Column) -> np.ndarray:
    if isinstance(column, Labels):
        hashes = [zlib.crc32(label_key(name).encode()) for name in column.names]
        return np.array(hashes, np.uint64)[column.codes]
    with np.errstate(over="ignore"):
        plain = np.where(np.isnan(column), np.nan, column + 0.0)  # one zero, and one NaN
        return plain.astype(np.float32).view(np.uint32).astype(np.uint64)


def _mixed(x: np.ndarray) -> np.ndarray:
    x = (x + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return x ^ (x >> np.uint64(29))
