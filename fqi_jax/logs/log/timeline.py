"""How a log's rows follow one another, and how each episode ends."""

from typing import NamedTuple

import numpy as np

from fqi_jax.logs.log import autoreset, cells
from fqi_jax.logs.log.calendar import readings
from fqi_jax.logs.log.episodes import episode_numbers, padding
from fqi_jax.logs.log.schema import Roles, Schema
from fqi_jax.logs.log.thresholds import FEW_SKIPS
from fqi_jax.logs.tables import Table


class Timeline(NamedTuple):
    """Arrays are in time order."""

    order: np.ndarray  # the table's rows by episode, and then by step; without any padding
    start: np.ndarray  # the row opens an episode
    last: np.ndarray  # the row closes one
    terminal: np.ndarray  # nothing follows the row's decision
    resets: np.ndarray = np.zeros(0, int)  # the table's rows whose action was never carried out
    blind: np.ndarray = np.zeros(0, int)  # those whose next state is not the real one


def timeline(table: Table, schema: Schema, ids: np.ndarray, acted: np.ndarray) -> Timeline:
    """A flag ends an episode even if its id goes on. It may stand on the final observation."""
    roles, horizon = schema.roles, schema.preparation.horizon
    if roles.one_decision_a_row:
        return Timeline(np.arange(len(table)), *[np.ones(len(table), bool)] * 3)
    steps = _steps(table, schema, acted)
    terminal, cut = endings(table, roles, acted)
    if (environment := autoreset.turns(table, roles, terminal | cut | ~acted)) is not None:
        ids = environment
    episode = episode_numbers(
        table, schema, ids, steps[0] if steps else None, terminal | cut | ~acted
    )
    order = _time_order(table, schema, episode, steps, acted)
    by_id = table, roles, order, np.append(True, np.diff(episode[order]) != 0), terminal[order]
    autoreset.check_not_a_mask(*by_id)
    resets, blind = autoreset.resets(*by_id, cut[order]) if acted.all() else (order[:0],) * 2
    acted = acted & (np.bincount(resets, minlength=len(table)) == 0)
    columns = episode, acted, terminal, cut
    order = order[~padding(table, roles, order, *(x[order] for x in columns))]
    episode, acted, terminal, cut = (x[order] for x in columns)
    start = np.append(True, (np.diff(episode) != 0) | ((terminal | cut)[:-1] & acted[1:]))
    start[2:] |= (terminal | cut)[:-2] & acted[:-2] & ~acted[1:-1] & ~start[1:-1]
    if roles.episode and not roles.step:
        _note_returns(table, roles.episode, order, start)
    last = np.append(start[1:], True)
    closed = ~last & np.roll(~acted, -1)  # the decision before a final observation
    terminal, cut = (flag | (closed & np.roll(flag, -1)) for flag in (terminal, cut))
    if roles.ending is None and roles.episode is not None:
        number = np.cumsum(start) - 1
        too_long = np.bincount(number, acted)[number] >= (schema.conventions.max_steps or np.inf)
        terminal = (last | closed) & ~cut & ~too_long
    if horizon:  # so that the last decision needs no next state
        terminal = terminal | (steps_taken(start) == horizon - 1)
    return Timeline(order, start, last, terminal & acted, resets, blind)


def endings(table: Table, roles: Roles, acted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which rows [N] are flagged as terminal, and which as timed out."""
    terminal, cut = (cells.flags(table, x, acted) for x in (roles.terminal, roles.truncated))
    if roles.continues is not None:  # a mask, or each row's discount
        goes_on = cells.outcomes(table, roles.continues)
        rule = "is not true, false or a number from 0 to 1"
        table.require(roles.continues, acted & ~((goes_on >= 0) & (goes_on <= 1)), rule)
        terminal = goes_on == 0
    return terminal, cut


def time_order(table: Table, schema: Schema, episode: np.ndarray, acted: np.ndarray) -> np.ndarray:
    """The rows by `episode`, and then by any step. All of them are kept."""
    return _time_order(table, schema, episode, _steps(table, schema, acted), acted)


def steps_taken(start: np.ndarray) -> np.ndarray:
    """How many rows of its episode come before each row."""
    return np.arange(len(start)) - np.flatnonzero(start)[np.cumsum(start) - 1]


def _note_returns(table: Table, column: str, order: np.ndarray, start: np.ndarray) -> None:
    one_file = np.diff(np.searchsorted(table.starts, order, "right")) == 0
    if (back := ~start[1:] & (np.diff(order) > 1) & one_file).any():
        table.note("id-returns", order[1:][back].min(), column=column)


def _steps(table: Table, schema: Schema, acted: np.ndarray) -> list[np.ndarray]:
    """Each way [N] to read them, the likeliest first. A final observation needs no step."""
    if (column := schema.roles.step) is None:
        return []
    return readings(table, column, schema.conventions.date_format, acted)[0]


def _time_order(
    table: Table, schema: Schema, episode: np.ndarray, steps: list[np.ndarray], acted: np.ndarray
) -> np.ndarray:
    if (column := (roles := schema.roles).step) is None:
        return np.argsort(episode, stable=True)
    step, *rivals = steps
    order = np.lexsort((step, episode))
    for rival in rivals:
        differs = np.bincount(order, np.lexsort((rival, episode)) != order) > 0
        rule = "could be read in two ways, which order the rows differently"
        table.require(column, differs, f"{rule}: give `date_format`, such as %d/%m/%Y or %m/%d/%Y")
    gaps = np.where(np.diff(episode[order]) == 0, np.diff(step[order]), np.nan)
    repeated = np.isin(np.arange(len(step)), order[1:][gaps == 0])
    hint = "in its episode, so its id may be used twice"
    hint = hint if roles.episode else "step: name the `episode` column too"
    table.require(column, repeated, f"is repeated {hint}")
    if not (roles.next_state or roles.duration) and 0 < (gaps > 1).sum() < (gaps == 1).sum():
        few = (gaps > 1).mean() < FEW_SKIPS
        table.note("skipped-step", order[1:][gaps > 1][0], column=column, minor=few)
    firsts = np.append(step[order[:1]], step[order[1:]][np.diff(episode[order]) > 0])
    late = firsts > np.fmin.reduce(step)
    if late.any() and np.ptp(step[acted]) + 1 == schema.preparation.horizon:
        table.note("late-start", column=column, count=late.sum())
    return order
