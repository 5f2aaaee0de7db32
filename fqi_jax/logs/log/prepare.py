"""The one way in for amounts, history and a horizon, whichever call they were given to; and the
other changes to a log's episodes."""

import numpy as np

from fqi_jax.logs.doubts import doubt
from fqi_jax.logs.log import amounts as amount_levels, cells
from fqi_jax.logs.log.actions import by_column
from fqi_jax.logs.log.log import Log
from fqi_jax.logs.log.schema import Schema
from fqi_jax.logs.log.thresholds import (
    BLOCKS,
    LONG_EPISODE,
    MANY_UNFINISHED,
    MIN_EPISODES,
    TIMED_ROWS,
)
from fqi_jax.logs.log.timeline import steps_taken
from fqi_jax.logs.tables import Labels


def prepare(
    log: Log, horizon: int | None = None, history: int | None = None, amounts: bool = False,
    levels: tuple[float, ...] = (),
) -> Log:  # fmt: skip
    """What is not given stays as the `log` has it. Decisions that lack a next state are left out,
    unless the horizon makes them their episodes' last."""
    had, whole = log.schema.preparation, log.with_unfinished or log
    if had.horizon and horizon not in (None, had.horizon):
        raise ValueError(f"the log was read with `horizon` {had.horizon}, not {horizon}")
    settled = {"no-next-state", "many-amounts"} if amounts else {"no-next-state"}
    found = whole.but(diagnostics=tuple(x for x in log.diagnostics if x.code not in settled))
    changed = False
    if amounts and not (had.amounts and levels in ((), had.levels)):
        found, changed = _with_amounts(found, levels), True
    if history not in (None, had.history) or (changed and had.history):
        found, changed = _with_history(found, had.history if history is None else history), True
    if horizon not in (None, had.horizon):
        found, changed = with_horizon(found, horizon), True
    return _finished(found) if changed or whole is log else log


def _finished(log: Log) -> Log:
    given = (x for x in (log.cost, log.weight, log.propensity, log.spend) if x is not None)
    unfinished = ~log.terminal & (log.now == log.then)
    lost = np.any([np.isnan(x) for x in given], 0) & ~unfinished
    if not (unfinished | lost).any():
        return log
    found, endings = log.diagnostics, np.zeros_like(lost)
    if log.terminal.any() and unfinished.sum() > MANY_UNFINISHED * len(unfinished):
        endings = _endings_beside(log, unfinished) & ~lost
        counts = {"count": unfinished.sum(), "rows": len(lost), "endings": endings.sum()}
        found += (doubt("no-next-state", **counts),)
    if (dropped := unfinished | lost | endings).all():
        raise ValueError("the log has no row with an action and an outcome")
    reasons = {
        "not terminal, but with no next state": unfinished, "terminal, to match those": endings,
        "the last decision of an episode with no result": lost,
    }  # fmt: skip
    left_out = log.left_out | {why: int(rows.sum()) for why, rows in reasons.items() if rows.any()}
    return log.take(~dropped).but(left_out=left_out, diagnostics=found, with_unfinished=log)


def _endings_beside(log: Log, unfinished: np.ndarray) -> np.ndarray:
    """As large a share of the terminal rows at each step as is lost of the others.
    Leaving out only those that went on would overstate the chance of ending."""
    step = steps_taken(log.opens)
    share = np.bincount(step, unfinished) / np.bincount(step, ~log.terminal).clip(1)
    evenly = np.cumsum(log.terminal) * (5**0.5 - 1) / 2 % 1  # by the golden ratio
    return log.terminal & (evenly < share[step])


def _with_amounts(log: Log, levels: tuple[float, ...]) -> Log:
    schema = log.schema.replace(amounts=True)
    amount = amount_levels.of_labels(log.action) if log.amount is None else log.amount
    levels = levels or amount_levels.levels_for(amount, schema)
    action = amount_levels.as_actions(amount, levels, log.action)
    return log.but(schema=schema.replace(levels=levels), amount=amount, action=action)


