"""A few rewards so far from the others that they decide the fit."""

import re
from collections.abc import Iterator

import numpy as np

from fqi_jax.logs.diagnostics.thresholds import (
    AT_ENDS,
    CODE_GAP,
    COMMON_CODE,
    GAP,
    LEAST_ROWS,
    RARE,
    VARIED,
)
from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.log import Log
from fqi_jax.logs.log.thresholds import CROWD
from fqi_jax.logs.tables import Table

_CODE = re.compile(r"-?9{3}[9.]*[789]|-99+|-?(32767|65535|2147483647)|-32768")


def outliers(log: Log, table: Table) -> Iterator[Diagnostic]:
    if len(log.cost) < LEAST_ROWS or not len(rows := _far_rows(log)):
        return
    given = log.roles.sign * log.cost + 0.0
    rest, places = np.delete(given, rows), [table.position(x) for x in log.source_row[rows[:3]]]
    found = ", ".join(f"{given[x]:g} at {place}" for x, place in zip(rows, places, strict=False))
    found += f", and as extreme in {len(rows) - 3:,} more" if len(rows) > 3 else ""
    found += f", while all others run from {rest.min():.4g} to {rest.max():.4g}"
    yield doubt("outliers", places[0], found, column=log.roles.aim)


def _far_rows(log: Log) -> np.ndarray:
    """The furthest first. Where all other rows are 0, the few are what the log is about."""
    middle, count = np.median(log.cost), len(log.cost)
    away = np.abs(log.cost / 2 - middle / 2)  # a whole distance could overflow
    same = np.flatnonzero(log.cost == log.cost[away.argmax()])
    most = max(1, int(RARE * count), len(same) if len(same) <= COMMON_CODE * count else 0)
    order = np.argpartition(-away, most)[: most + 1]
    order = order[np.lexsort((order, -away[order]))]
    others = np.where(away[order[1:]] > 0, away[order[1:]], abs(middle) / 2)
    coded = bool(_CODE.fullmatch(f"{log.roles.sign * log.cost[order[0]]:.12g}"))
    rest = np.delete(log.cost, order[:-1])
    gap = CODE_GAP if coded else GAP if len(np.unique(rest[: 2**16])) > VARIED else GAP**2
    apart = np.flatnonzero((away[order[:-1]] / gap >= others) & (others > 0))
    rows = order[: apart.max(initial=-1) + 1]
    squares, action = log.row_weight * (away / (away.max() or 1)) ** 2, log.action.codes
    is_price = CROWD <= len(rows) > np.isin(action, action[rows]).sum() / 2  # of a dear action
    are_results = log.terminal[rows].all() and log.terminal.mean() ** len(rows) < AT_ENDS
    explained = (are_results or is_price) and not coded
    return rows[:0] if explained or 2 * squares[rows].sum() < squares.sum() else rows
