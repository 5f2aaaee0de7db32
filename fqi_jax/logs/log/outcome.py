"""A staged trial as it is recorded: one result for each episode, and rows with no decision."""

import numpy as np

from fqi_jax.logs.log import cells
from fqi_jax.logs.log.thresholds import FEW_EPISODES
from fqi_jax.logs.log.timeline import Timeline
from fqi_jax.logs.tables import Table
from fqi_jax.logs.tables.labels import MISSING


def to_outcomes(
    table: Table, column: str, rows: Timeline, acted: np.ndarray
) -> tuple[Timeline, np.ndarray, dict[str, int]]:
    """The decisions; what each of the table's rows [N] earns, which is the result in an episode's
    last decision, or NaN if there is none; and how many rows are left out, by reason."""
    given = table.labels(column).mask(lambda cell: cell.lower() not in MISSING)
    values, order, episode = (
        cells.costs(table, column, given),
        rows.order,
        np.cumsum(rows.start) - 1,
    )
    place, final = np.arange(len(order)), np.full(episode[-1] + 1, -1)
    np.maximum.at(final, episode[given[order]], place[given[order]])
    decided, unknown = acted[order], final[episode] < 0
    late = decided & (place > final[episode]) & ~unknown
    if not (kept := decided & ~late)[~unknown].any():
        raise ValueError(f"{table.name} has no decision with a result in column {column!r}")
    # Cutting an episode off is fair only if that did not depend on what followed its last decision.
    closed = unknown & rows.last & ~decided
    for code, found in {"no-outcome": decided & unknown, "early-outcome": late | closed}.items():
        if count := len(np.unique(episode[found])):
            few = {"minor": count < FEW_EPISODES * len(final)} if code == "early-outcome" else {}
            table.note(
                code, order[found][0], "", column=column, count=count, episodes=len(final), **few
            )
    start = np.diff(episode[kept], prepend=-1) > 0
    last, earned = np.append(start[1:], True), np.zeros(len(table))
    result = final[episode[kept][last]]
    earned[order[kept][last]] = np.where(result < 0, np.nan, values[order[result]])
    left_out = {
        "no decision": int((~decided).sum()),
        "after the episode's last outcome": int(late.sum()),
        "padding, after the end of an episode": len(table) - len(order),
    }
    return Timeline(order[kept], start, last, last), earned, left_out
