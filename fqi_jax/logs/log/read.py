"""From a table and the roles of its columns to a log of decisions."""

import csv
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from fqi_jax.logs.log import amounts, cells
from fqi_jax.logs.log.actions import allowed_masks, read_actions
from fqi_jax.logs.log.calendar import calendar_of
from fqi_jax.logs.log.extract import settled
from fqi_jax.logs.log.log import Log
from fqi_jax.logs.log.outcome import to_outcomes
from fqi_jax.logs.log.prepare import prepare
from fqi_jax.logs.log.schema import Roles, Schema
from fqi_jax.logs.log.thresholds import (
    CROWD,
    LARGE,
    MOST_BARRED,
    MOST_BLANK,
    MOST_BLANK_WITHOUT_ZERO,
    PRIVATE_ROWS,
)
from fqi_jax.logs.log.timeline import Timeline, timeline
from fqi_jax.logs.log.totals import check_totals
from fqi_jax.logs.tables import Labels, Table
from fqi_jax.logs.tables.labels import MISSING


def read_decisions(table: Table, schema: Schema, kinds: Mapping[str, bool]) -> Log:
    """`kinds` says of some state columns whether they hold labels, as a fitted policy does."""
    if not len(table):
        raise ValueError(f"{table.name} has no rows")
    schema = schema.replace(**_spelled_out(table, schema.roles, kinds))
    schema, action, acted, amount = _actions(table, schema)
    roles, ids, hashes = schema.roles, np.zeros(len(table), int), None
    if roles.episode is not None:
        ids, hashes = cells.ids(table, roles.episode)
    calendar, time = calendar_of(table, schema, ids, acted) or (None, None)
    in_time = every_row = timeline(table, schema, ids, acted)
    acted[in_time.resets] = False
    earned, unused = np.zeros(len(table)), None
    if roles.outcome is not None:
        in_time, earned, unused = to_outcomes(table, roles.outcome, in_time, acted)
    order, start, last, terminal, resets, blind = in_time

    def in_table(mask: np.ndarray) -> np.ndarray:
        return np.bincount(order, mask, len(table)) > 0

    in_sequence = roles.episode is not None or roles.step is not None
    filler, decided = ~in_table(np.ones(len(order))), acted[order]
    may_lack_action = (in_table(last) & in_sequence) | filler
    may_lack_action[resets] = True
    table.require(roles.action_columns[0], ~acted & ~may_lack_action, "is not an action")
    if (goes_on := decided & ~terminal).any() and not (roles.next_state or in_sequence):
        where = f"{table.name}: {table.position(order[goes_on][0])}"
        raise ValueError(f"{where} is not terminal, so `next_state`, `episode` or `step` is needed")
    unfinished = goes_on & (np.isin(order, blind) if roles.next_state else last)
    if not (needed := in_table(decided & ~unfinished)).any():
        raise ValueError(f"{table.name} has no row with an action and an outcome")
    rows, goes_on = order[decided], goes_on & ~unfinished
    amounts_in = functools.partial(_amounts, table, needed=needed, rows=every_row, acted=acted)
    earned = earned if roles.reward is None else amounts_in(roles.reward, may_lack=True)
    cost = -earned if roles.cost is None else amounts_in(roles.cost, may_lack=True) - earned
    check_totals(table, action, cost)

    # The states are those of the `shown` rows, and then the next states of the `followed` ones.
    shown = in_table(decided if roles.next_state else decided | np.roll(goes_on, 1))
    followed = in_table(goes_on) & bool(roles.next_state)
    place = (np.cumsum(shown) - 1)[order]
    ahead = shown.sum() + (np.cumsum(followed) - 1)[order] if followed.any() else np.roll(place, -1)
    now, then = place[decided], np.where(goes_on, ahead, place)[decided]
    states = _states(table, roles, kinds, shown, followed)

    opens = np.append(True, np.diff(np.cumsum(start)[decided]) > 0)
    if roles.episode is None and roles.next_state:  # an episode also ends where the chain breaks
        for codes in map(cells.levels_of, states):
            opens[1:] |= codes[then[:-1]] != codes[now[1:]]
    reasons = {"empty": sum(part.empty_rows for part in table.parts)} | (unused or {
        "final observation, with no action": int((~acted & ~filler).sum()) - len(resets),
        "the reset after an ending": len(resets),
        "padding, after the end of an episode": int(filler.sum()),
    })  # fmt: skip
    log = Log(
        schema.replace(horizon=None, history=None), states, now, then, action.take(rows),
        cost[rows], terminal[decided], np.cumsum(opens) - 1, rows.astype(np.int32),
        {why: count for why, count in reasons.items() if count},
        source=table.name, amount=None if amount is None else amount[rows],
        spend=None if roles.spend is None else amounts_in(roles.spend)[rows],
        id_hash=None if hashes is None else hashes[rows],
        time=None if time is None else time[rows], calendar=calendar,
    )  # fmt: skip
    log = log.but(**_other_columns(log, table, needed, shown))
    return prepare(
        settled(log, schema.preparation.horizon),
        schema.preparation.horizon,
        schema.preparation.history,
    )


