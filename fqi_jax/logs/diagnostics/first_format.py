"""How policies of format 1, and the earliest of format 2, know their training log."""

import numpy as np

from fqi_jax.logs.diagnostics.content import float_bits, label_bits, mixed
from fqi_jax.logs.diagnostics.thresholds import CHANCE
from fqi_jax.logs.log import Column, Log
from fqi_jax.logs.tables import Labels

KEPT = 256
"""The rows that such a file holds, at most."""


def matches(log: Log, columns: list[Column], stored: list[int]) -> bool:
    """`stored` is the rows' sum; some stretches of them; and some whose cost is theirs alone."""
    from scipy.special import bdtrc

    rows, parts = _hashes(log, columns), np.array(stored[1:], np.uint64)
    if int(rows.sum()) == stored[0] or np.isin(parts, _stretches(rows)).any():
        return True
    # A row from elsewhere turns up here by chance about as often as one of these has a twin.
    chance, found = 1 - len(_once(rows)) / (len(rows) + 3), int(np.isin(parts, rows).sum())
    return found > 0 and bool(bdtrc(found - 1, min(len(parts), KEPT), chance) < CHANCE)


def _hashes(log: Log, columns: list[Column]) -> np.ndarray:
    rows = mixed(_bits(log.action)) + _bits(log.cost)
    for column in columns:
        rows = mixed(rows) + _bits(column)[log.now]
    return mixed(rows if log.weight is None else mixed(rows) + _bits(log.weight * log.weight_unit))


def _stretches(rows: np.ndarray) -> np.ndarray:
    """One hash of each 64 rows that occur once."""
    for span in (1, 2, 4, 8, 16, 32):
        rows = mixed(mixed(rows[:-span]) + rows[span:])
    return _once(rows)


def _once(array: np.ndarray) -> np.ndarray:
    values, counts = np.unique(array, return_counts=True)
    return values[counts == 1]


def _bits(column: Column) -> np.ndarray:
    if isinstance(column, Labels):
        return label_bits(column.names)[column.codes]
    return float_bits(column)
