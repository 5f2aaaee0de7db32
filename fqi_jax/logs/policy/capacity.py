"""`act --at-most`: the actions that lose least, when some can be given to only so many rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fqi_jax._checks import check_count
from fqi_jax.logs.log.actions import label_of
from fqi_jax.logs.policy.advice import Advice
from fqi_jax.logs.policy.thresholds import EXACT_ROWS, THINNING
from fqi_jax.logs.tables import Labels


def ration(
    parts: Iterable[Advice], at_most: Mapping[Any, int], labels: Sequence[str],
    explore: float | None,
) -> np.ndarray:  # fmt: skip
    """The actions [N] of all the `parts` together, with no more than `at_most` of each."""
    if explore:
        raise ValueError("`explore` draws actions at random, which could break `at_most`")
    caps = _capacities(at_most, labels)
    columns = zip(*((x.action, x.priced, x.allowed, x.done) for x in parts), strict=True)
    action, costs, masks, done = map(np.concatenate, columns)
    action[~done] = _rationed(action[~done], costs[~done], masks[~done], caps)
    # Rows that only tell the past take no places.
    rows = np.flatnonzero(done & np.isin(action, list(caps)))
    losses = _losses(action[rows], costs[rows], masks[rows])
    losses[:, list(caps)] = np.inf
    action[rows] = np.where(np.isfinite(losses).any(1), losses.argmin(1), action[rows])
    return action


def _capacities(at_most: Mapping[Any, int], labels: Sequence[str]) -> dict[int, int]:
    """By the actions' positions."""
    if not isinstance(at_most, Mapping):
        raise ValueError(f"`at_most` must map actions to numbers of rows, got {at_most!r}")
    found = {}
    for action, count in at_most.items():
        text = label_of(action)
        if (code := int(Labels.of([text]).among(labels)[0])) < 0:
            some = ", ".join(map(repr, labels[:30]))
            raise ValueError(f"`at_most` names {text!r}, but the policy's actions are {some}")
        if code in found:
            raise ValueError(f"`at_most` names {text!r} twice")
        check_count(f"`at_most` for {text!r}", count, 0)
        found[code] = count
    return found


def _rationed(
    action: np.ndarray, costs: np.ndarray, masks: np.ndarray, caps: Mapping[int, int]
) -> np.ndarray:
    """Each row keeps its `action` [N], but for those that lose least by the `costs` [N, A]."""
    capped, limits = np.array(list(caps), int), np.array(list(caps.values()))
    if (np.bincount(action, minlength=masks.shape[1])[capped] <= limits).all():
        return action
    rows = np.flatnonzero(np.isin(action, capped))
    losses = _losses(action[rows], costs[rows], masks[rows])
    free = np.where(np.isin(np.arange(masks.shape[1]), capped), np.inf, losses)
    losses = np.column_stack([losses[:, capped], free.min(1)])
    chosen = _best_rows(losses, limits[0]) if len(caps) == 1 else _transported(losses, limits)
    if chosen is None:
        raise ValueError(
            f"`at_most` leaves {limits.sum():,} places, which cannot give each of these "
            f"{len(action):,} rows an allowed action: {np.isinf(losses[:, -1]).sum():,} have no "
            "action without a limit"
        )
    action = action.copy()
    action[rows] = np.where(chosen < len(capped), np.append(capped, 0)[chosen], free.argmin(1))
    return action


def _losses(action: np.ndarray, costs: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """[N, A], from 0 to 2. A row with no value has no known gain, so it yields first; and one
    moves to an action with no value only if it must."""
    rows = np.arange(len(action))
    gaps = costs - costs[rows, action][:, None]
    known = np.isfinite(gaps)
    # Caution may have passed over an action that looks better. It is then only a second choice.
    gaps = gaps.clip(0) / (gaps.max(where=known, initial=0) or 1) + 1e-6
    gaps = np.where(known, gaps, np.where(known.any(1, keepdims=True), 2, 1e-6))
    gaps[rows, action] = 0
    return np.where(masks, gaps, np.inf)


def _best_rows(losses: np.ndarray, limit: int) -> np.ndarray | None:
    """Of one capped action and a free one. Among equals, the first rows keep theirs."""
    loss = losses[:, 1]
    last = -np.partition(-loss, limit)[limit]  # of the first row that gets no place
    keeps = loss > last
    keeps[np.flatnonzero(loss == last)[: limit - keeps.sum()]] = True
    return None if np.isinf(last) else 1 - keeps


def _transported(losses: np.ndarray, limits: np.ndarray) -> np.ndarray | None:
    """Each row's column, of which the last has no limit. Equal rows are shipped together."""
    mix = np.random.default_rng(0).random(losses.shape[1])
    key = np.nan_to_num(losses, posinf=-1) @ mix
    _, first, kind, supply = np.unique(key, True, True, True)
    shipped = _shipped(losses[first], supply, limits)[0]
    if shipped is None:
        return None
    chosen, columns = np.zeros(len(losses), int), np.indices(shipped.shape)[1]
    chosen[np.argsort(kind, stable=True)] = np.repeat(columns, shipped.round().astype(int).ravel())
    return chosen


def _shipped(
    losses: np.ndarray, supply: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """How many of each kind [K, C] go to each column, and the columns' prices.

    A sample's prices settle all but the kinds that are nearly indifferent. The result is the best
    if its own prices change none of those settled choices.
    """
    if len(losses) <= EXACT_ROWS:
        return _program(losses, supply, limits)
    some = slice(None, None, THINNING)
    prices = _shipped(losses[some], supply[some], limits * supply[some].sum() / supply.sum())[1]
    best, (least, second) = (losses + prices).argmin(1), np.partition(losses + prices, 1)[:, :2].T
    order, count = np.argsort(second - least), EXACT_ROWS // 2
    while True:
        unsure, settled = np.split(order, [count := 2 * count])
        taken = np.bincount(best[settled], supply[settled], len(prices))[:-1]
        found, prices = _program(losses[unsure], supply[unsure], limits - taken)
        priced = losses[settled] + prices
        regret = priced[np.arange(len(settled)), best[settled]] - priced.min(1)
        if found is not None and not (regret > 1e-9).any():
            shipped = np.zeros(losses.shape)
            shipped[unsure], shipped[settled, best[settled]] = found, supply[settled]
            return shipped, prices
        if not len(settled):
            return None, prices


def _program(
    losses: np.ndarray, supply: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """The same, as a transportation problem, whose vertices are whole numbers."""
    from scipy import optimize, sparse  # too slow to import for every `act`

    row, column = np.nonzero(np.isfinite(losses))
    ones, each = np.ones(len(row)), np.arange(len(row))
    used = sparse.csr_array((ones, (column, each)), (losses.shape[1], len(row)))[:-1]
    whole = sparse.csr_array((ones, (row, each)))
    found = optimize.linprog(losses[row, column], used, limits, whole, supply, method="highs-ipm")
    if not found.success:
        return None, np.zeros(losses.shape[1])
    shipped = np.zeros(losses.shape)
    shipped[row, column] = found.x
    return shipped, np.append(-found.ineqlin.marginals, 0)
