"""A few rewards so far from the others that they decide the fit."""

from collections.abc import Iterator

import numpy as np

from fqi_jax.logs.diagnostics.thresholds import AT_ENDS, GAP, LEAST_ROWS, RARE, VARIED
from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.log import Log
from fqi_jax.logs.tables import Table


def outliers(log: Log, table: Table) -> Iterator[Diagnostic]:
    """Where all other rows are 0, the few are what the log is about."""
    if len(log.cost) < LEAST_ROWS:
        return
    middle, most = np.median(log.cost), max(1, int(RARE * len(log.cost)))
    away = np.abs(log.cost / 2 - middle / 2)  # a whole distance could overflow
    order = np.argpartition(-away, most)[: most + 1]
    order = order[np.lexsort((order, -away[order]))]
    others = np.where(away[order[1:]] > 0, away[order[1:]], abs(middle) / 2)
    gap = np.where(np.count_nonzero(away) - np.arange(most) > VARIED, GAP, GAP**2)
    apart = np.flatnonzero((away[order[:-1]] / gap >= others) & (others > 0))
    if not len(apart):
        return
    rows, squares = order[: apart[-1] + 1], log.row_weight * (away / away.max()) ** 2
    are_results = log.terminal[rows].all() and log.terminal.mean() ** len(rows) < AT_ENDS
    if are_results or 2 * squares[rows].sum() < squares.sum():
        return
    given = log.roles.sign * log.cost + 0.0
    rest, places = np.delete(given, rows), [table.position(x) for x in log.source_row[rows[:3]]]
    found = ", ".join(f"{given[x]:g} at {place}" for x, place in zip(rows, places, strict=False))
    found += f", and as extreme in {len(rows) - 3:,} more" if len(rows) > 3 else ""
    found += f", while all others run from {rest.min():.4g} to {rest.max():.4g}"
    yield doubt("outliers", places[0], found, column=log.roles.aim)
