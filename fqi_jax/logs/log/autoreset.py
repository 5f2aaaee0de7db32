"""Logs of vector environments, as gymnasium and gymnax give them: rows that take turns, and
resets that pass for steps."""

import contextlib

import numpy as np

from fqi_jax.logs.log import cells, thresholds as t
from fqi_jax.logs.log.schema import Roles
from fqi_jax.logs.tables import Labels, Table


class Moves:
    """The states [2, N] that each of a table's rows goes from and to."""

    def __init__(self, table: Table, roles: Roles, rows: np.ndarray) -> None:
        mask = np.bincount(rows, minlength=len(table)) > 0
        groups = [
            [(x, mask) for x in pair] for pair in zip(roles.state, roles.next_state, strict=False)
        ]
        self.place, self.columns = np.cumsum(mask) - 1 + mask.sum() * np.arange(2)[:, None], []
        with contextlib.suppress(ValueError):  # what follows an ending need not be a state
            self.columns = cells.states(Table(*table.parts), groups, [None] * len(groups))
        codes = [cells.levels_of(x) for x in self.columns]
        self.state = cells.row_numbers(codes) if codes else np.arange(2 * mask.sum())

    def follow(self, rows: np.ndarray, later: np.ndarray) -> np.ndarray:
        """Whether each of the `later` rows starts where its own of the `rows` ended."""
        return self.state[self.place[1, rows]] == self.state[self.place[0, later]]

    def distance(self, rows: np.ndarray, starts: np.ndarray) -> float:
        """Of the `rows`' next states from the states of the `starts`."""
        found, known, total = self.place[1, rows], self.place[0, starts], 0.0
        for x in self.columns:
            if isinstance(x, Labels):
                total += float((~np.isin(x.codes[found], x.codes[known])).mean())
            elif (spread := np.nanstd(x)) > 0:
                total += float(np.nanmean(np.abs(x[found] - np.median(x[known]))) / spread)
        return total

    def dependence(self, rows: np.ndarray) -> float:
        """Of the `rows`' next states on their states: a rank correlation, in standard errors."""
        pairs = (cells.levels_of(x)[self.place[:, rows]] for x in self.columns)
        found = [abs(np.corrcoef(x)[0, 1]) for x in pairs if np.ptp(x, axis=1).all()]
        return max(found, default=0) * len(rows) ** 0.5

    def visits(self, rows: np.ndarray, starts: np.ndarray) -> int:
        """How many of the `rows` lead to the state of one of the `starts`."""
        return np.isin(self.state[self.place[1, rows]], self.state[self.place[0, starts]]).sum()


def turns(table: Table, roles: Roles, ended: np.ndarray) -> np.ndarray | None:
    """Each row's environment [N], if several take turns."""
    if roles.episode or not roles.next_state or len(table.parts) > 1 or ended.all():
        return None
    moves = Moves(table, roles, some := np.arange(min(len(table), t.TURN_ROWS)))
    for count in range(1, len(some) // t.CROWD):
        rows = some[:-count][~ended[some[:-count]]]
        if len(rows) >= t.IDLE_ROWS and moves.follow(rows, rows + count).mean() > t.CHAINED:
            if count > 1:
                table.note("turns", count=count)
            return np.arange(len(table)) % count if count > 1 else None
    return None


def check_not_a_mask(
    table: Table, roles: Roles, order: np.ndarray, opens: np.ndarray, terminal: np.ndarray
) -> None:
    """`opens` marks each id's first row. Arrays are in time order."""
    inner = np.append(~opens[1:], False)
    flagged, others = (np.flatnonzero(x & inner)[: t.TURN_ROWS] for x in (terminal, ~terminal))
    if roles.terminal is None or len(flagged) < t.IDLE_ROWS or terminal.all():
        return
    if len(others):
        moves = Moves(table, roles, order[np.r_[flagged, flagged + 1, others, others + 1]])
        goes_on, stops = (moves.follow(order[x], order[x + 1]).mean() for x in (flagged, others))
        is_mask = goes_on > t.CHAINED and stops < 1 / 2
    else:  # it is true in every row but some last ones
        is_mask = roles.episode is not None and (~terminal).sum() >= t.CROWD
    if is_mask:
        raise ValueError(
            f"{table.name}: column {roles.terminal!r} is true where episodes go on, and not where "
            "they end: name it as `continues`, and not as `terminal`"
        )


def resets(
    table: Table, roles: Roles, order: np.ndarray, opens: np.ndarray, terminal: np.ndarray,
    cut: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """The table's rows that are only a reset; and the time-outs whose next state is the reset one.

    A reset on the next step starts from the final observation, earns nothing, and leads back to a
    start. Where a time-out's next row starts from its next state, that may be a start: it is not
    worth telling from an episode that simply goes on.
    """
    ended, none = terminal | cut, np.zeros(0, int)
    after = np.flatnonzero(ended[:-1] & ~opens[1:]) + 1
    if len(after) < t.RESETS or 2 * ended.sum() > len(ended) or roles.outcome:
        return none, none
    idle = cells.outcomes(table, roles.gain or roles.cost or "")[order] == 0
    are_resets = idle[after].all() and not ended[after].any()
    # With no next states, it shows only if no other row earns nothing.
    only_those = are_resets and idle.sum() == len(after)
    if roles.next_state and (are_resets or cut.any()):
        some, starts = after[: t.TURN_ROWS], order[opens][: t.TURN_ROWS]
        final, following = order[some - 1], order[some]
        moves = Moves(table, roles, np.r_[final, following, starts])
        if moves.follow(final, following).mean() <= t.CHAINED:
            return none, none
        if not (are_resets and (only_those or _lead_back(moves, final, following, starts))):
            unknown = order[cut & ~terminal]
            if not len(unknown) or moves.follow(final, final).all():
                return none, none
            table.note("reset-observation", unknown.min(), count=len(unknown))
            return none, unknown
    elif not only_those:
        return none, none
    table.note("reset-rows", order[after].min(), count=len(after))
    return order[after], none


def _lead_back(moves: Moves, final: np.ndarray, following: np.ndarray, starts: np.ndarray) -> bool:
    """Whether it is the `following` rows that lead to fresh starts, and not the `final` ones.

    Only a few `starts` are known, which say little if they are random. But a fresh start does not
    depend on the state before it.
    """
    return (
        moves.distance(following, starts) < moves.distance(final, starts) / 2
        or (moves.visits(following, starts) >= t.VISITS and not moves.visits(final, starts))
        or moves.dependence(final) > t.DEPENDENT > moves.dependence(following)
    )