def _actions(table: Table, schema: Schema) -> tuple[Schema, Labels, np.ndarray, np.ndarray | None]:
    """The schema with any levels; and each row's action, whether it has one, and its amount."""
    column = schema.roles.action
    if not schema.preparation.amounts:
        try:
            return schema, *read_actions(table, schema.roles.action_columns), None
        except ValueError:
            if not amounts.too_many(table, column):
                raise
    amount = amounts.read_amounts(table, column)
    levels = amounts.levels_for(amount, schema)
    action = amounts.as_actions(amount, levels, None if levels else table.labels(column))
    return schema.replace(levels=levels), action, ~np.isnan(amount), amount


def _amounts(
    table: Table,
    column: str,
    needed: np.ndarray,
    rows: Timeline,
    acted: np.ndarray,
    may_lack: bool = False,
) -> np.ndarray:
    """Of all the rows. That of a closing row, which has no action, goes to the decision before."""
    needed = needed & ~_blank(table, column, needed) if may_lack else needed
    values, order = cells.costs(table, column, needed), rows.order
    at = np.flatnonzero(~acted[order] & ~rows.start & (np.abs(values[order]) > 0))
    if len(closing := order[at]):
        if len(at) > 1 and (values[closing] == values[order[at - 1]]).all():
            table.note("closing-repeat", closing.min(), column=column)
        else:
            table.note("closing-row", closing.min(), column=column, count=len(at))
            values[order[at - 1]] += values[closing]
    return values


def _blank(table: Table, column: str, needed: np.ndarray) -> np.ndarray:
    """The rows whose result never came; or none, if a blank may mean something else."""
    values = cells.outcomes(table, column)
    if not (blank := needed & np.isnan(values)).any():
        return blank
    blank &= table.labels(column).mask(lambda cell: cell.lower() in MISSING)
    most = MOST_BLANK if (values == 0).any() else MOST_BLANK_WITHOUT_ZERO
    varied = np.fmax.reduce(values) > np.fmin.reduce(values)
    return blank & (varied and needed.sum() >= PRIVATE_ROWS and blank.sum() <= most * needed.sum())


def _spelled_out(table: Table, roles: Roles, kinds: Mapping[str, bool]) -> dict[str, Any]:
    """A name for each field of a nested state, and for each column of the action."""

    def columns(text: str) -> list[str]:
        """A column that is really called `A,B` comes first."""
        listed = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [text])
        return [text] if table.has(text) else [name.strip() for name in listed]

    action = [name for text in roles.action_columns for name in columns(text)]
    whole = {name.casefold() for name in (*roles.categorical, *kinds)}

    def fields(name: str) -> list[str]:
        return [name] if name.casefold() in whole else table.fields(name)

    state = [(name, field) for name in roles.state for field in fields(name)]
    ahead = [field for name in roles.next_state for field in table.fields(name)]
    if len(roles.next_state) == len(roles.state):  # fields pair up by name, whatever their order
        after = dict(zip(roles.state, roles.next_state, strict=True))
        paired = [after[name] + field[len(name) :] for name, field in state]
        ahead = paired if all(map(table.has, paired)) else ahead
    if roles.next_state and len(ahead) != len(state):
        raise ValueError("`next_state` must name as many columns as `state`, in the same order")
    adjust = [field for name in roles.adjust for field in fields(name)]
    names = [field for _, field in state]
    return {"action": action, "state": names, "next_state": ahead, "adjust": adjust}


def _states(
    table: Table, roles: Roles, kinds: Mapping[str, bool], shown: np.ndarray, followed: np.ndarray
) -> list[cells.Column]:
    groups = [[(name, shown)] for name in roles.state]
    for group, name in zip(groups, roles.next_state, strict=False):
        group.append((name, followed))
    forced = {*map(str.casefold, roles.categorical)} - {*map(str.casefold, roles.adjust)}
    named = [{name.casefold() for name, _ in group} for group in groups]
    if len(set(map(str.casefold, roles.state))) < len(groups) or forced.difference(*named):
        raise ValueError("`state` must not repeat a column, and `categorical` must be among them")
    categorical = [
        kinds.get(name, bool(forced & names) or None)
        for name, names in zip(roles.state, named, strict=True)
    ]
    found = cells.states(
        table, groups, categorical, compact=len(table) * len(roles.columns) > LARGE
    )
    return found or cells.no_state(int(shown.sum()))


