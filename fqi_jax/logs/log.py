"""A table read as decisions. N counts the decisions used, and M the states that they mention."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from fqi_jax.logs import cells
from fqi_jax.logs.readers import Labels, Table, open_table
from fqi_jax.logs.roles import Roles
from fqi_jax.logs.timeline import time_order, timeline
from fqi_jax.status import FitWarning

MANY_STRANDED = 0.05
"""Leaving out this share of the decisions raises the apparent chance of ending by as much."""


@dataclasses.dataclass(frozen=True)
class Log:
    """Decisions in time order, episode by episode. Make one with `read_log`."""

    roles: Roles
    states: list[cells.Column]  # each [M]
    now: np.ndarray  # [N], into the states
    then: np.ndarray  # [N], the same as `now` in terminal rows
    action: Labels  # [N]
    cost: np.ndarray  # [N]
    terminal: np.ndarray  # [N]
    episode: np.ndarray  # [N], rising from 0
    left_out: dict[str, int]  # rows, by reason

    @property
    def episodes(self) -> int:
        return int(self.episode[-1]) + 1

    def subset(self, rows: np.ndarray) -> "Log":
        """The decisions where the mask `rows` is true."""
        kept, place = np.unique(np.append(self.now[rows], self.then[rows]), return_inverse=True)
        now, then = place.reshape(2, -1)
        episode = np.unique(self.episode[rows], return_inverse=True)[1]
        return Log(
            self.roles, [column.take(kept) for column in self.states], now, then,
            self.action.take(rows), self.cost[rows], self.terminal[rows], episode, {},
        )  # fmt: skip

    def summary(self) -> dict[str, Any]:
        counts = {"rows_used": len(self.cost), "rows_left_out": sum(self.left_out.values())}
        return counts | {"left_out": self.left_out, "episodes": self.episodes}


def read_log(source: Any, **roles: Any) -> Log:
    """Read a file, a Minari folder, a data frame or a mapping of columns.

    `roles` name the columns, as the flags of `fqi-jax fit` do: `state`, `action`, `cost` or
    `reward`, and optionally `next_state`, `episode`, `step`, `terminal`, `truncated`,
    `max_steps` and `categorical`.
    """
    table = open_table(source)
    given = {name: value for name, value in roles.items() if value is not None}
    return read_as(table, Roles(**table.roles | given))


def read_as(table: Table, roles: Roles, categorical: list[Any] | None = None) -> Log:
    """`categorical` fixes each state column's kind, as a fitted policy does."""
    state, next_state = ([table.find(name) for name in x] for x in (roles.state, roles.next_state))
    forced = {table.find(name) for name in roles.categorical}
    if len(set(state)) < len(state) or not forced <= {*state, *next_state}:
        raise ValueError("`state` must not repeat a column, and `categorical` must be among them")
    cost_column = table.find(roles.cost or roles.reward or "")
    wanted = ("action", "episode", "terminal", "truncated")
    at = {role: table.find(name) for role in wanted if (name := getattr(roles, role)) is not None}
    text = dict(zip(at, table.labels(list(at.values())), strict=True))
    count = len(text["action"].codes)
    if not count:
        raise ValueError(f"{table.name} has no rows")

    acted = cells.actions(table, at["action"], text["action"])
    terminal, cut = (
        cells.flags(table, at[role], text[role], acted) if role in at else np.zeros(count, bool)
        for role in ("terminal", "truncated")
    )
    episode = np.zeros(count, int)
    if "episode" in at:
        table.require(at["episode"], ~text["episode"].mask(bool), "")
        cells.warn_of_missing(table, at["episode"], text["episode"])
        episode = text["episode"].codes
    order = time_order(table, roles, episode, acted)
    time = timeline(roles, episode[order], acted[order], terminal[order], cut[order])

    def in_table(mask: np.ndarray) -> np.ndarray:
        return np.bincount(order, mask, count) > 0

    in_sequence = roles.episode is not None or roles.step is not None
    may_lack_action = in_table(time.last) & in_sequence
    table.require(at["action"], ~acted & ~may_lack_action, "is not an action")
    goes_on = acted[order] & ~time.terminal
    if goes_on.any() and not (next_state or in_sequence):
        where = f"{table.name}: {table.position(order[goes_on][0])}"
        raise ValueError(f"{where} is not terminal, so `next_state`, `episode` or `step` is needed")
    stranded = goes_on & time.last & (not next_state)
    used, goes_on = acted[order] & ~stranded, goes_on & ~stranded
    if not used.any():
        raise ValueError(f"{table.name} has no row with an action and an outcome")
    if time.terminal.any() and stranded.sum() > MANY_STRANDED * acted.sum():
        warnings.warn(
            f"{stranded.sum():,} of {acted.sum():,} decisions are left out for want of a next "
            "state, so episodes seem to end more often than they do, which biases values: add "
            "`next_state`, or close each timed-out episode with its final observation",
            FitWarning,
            stacklevel=3,
        )
    cost = cells.costs(table, cost_column, in_table(used), acted)

    shown = in_table(used if next_state else used | np.roll(goes_on, 1))
    groups = [[(column, shown)] for column in state]
    place = (np.cumsum(shown) - 1)[order]
    ahead = np.roll(place, -1)
    if next_state:
        followed = in_table(goes_on)
        groups = [[*group, (x, followed)] for group, x in zip(groups, next_state, strict=True)]
        ahead = shown.sum() + (np.cumsum(followed) - 1)[order]
    kinds = categorical or [any(x in forced for x, _ in group) or None for group in groups]
    states = cells.states(table, groups, kinds)
    now, then = place[used], np.where(goes_on, ahead, place)[used]

    number = np.cumsum(time.start)[used]
    opens = np.append(True, np.diff(number) > 0)
    if roles.episode is None:  # then an episode also ends where the chain of states breaks
        for column in states:
            values = column.codes if isinstance(column, Labels) else column
            opens[1:] |= values[then[:-1]] != values[now[1:]]
    reasons = {
        "empty": table.empty_rows,
        "final observation, with no action": int((~acted).sum()),
        "not terminal, but with no next state": int(stranded.sum()),
    }
    return Log(
        roles, states, now, then, text["action"].take(order[used]), roles.sign * cost[order[used]],
        time.terminal[used], np.cumsum(opens) - 1, {why: n for why, n in reasons.items() if n},
    )  # fmt: skip
