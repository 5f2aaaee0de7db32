"""How far past a column's logged range a state may lie, and still be of the log's kind."""

import numpy as np

from fqi_jax.logs.log import Log, sample_rows
from fqi_jax.logs.log.recurrence import span_of
from fqi_jax.logs.log.thresholds import CROWD, MIN_EPISODES
from fqi_jax.logs.policy.thresholds import ONE_WAY
from fqi_jax.logs.tables import Labels

Pairs = list[tuple[float, float] | None]


def spans_and_margins(log: Log) -> tuple[Pairs, Pairs]:
    """For each column of numbers, its rounded range, and the margins below and above that."""
    spans, margins = Pairs(), Pairs()
    for column in log.states:
        if isinstance(column, Labels):
            spans.append(None)
            margins.append(None)
            continue
        spans.append(span := span_of(column[log.now], log.episode))
        margins.append((_margin(log, -column, -span[0]), _margin(log, column, span[1])))
    return spans, margins


def _margin(log: Log, column: np.ndarray, high: float) -> float:
    """Fresh episodes pass the end of a thin tail by about as much as the log's last few lie
    apart. And one that outlasts the log's carries a machine's age or wear further."""
    peaks = np.fmax.reduceat(column[log.now], np.flatnonzero(log.opens))
    peaks = peaks[~np.isnan(peaks)]
    tail = high - float(np.partition(peaks, -CROWD)[-CROWD]) if len(peaks) >= MIN_EPISODES else 0.0
    rows = np.flatnonzero(~log.terminal)
    rows = rows[sample_rows(len(rows))]
    halves = column[log.then[rows]] / 2 - column[log.now[rows]] / 2  # a whole step could overflow
    if (rises := halves[halves > 0]).size <= ONE_WAY * len(rows):
        return tail
    return max(tail, 2 * float(np.median(rises)) * int(np.bincount(log.episode).max()))
