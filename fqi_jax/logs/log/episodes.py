"""Which rows are one episode's: ids that go on in another file, and rows after the end."""

import numpy as np

from fqi_jax.logs.log import cells
from fqi_jax.logs.log.schema import Roles, Schema
from fqi_jax.logs.log.thresholds import IDLE_ROWS
from fqi_jax.logs.messages import ON_IDS
from fqi_jax.logs.tables import Table


def episode_numbers(
    table: Table, schema: Schema, ids: np.ndarray, step: np.ndarray | None, ended: np.ndarray
) -> np.ndarray:
    """One for each row [N]. `ended` marks those after which an episode cannot go on."""
    roles, said = schema.roles, schema.conventions.ids
    file = np.searchsorted(table.starts, np.arange(len(table)), "right")
    apart = file * (int(ids.max()) + 1) + ids
    if said is not None or len(table.starts) == 1 or (roles.episode is None and step is None):
        return ids if said == "shared" else apart
    first = np.unique(apart, return_index=True)[1]
    rows = np.flatnonzero(np.bincount(ids[first])[ids] > 1)
    if step is not None:
        rows = rows[np.isfinite(step[rows])]
    if not len(rows):
        return apart
    order = rows[np.lexsort((rows if step is None else step[rows], ids[rows]))]
    same = np.diff(ids[order]) == 0
    seam = same & (np.diff(file[order]) != 0)
    if step is None:
        return ids if _flags_go_on(table, roles, order, seam, ended) else apart
    gaps = np.diff(step[order])
    if roles.episode is None:  # each file is an episode, unless they share one count of steps
        return ids if (gaps == 1).all() else apart
    if (clash := seam & (gaps == 0)).any():
        _require_restarts(table, roles, order, clash, step, apart, ids)
        return apart
    within, leaps = gaps[same & ~seam], seam & ~ended[order[:-1]]
    if len(within) and leaps.any() and np.median(gaps[leaps]) > within.max():
        table.note("ids-resume", order[1:][leaps][0], column=roles.episode)
    return ids


def _flags_go_on(
    table: Table, roles: Roles, order: np.ndarray, seam: np.ndarray, ended: np.ndarray
) -> bool:
    """With no steps, only the flags can tell. If they do not, an id belongs to its file."""
    closed = ended[order[:-1][seam]]
    if roles.ending is not None and ended.any() and not closed.any():
        return True
    if not closed.all():
        table.note("ids-restart", order[1:][seam][~closed][0], column=roles.episode)
    return False


def _require_restarts(
    table: Table, roles: Roles, order: np.ndarray, clash: np.ndarray, step: np.ndarray,
    apart: np.ndarray, ids: np.ndarray,
) -> None:  # fmt: skip
    """Steps that recur are those of other episodes only if every file starts them afresh."""
    opening = order[np.sort(np.unique(apart[order], return_index=True)[1])]
    if (np.diff(step[opening])[np.diff(ids[opening]) == 0] != 0).any():
        repeats = np.isin(np.arange(len(table)), order[1:][clash])
        rule = "is also a step of its id in another file, yet not all ids start afresh there"
        table.require(roles.step or "", repeats, f"{rule}: remove rows that overlap, and {ON_IDS}")


def padding(
    table: Table, roles: Roles, order: np.ndarray, episode: np.ndarray, acted: np.ndarray,
    terminal: np.ndarray, cut: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Which rows only fill an episode up after its end. Arrays are in time order.

    An id may also hold several episodes, so the whole log must show the signs.
    """
    ended, opens = terminal | cut, np.append(True, np.diff(episode) != 0)
    first, number = np.flatnonzero(opens), np.cumsum(opens) - 1
    before = np.cumsum(ended) - ended
    after = before > before[first][number]
    after &= acted | np.roll(after | ~acted, 1)  # not the final observation
    if roles.episode is None or not after.any():
        return np.zeros_like(after)
    if terminal.all() and np.ptp(np.bincount(number)):  # single decisions, some of one subject
        return np.zeros_like(after)
    paid = np.abs(cells.outcomes(table, roles.gain or roles.cost or "")[order]) > 0
    alike = terminal[after & acted].all() or not terminal[after & acted].any()
    if not paid[after].any() and (alike or (after.sum() >= IDLE_ROWS and paid.any())):
        return after
    if alike and ended[after & acted].all() == ended[after & acted].any():  # or they are episodes
        table.note("rows-after-end", order[after].min(), column=roles.episode, count=after.sum())
    return np.zeros_like(after)