def _other_columns(log: Log, table: Table, needed: np.ndarray, shown: np.ndarray) -> dict[str, Any]:
    roles, said, rows, found = log.roles, log.schema.conventions, log.source_row, dict[str, Any]()
    if roles.weight is not None:
        found["weight"] = weight = cells.weights(table, roles.weight, needed)[rows]
        if not (weight > 0).any():
            raise ValueError(f"{table.name}: column {roles.weight!r} gives every row a weight of 0")
        if said.weight_kind is None and (weight > 1).any() and not (weight % 1 > 0).any():
            table.note("weights", column=roles.weight)
        if not log.counted:  # their scale means nothing, so they add up to Kish's effective rows
            most = np.nanmax(weight)
            found["weight_unit"] = most * np.nansum((weight / most) ** 2) / np.nansum(weight / most)
            weight /= found["weight_unit"]
    if roles.duration is not None:
        ongoing = needed.copy()
        ongoing[rows[log.terminal]] = False  # nothing follows to be discounted
        spans = cells.durations(table, roles.duration, ongoing, said.duration_unit)
        found["duration"] = np.nan_to_num(spans[rows])
    if roles.propensity is not None:
        found["propensity"] = cells.probabilities(table, roles.propensity, needed)[rows]
    if roles.allowed is not None:
        lists = table.labels(roles.allowed)
        masks, barred = allowed_masks(lists.take(rows), log.action.names), np.zeros_like(needed)
        barred[rows] = ~masks[np.arange(len(rows)), log.action.codes]
        _check_barred(table, roles.allowed, barred, len(rows))
        found["allowed"] = _by_state(log, lists.take(shown))
    if roles.rule is not None:
        chosen = table.labels(roles.rule)
        table.require(roles.rule, needed & ~chosen.mask(bool), "")
        found["rule"] = _by_state(log, chosen.take(shown))
    if roles.cluster is not None:
        found |= _clusters(log, table, roles.cluster, rows)
    if roles.by is not None:
        found["by"] = table.labels(roles.by).take(rows)
    if roles.adjust:
        found["adjust"] = _adjusters(log, table, shown)
    return found


def _check_barred(table: Table, column: str, barred: np.ndarray, decisions: int) -> None:
    """Today's rules may forbid what was done under earlier ones."""
    if barred.sum() > MOST_BARRED * decisions:
        rule = "lacks the action that was taken: give labels in a list, or joined by |"
        table.require(column, barred, rule)
    if barred.any():
        table.note(
            "barred-actions", barred.argmax(), column=column, count=barred.sum(), rows=decisions
        )


def _adjusters(log: Log, table: Table, shown: np.ndarray) -> list[cells.Column]:
    """Each [M]. A `next_state` has those of the following row, or else of its own."""
    names, forced = log.roles.adjust, {*map(str.casefold, log.roles.categorical)}
    kinds = [name.casefold() in forced or None for name in names]
    source, rows = np.arange(log.size), np.arange(len(log.now))
    added = log.then >= shown.sum()
    source[log.then[added]] = log.now[rows + np.append(~log.opens[1:], False)][added]
    return [x.take(source) for x in cells.states(table, [[(x, shown)] for x in names], kinds)]


def _clusters(log: Log, table: Table, column: str, rows: np.ndarray) -> dict[str, Any]:
    """An episode has one, and rows after its first may leave it blank. Or else they are periods,
    which most episodes run through."""
    labels, first = cells.exact_labels(table, column), rows[log.opens][log.episode]
    filled, missing, other = labels.mask(bool), *np.zeros((2, len(table)), bool)
    missing[first], other[rows] = ~filled[first], labels.codes[rows] != labels.codes[first]
    table.require(column, missing, "")
    if 2 * len(np.unique(log.episode[(other & filled)[rows]])) > max(log.episodes, CROWD):
        table.require(column, ~filled & (np.bincount(rows, minlength=len(table)) > 0), "")
        return {"period": labels.codes[rows]}
    table.require(column, other & filled, "is not the cluster in which its episode began")
    return {"cluster": labels.codes[first]}


def _by_state(log: Log, own: Labels) -> Labels:
    """A cell for each state [M]. A next state that has none takes that of the following row, or
    else of any row, in the same state."""
    blanks = Labels(np.zeros(log.size - len(own.codes), np.int32), [""])
    every, state = (
        Labels.join([own, blanks]),
        cells.row_numbers([*map(cells.levels_of, log.states)]),
    )
    twin = np.full(state.max() + 1, -1)
    twin[state[log.now]] = log.now
    source = np.where(every.mask(bool) | (twin[state] < 0), np.arange(log.size), twin[state])
    chained = (state[log.then[:-1]] == state[log.now[1:]]) & ~log.opens[1:]
    source[log.then[:-1][chained]] = log.now[1:][chained]
    source[log.now] = log.now
    return every.take(source)
