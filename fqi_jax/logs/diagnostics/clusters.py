"""Whether the action was set for whole groups of episodes, by a column that has no role."""

import math

import numpy as np

from fqi_jax.logs.diagnostics import content
from fqi_jax.logs.diagnostics.content import fixes
from fqi_jax.logs.diagnostics.thresholds import EVIDENCE, GROUP_EPISODES, IMPURITY, SCREENED
from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.log import Log, sample_rows
from fqi_jax.logs.tables import Table
from fqi_jax.logs.tables.labels import FRACTION, Labels, name_key


def missing_cluster(log: Log, table: Table) -> tuple[Diagnostic, np.ndarray] | None:
    """And each of the table's rows' cluster. An episode in no group is one by itself."""
    if log.cluster is not None or len(log.action.names) < 2 or log.episodes < 4 * GROUP_EPISODES:
        return None
    used = {name_key(name) for name in log.schema.replace(by=None).roles.columns}
    # Enough rows for small groups to turn up twice.
    some, found = sample_rows(len(log.cost), max(SCREENED, 8 * math.isqrt(len(log.cost)))), []
    some = some[np.argsort(log.source_row[some])]
    for name in (x for x in table.names if name_key(x) not in used and x.strip()):
        try:
            groups = _groups(table.labels(name, log.source_row[some]))
        except ValueError:  # named twice, not in every file, or not kept
            continue
        if _set_by_group(groups, log.action.codes[some], 1, 2 * IMPURITY):
            groups = _groups(table.labels(name).take(log.source_row))
            if _are_clusters(log, groups):
                found.append((int(groups.max()) + 1, name, groups))
    if not found:
        return None
    (count, name, groups), clusters = min(found, key=lambda x: x[0]), np.zeros(len(table), int)
    first = groups[log.opens][log.episode]
    clusters[log.source_row] = np.where(first < 0, count + log.episode, first)
    return doubt("clusters", count=count, column=name), clusters


def _groups(cells: Labels) -> np.ndarray:
    """A number for each cell's label, or -1 for a blank. Fractions are amounts, not labels."""
    if any(map(FRACTION.fullmatch, cells.names[:SCREENED])):
        return np.full(len(cells.codes), -1)
    return cells.among([name for name in cells.names if name])


def _set_by_group(groups: np.ndarray, values: np.ndarray, evidence: int, impurity: float) -> bool:
    """Whether `values`, numbered from 0, vary far less within groups than over all (by Gini)."""
    groups, values = groups[groups >= 0], values[groups >= 0]
    if not len(groups):
        return False
    sizes, width = np.bincount(groups), values.max() + 1
    pairs, counts = np.unique(groups * width + values, return_counts=True)
    within = len(groups) - (counts**2 / sizes[pairs // width]).sum()
    variety = 1 - ((np.bincount(values) / len(values)) ** 2).sum()
    expected = (len(groups) - len(sizes)) * variety
    return bool(expected >= evidence and within <= impurity * expected)


def _are_clusters(log: Log, groups: np.ndarray) -> bool:
    first, action = groups[log.opens], log.action.codes[log.opens]
    filled, count = first >= 0, groups.max() + 1
    if (
        filled.sum() < GROUP_EPISODES * count
        or ((groups != first[log.episode]) & (groups >= 0)).any()
    ):
        return False
    spread = first[log.episode]
    if not filled.all() and len(np.unique(log.cost[spread >= 0])) == 1:  # as the date of a sale is
        return False
    if not _set_by_group(first, action, EVIDENCE // 2, IMPURITY):
        return False
    if not _set_by_group(spread, log.action.codes, EVIDENCE // 2, IMPURITY):
        return False
    # A copy of the action has one group for each. So has a detail of one action, for the others.
    width = len(log.action.names)
    pairs, counts = np.unique(first[filled] * width + action[filled], return_counts=True)
    usual = pairs[2 * counts > np.bincount(first[filled])[pairs // width]] % width
    if (np.bincount(usual) > 1).sum() < 2:
        return False
    # Nor is it a column that was worked out from the row.
    rows = content.own_rows(log)
    recur = 2 * len(np.unique(rows.whole)) <= len(groups)
    derived = recur and fixes(rows.whole, groups) and fixes(groups, log.cost)
    recur = 2 * len(np.unique(rows.choice)) <= len(groups)
    return not (derived or (recur and fixes(rows.choice, groups)))