def _with_history(log: Log, history: int | None) -> Log:
    schema = log.schema.replace(history=history)
    action = log.action if log.amount is None else log.amount
    rows, step = np.arange(len(log.now)), steps_taken(log.opens)
    before, after = (earlier_actions(schema, action, (rows + x - 1, step + x)) for x in (0, 1))
    source = np.zeros(log.size, int)
    source[log.then], source[log.now] = np.arange(2 * len(log.now)).reshape(2, -1)
    added = [cells.joined(*pair).take(source) for pair in zip(after, before, strict=True)]
    steps = log.states[-1:] if schema.preparation.horizon else []
    return log.but(schema=schema, states=[*log.states[: len(log.roles.state)], *added, *steps])


def earlier_actions(
    schema: Schema, action: cells.Column, latest: tuple[np.ndarray, np.ndarray]
) -> list[cells.Column]:
    """The columns `schema.previous`, from actions in time order. `latest` has each state's last
    action, and how many its episode has had. An amount stays a number."""
    columns = list[cells.Column]()
    for lag in range(schema.preparation.history or 0):
        source, known = (latest[0] - lag).clip(min=0), latest[1] > lag
        if not isinstance(action, Labels):
            columns.append(np.where(known, action[source], np.nan))
            continue
        codes = np.where(known, action.codes[source], len(action.names))
        parts = by_column(action.names, schema.roles.action)
        columns += [Labels(codes, [*names, ""]).tidied() for names in parts]
    return columns


def with_horizon(log: Log, horizon: int | None) -> Log:
    """With episodes that end after `horizon` decisions, and the steps left in the state."""
    if horizon is None or horizon == log.schema.preparation.horizon:
        return log
    schema, left = log.schema.replace(horizon=horizon), horizon - steps_taken(log.opens)
    if left.min() < 1:
        longest = horizon - left.min() + 1
        raise ValueError(f"`horizon` is {horizon}, but an episode has {longest:,} decisions")
    terminal, steps = log.terminal | (left == 1), np.ones(log.size)
    then = np.where(terminal, log.now, log.then)
    steps[then], steps[log.now] = left - 1, left
    states = [*log.states[: len(schema.untimed)], steps]
    return log.but(schema=schema, states=states, then=then, terminal=terminal)


def fixed_length(log: Log) -> int | None:
    """The number of decisions after which episodes always end, if there is one."""
    lengths, step = np.bincount(log.episode), steps_taken(log.opens)
    longest = int(lengths.max())
    full, just_short = (lengths == longest).sum(), (lengths == longest - 1).sum()
    crowded = full == len(lengths) or full >= max(10, 5 * just_short)
    return longest if full > 1 and crowded and log.terminal[step == longest - 1].all() else None


def hidden_horizon(log: Log) -> int | None:
    """The same, if no state column tells when that is."""
    if log.schema.preparation.horizon or (length := fixed_length(log)) in (None, 1):
        return None
    columns = [x.take(log.now[:TIMED_ROWS]) for x in log.states]
    return None if _tell_the_time(columns, steps_taken(log.opens[:TIMED_ROWS])) else length


def _tell_the_time(columns: list[cells.Column], step: np.ndarray) -> bool:
    """Whether each state has a step of its own, or a column sorts the rows by their step."""
    levels = list(map(cells.levels_of, columns))
    candidates = [(x, isinstance(y, Labels)) for x, y in zip(levels, columns, strict=True)]
    if len(columns) > 1:
        candidates.append((cells.row_numbers(levels), False))
    for codes, text in candidates:
        order = np.lexsort((step, codes))
        changes = np.diff(step[order]) != 0
        if not (changes & (np.diff(codes[order]) == 0)).any():
            recur = 2 * (codes.max() + 1) <= len(codes)
            if recur or (text and len(columns) == 1) or changes.sum() <= step.max():
                return True
    return False


def in_blocks(log: Log, discount: float) -> Log:
    """A few long episodes become many that are cut short. Any other log is returned as it is."""
    long = len(log.cost) >= LONG_EPISODE * log.episodes
    if log.episodes >= MIN_EPISODES or not long or discount == 1 or log.schema.preparation.horizon:
        return log
    rows = len(log.cost) // BLOCKS
    episode = np.cumsum(steps_taken(log.opens) % rows == 0) - 1
    return log.but(episode=episode, diagnostics=(*log.diagnostics, doubt("blocks", rows=rows)))
