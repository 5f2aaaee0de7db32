"""How a log's rows follow one another, and how each episode ends. Arrays are in time order."""

import warnings
from typing import NamedTuple

import numpy as np

from fqi_jax.logs.readers import Table
from fqi_jax.logs.roles import Roles
from fqi_jax.status import FitWarning


class Timeline(NamedTuple):
    start: np.ndarray  # the row opens an episode
    last: np.ndarray  # the row closes one
    terminal: np.ndarray  # nothing follows the row's decision
    cut: np.ndarray  # the row's decision is the last before a time-out


def time_order(table: Table, roles: Roles, episode: np.ndarray, acted: np.ndarray) -> np.ndarray:
    """The table's rows by episode, and then by step. A final observation needs no step."""
    if roles.step is None:
        return np.argsort(episode, stable=True)
    column = table.find(roles.step)
    (step,) = table.numbers([column], times=True)
    table.require(
        column, acted & ~np.isfinite(step), "is neither a number nor a date like 2024-12-31"
    )
    order = np.lexsort((step, episode))
    gaps = np.where(np.diff(episode[order]) == 0, np.diff(step[order]), np.nan)
    repeated = np.isin(np.arange(len(step)), order[1:][gaps == 0])
    hint = "in its episode" if roles.episode else "step: name the `episode` column too"
    table.require(column, repeated, f"is repeated {hint}")
    if not roles.next_state and 0 < (gaps > 1).sum() < (gaps == 1).sum():
        where = table.position(order[1:][gaps > 1][0])
        text = f"column {roles.step!r} skips a step before {where}; the rows are joined as they are"
        warnings.warn(text, FitWarning, stacklevel=2)
    return order


def timeline(
    roles: Roles, episode: np.ndarray, acted: np.ndarray, terminal: np.ndarray, cut: np.ndarray
) -> Timeline:
    """A flag ends an episode even if its id goes on. It may stand on the final observation."""
    start = np.append(True, (np.diff(episode) != 0) | ((terminal | cut)[:-1] & acted[1:]))
    start[2:] |= (terminal | cut)[:-2] & acted[:-2] & ~acted[1:-1] & ~start[1:-1]
    last = np.append(start[1:], True)
    closed = ~last & np.roll(~acted, -1)  # the decision before a final observation
    terminal, cut = (flag | (closed & np.roll(flag, -1)) for flag in (terminal, cut))
    if roles.terminal is None and roles.episode is not None:
        number = np.cumsum(start) - 1
        too_long = np.bincount(number, acted)[number] >= (roles.max_steps or np.inf)
        terminal, cut = (last | closed) & ~cut & ~too_long, (last | closed) & (cut | too_long)
    return Timeline(start, last, terminal & acted, cut & acted & ~terminal)
