"""A staged trial as it is recorded: one result for each episode, and rows with no decision."""

import numpy as np

from fqi_jax.logs.log import cells
from fqi_jax.logs.log.timeline import Timeline
from fqi_jax.logs.tables import Table
from fqi_jax.logs.tables.labels import MISSING


def to_outcomes(
    table: Table, column: str, rows: Timeline, acted: np.ndarray
) -> tuple[Timeline, np.ndarray, dict[str, int]]:
    """The decisions that led to a result; what each of the table's rows [N] earns, which is the
    result in an episode's last decision; and how many rows are left out, by reason."""
    given = table.labels(column).mask(lambda cell: cell.lower() not in MISSING)
    values = cells.costs(table, column, given, given)
    order, episode = rows.order, np.cumsum(rows.start) - 1
    place, final = np.arange(len(order)), np.full(episode[-1] + 1, -1)
    np.maximum.at(final, episode[given[order]], place[given[order]])
    decided, unknown = acted[order], final[episode] < 0
    kept = decided & (place <= final[episode])
    if not kept.any():
        raise ValueError(f"{table.name} has no decision with a result in column {column!r}")
    late = decided & ~kept & ~unknown
    for code, lost in {"no-outcome": decided & unknown, "early-outcome": late}.items():
        if count := len(np.unique(episode[lost])):
            table.note(code, order[lost][0], column=column, count=count, episodes=len(final))
    start = np.diff(episode[kept], prepend=-1) > 0
    last, earned = np.append(start[1:], True), np.zeros(len(table))
    earned[order[kept][last]] = values[order[final[episode[kept][last]]]]
    left_out = {
        "no decision": int((~decided).sum()),
        "in an episode with no outcome": int((decided & unknown).sum()),
        "after the episode's last outcome": int(late.sum()),
        "padding, after the end of an episode": len(table) - len(order),
    }
    return Timeline(order[kept], start, last, last), earned, left_out
