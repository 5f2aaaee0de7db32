"""Whether the state forgets something that the last action would tell."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc

from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.fit.thresholds import CHANCE, EXPLAINED, HISTORY_ROWS, LEAST_ROWS, STANDARD_ERRORS
from fqi_jax.logs.log import Log, sample_rows
from fqi_jax.logs.log.cells import row_numbers
from fqi_jax.logs.nuisance.encoders import Standardiser
from fqi_jax.logs.nuisance.regression import cross_predict, nested_folds
from fqi_jax.logs.policy import Advisor


def forgotten_action(
    advisor: Advisor, log: Log, masks: np.ndarray | None, seed: int
) -> Iterator[Diagnostic]:
    rows = np.flatnonzero(~log.opens & (log.row_weight > 0))
    if log.schema.previous or log.roles.episode is None or len(rows) < LEAST_ROWS:
        return
    rows = rows[sample_rows(len(rows), HISTORY_ROWS)]
    residual = _residuals(advisor, log, masks, rows)
    rows, residual = rows[np.isfinite(residual)], residual[np.isfinite(residual)]
    action, previous = log.action.codes[rows], log.action.codes[rows - 1]
    if len(rows) < LEAST_ROWS or residual.std() <= 1e-3 * log.cost.std():
        return
    if not _differ(residual, action, row_numbers([action, previous])):
        return
    # The model's own errors also go with the last action, if that goes with the state.
    obs = Standardiser.of(log)([x.take(log.now[rows]) for x in log.states])[0]
    split = nested_folds(log.units[rows], alike := np.ones(len(rows)), seed)
    without, given = (
        (cross_predict(np.column_stack(inputs), residual, alike, split) - residual) ** 2
        for inputs in ([obs, action], [obs, action, previous])
    )
    gain, noise = (without - given).mean(), (without - given).std() / len(rows) ** 0.5
    if gain >= max(EXPLAINED * residual.var(), STANDARD_ERRORS * noise):
        yield doubt("forgotten-action", share=min(gain / residual.var(), 1))


def _residuals(
    advisor: Advisor, log: Log, masks: np.ndarray | None, rows: np.ndarray
) -> np.ndarray:
    anything, each = np.ones((len(rows), len(advisor.labels)), bool), np.arange(len(rows))
    here = advisor([x.take(log.now[rows]) for x in log.states], anything)
    allowed = anything if masks is None else masks[log.then[rows]]
    ahead = advisor([x.take(log.then[rows]) for x in log.states], allowed)
    later = np.where(log.terminal[rows], 0, ahead.costs[each, ahead.best])
    with np.errstate(invalid="ignore"):
        target = log.cost[rows] + log.discounts(advisor.discount)[rows] * later
        return target - here.costs[each, log.action.codes[rows]]


def _differ(residual: np.ndarray, coarse: np.ndarray, fine: np.ndarray) -> bool:
    """Whether the `fine` groups explain more than the `coarse` ones, by analysis of variance."""
    explained = [
        (np.bincount(x, residual) ** 2 / np.bincount(x).clip(1)).sum() for x in (coarse, fine)
    ]
    further = len(np.unique(fine)) - len(np.unique(coarse))
    ratio = (explained[1] - explained[0]) / residual.var()
    large = ratio - further > EXPLAINED * len(residual)
    return bool(further and large and chdtrc(further, ratio) < CHANCE)
