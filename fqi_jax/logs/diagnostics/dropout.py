"""Results that never came: whether the states explain which, and what stands in for them."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from fqi_jax.logs.diagnostics.thresholds import DROPOUT_CHANCE, LEAST_SEEN
from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.log import Log
from fqi_jax.logs.log.cells import levels_of, row_numbers
from fqi_jax.logs.nuisance.behaviour import BehaviourPolicy
from fqi_jax.logs.nuisance.encoders import Standardiser
from fqi_jax.logs.nuisance.regression import cross_predict, nested_folds


def uneven_dropout(log: Log) -> Iterator[Diagnostic]:
    """Mantel and Haenszel's (1959) test, within states that the logger treats alike. The `log`
    still has the decisions whose result is missing."""
    if not (lost := _lost(log)).any():
        return
    stratum, action = (
        BehaviourPolicy.by_state(log.but(weight=None)).stratum[log.now],
        log.action.codes,
    )
    taken = np.zeros((stratum.max() + 1, len(log.action.names)))
    np.add.at(taken, (stratum, action), 1)
    rows = taken.sum(1).clip(1)
    rate = np.bincount(stratum, lost) / rows
    found, expected = np.bincount(action, lost), rate @ taken
    variance = (rate * (1 - rate) / (rows - 1).clip(1)) @ (taken * (rows[:, None] - taken))
    excess = (found - expected - 0.5) / np.sqrt(variance + 1e-12)
    if excess[worst := excess.argmax()] > -ndtri(DROPOUT_CHANCE / len(excess)):
        share, usual = (x[worst] / taken[:, worst].sum() for x in (found, expected))
        yield doubt("dropout", action=log.action.names[worst], share=share, expected=usual)


def with_blanks_filled(log: Log) -> Log:
    """Each cost becomes its state's and action's mean, plus any error that was seen, over the
    chance of seeing it (Robins, Rotnitzky and Zhao, 1994). Leaving the rows out would break their
    episodes, and change the mix of states."""
    if log.roles.outcome is not None or not (lost := _lost(log)).any():
        return log
    seen, wide, weight = (
        ~np.isnan(log.cost),
        log.adjusted(),
        log.row_weight * (lost | ~np.isnan(log.cost)),
    )
    cost, action = np.nan_to_num(log.cost), log.action.codes
    if wide.recurrence.in_cells:
        cell = row_numbers([*(levels_of(x)[log.now] for x in wide.states), action])
        rows, known, total = (
            np.bincount(cell, x)[cell] for x in (weight, weight * seen, weight * cost)
        )
        overall = np.average(cost, weights=weight * seen)
        mean, chance = (
            np.where(known > 0, total / known.clip(1e-300), overall),
            known / rows.clip(1e-300),
        )
    else:
        obs, split = (
            Standardiser.of(wide)(wide.states)[0][log.now],
            nested_folds(log.units, weight, 0),
        )
        inputs = np.hstack([obs, np.eye(len(log.action.names), dtype=obs.dtype)[action]])
        mean = cross_predict(inputs, cost, weight * seen, split)
        chance = cross_predict(inputs, 1.0 * seen, weight, split)
    filled = mean + seen * (cost - mean) / chance.clip(LEAST_SEEN, 1)
    found = doubt("blank-rewards", column=log.roles.aim, count=lost.sum(), rows=len(lost))
    return log.but(
        cost=np.where(seen | lost, filled, np.nan), diagnostics=(*log.diagnostics, found)
    )


def _lost(log: Log) -> np.ndarray:
    return np.isnan(log.cost) & (log.terminal | (log.now != log.then))
