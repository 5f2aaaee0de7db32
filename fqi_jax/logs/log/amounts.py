"""Actions that are numbers, such as doses and prices. Many of them are binned to a few *levels*."""

from collections.abc import Sequence

import numpy as np

from fqi_jax.logs.log import cells
from fqi_jax.logs.log.schema import Schema
from fqi_jax.logs.log.thresholds import (
    LARGEST,
    LEAST_LEVELS,
    LEVEL_ROWS,
    MAX_ACTIONS,
    MOST_EXACT,
    MOST_LEVELS,
)
from fqi_jax.logs.tables import Labels, Part, Table, columns
from fqi_jax.logs.tables.labels import MISSING

OUTER = "less", "more"


def read_amounts(table: Table, column: str) -> np.ndarray:
    """[N], with NaN in the rows that have no action."""
    amount = table.numbers(column)
    if (odd := ~(np.abs(amount) <= LARGEST)).any():
        odd &= table.labels(column).mask(lambda cell: cell.lower() not in MISSING - {"none"})
        table.require(column, odd, f"{cells.NOT_A_NUMBER}, as `amounts` needs")
    return amount


def of_labels(labels: Labels) -> np.ndarray:
    """The same, from labels that are read already."""
    return read_amounts(_as_table(labels), "action")[labels.codes]


def are_amounts(labels: list[str]) -> bool:
    try:
        of_labels(Labels.of(labels))
    except ValueError:
        return False
    return True


def _as_table(labels: Labels) -> Table:
    names = columns.of(labels.names)
    return Table(Part("the log's actions", ["action"], [names], len(names), unit="label"))


def too_many(table: Table, action: str | tuple[str, ...]) -> bool:
    """Whether the action is a number with more values than could each be an action."""
    if not isinstance(action, str) or len(table) <= MAX_ACTIONS:
        return False
    given = [name for name in table.labels(action).names if name.lower() not in MISSING]
    return len(given) > MAX_ACTIONS and all(map(cells.like_a_number, given))


def levels_for(amount: np.ndarray, schema: Schema) -> tuple[float, ...]:
    """Those of the `schema`, if it has any. There are none if each amount can stay as it is."""
    values, counts = np.unique(amount[~np.isnan(amount)], return_counts=True)
    if schema.preparation.levels or len(values) <= MOST_LEVELS:
        return schema.preparation.levels
    if exact := next((x for x in ("allowed", "propensity") if getattr(schema.roles, x)), None):
        if len(values) <= MOST_EXACT:
            return ()
        raise ValueError(
            f"`{exact}` speaks of exact amounts, so {len(values):,} of them cannot be binned: "
            f"round them to at most {MOST_EXACT}, or leave `{exact}` out"
        )
    wanted = int(np.clip(counts.sum() // LEVEL_ROWS, LEAST_LEVELS, MOST_LEVELS))
    common = counts >= counts.sum() / wanted  # such as a dose of 0
    spare = max(wanted - int(common.sum()), 1)
    marks = (np.arange(spare) + 0.5) / spare
    others = np.quantile(values, marks, weights=counts * ~common, method="inverted_cdf")
    levels = np.union1d(values[common], others)
    if 2 * len(values) > counts.sum() / LEAST_LEVELS:  # measurements, whose digits mean nothing
        levels = np.where(np.isin(levels, values[common]), levels, _rounded(levels))
    return tuple(np.unique(levels.clip(values[0], values[-1])).tolist())


def _rounded(levels: np.ndarray) -> np.ndarray:
    """Each by at most a sixth of the gap to its nearest neighbour."""
    gaps = np.minimum(np.diff(levels, prepend=-np.inf), np.diff(levels, append=np.inf))
    digits = np.ceil(-np.log10(gaps / 3)).clip(-15, 300)
    return np.array([round(float(x), int(n)) for x, n in zip(levels, digits, strict=True)]) + 0.0


def as_actions(amount: np.ndarray, levels: Sequence[float], spelled: Labels | None) -> Labels:
    """Each amount's nearest level; or with no `levels`, itself as it was first `spelled`."""
    if not levels:
        assert spelled is not None
        _, first, same = np.unique(amount, return_index=True, return_inverse=True)
        return spelled.take(first[same])
    whole = all(level % 1 == 0 for level in levels)
    names = [str(int(x)) if whole else np.format_float_positional(x, trim="0") for x in levels]
    middles = np.add(levels[1:], levels[:-1]) / 2
    codes = np.where(np.isnan(amount), len(names), np.searchsorted(middles, amount))
    return Labels(codes.astype(np.int32), [*names, ""]).tidied()


def with_outer_levels(action: Labels, amount: np.ndarray, levels: Sequence[float]) -> Labels:
    """An end level reaches as far out as in. Amounts beyond that are two further actions, which no
    policy takes, so that it is not credited with them."""
    low, high = 1.5 * levels[0] - levels[1] / 2, 1.5 * levels[-1] - levels[-2] / 2
    count, names = len(action.names), [*action.names, *OUTER]
    codes = np.where(amount < low, count, np.where(amount > high, count + 1, action.codes))
    return Labels(codes.astype(np.int32), names) if codes.max() >= count else action


def binned(labels: Labels, levels: Sequence[float]) -> Labels:
    """A policy's actions among a log's. One more than a level beyond either end stays as it is."""
    if len(levels) < 2:
        return labels
    amount = _as_table(labels).numbers("action")
    inside = (amount >= 2 * levels[0] - levels[1]) & (amount <= 2 * levels[-1] - levels[-2])
    names = np.where(inside, as_actions(amount, levels, None).texts(), labels.names)
    return Labels(labels.codes, names.tolist()).tidied()
