"""What a policy with `history` reads, worked out from the rows of each episode."""

import numpy as np

from fqi_jax.logs.log import amounts, cells
from fqi_jax.logs.log.actions import read_actions
from fqi_jax.logs.log.prepare import earlier_actions
from fqi_jax.logs.log.schema import STEPS_LEFT, Schema
from fqi_jax.logs.log.timeline import endings, time_order
from fqi_jax.logs.policy.thresholds import COUNTED_STEPS
from fqi_jax.logs.tables import Table

Past = dict[str, cells.Column]


DONE = ""
"""Beside the columns: whether a row has had its decision."""


def lacks_past(table: Table, schema: Schema) -> bool:
    """The steps left alone are worked out only if the table has the rows for it."""
    roles = schema.roles
    has_rows = all(name and table.has(name) for name in (roles.episode, *roles.action_columns))
    untimed = bool(schema.preparation.horizon) and not table.has(STEPS_LEFT)
    return not all(map(table.has, schema.previous)) or (untimed and has_rows)


def past_for(table: Table, schema: Schema) -> Past:
    return past_of(table, schema) if lacks_past(table, schema) else {}


def past_columns(table: Table, schema: Schema) -> list[str]:
    """Those of the `table` that the past is worked out from."""
    roles = schema.roles
    needed = [roles.episode or "", *roles.action_columns]
    if not all(name and table.has(name) for name in needed):
        rows = f", or each episode's rows so far, with {' and '.join(map(repr, needed))}"
        raise ValueError(
            f"{table.name} needs the columns {', '.join(schema.previous)}, blank at an episode's "
            f"start{rows if roles.episode else ''}"
        )
    further = roles.step, roles.ending, roles.truncated
    return [*needed, *(name for name in further if name and table.has(name))]


def past_of(table: Table, schema: Schema) -> Past:
    """For every row [N]. The rows of an episode must start from its first decision."""
    given, horizon = past_columns(table, schema), schema.preparation.horizon
    schema = schema.replace(step=schema.roles.step if schema.roles.step in given else None)
    roles = schema.roles
    action: cells.Column
    if schema.preparation.amounts:
        action = amounts.read_amounts(table, roles.action)
        acted = ~np.isnan(action)
    else:
        action, acted = read_actions(table, roles.action_columns)
    episode = cells.ids(table, given[0])[0]
    order = time_order(table, schema, episode, acted)
    absent = (x for x in ("terminal", "continues", "truncated") if getattr(roles, x) not in given)
    ended = np.any(endings(table, schema.replace(**dict.fromkeys(absent)).roles, acted), 0)[order]
    opens = np.append(True, (np.diff(episode[order]) != 0) | ended[:-1])
    if roles.outcome is None:  # a staged trial may have rows with no decision
        skipped = np.isin(np.arange(len(table)), order[:-1][~opens[1:]]) & ~acted
        table.require(roles.action_columns[0], skipped, "is not an action, yet its episode goes on")
    if roles.step:
        _note_late_starts(table, roles.step, order[opens])
    # Each row looks back from the latest decision before it in its episode, if there is one.
    made, back = acted[order], np.argsort(order)
    before = np.cumsum(made) - made
    step = before - before[opens][np.cumsum(opens) - 1]
    rows = np.append(0, order[made])  # the first stands for no decision
    columns = earlier_actions(schema, action.take(rows), (before[back], step[back]))
    past = dict(zip(schema.previous, columns, strict=True)) | {DONE: acted & ~acted.all()}
    if horizon and not table.has(STEPS_LEFT):
        left = horizon - step[back]
        table.require(given[0], left < acted, f"has more rows than the horizon of {horizon}")
        past[STEPS_LEFT] = left.clip(1).astype(float)
    return past


def _note_late_starts(table: Table, column: str, first_rows: np.ndarray) -> None:
    if (given := table.exact(column)) is not None and given.dtype.kind in "mM":
        return
    steps = table.numbers(column)[first_rows]
    late = (steps > np.fmin.reduce(steps, initial=1)) & (steps < COUNTED_STEPS)
    if late.any():
        table.note("late-history", column=column, count=late.sum(), episodes=len(late))
