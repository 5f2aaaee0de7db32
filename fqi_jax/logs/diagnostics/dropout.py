"""Whether one action loses more of its results than its states explain."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from fqi_jax.logs.diagnostics.thresholds import DROPOUT_CHANCE
from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.log import Log
from fqi_jax.logs.nuisance import BehaviourPolicy
from fqi_jax.logs.nuisance.encoders import Standardiser, StateNumbers


def uneven_dropout(log: Log) -> Iterator[Diagnostic]:
    """Mantel and Haenszel's (1959) test, within states that the logger treats alike. The `log`
    still has the decisions whose result is missing."""
    lost = np.isnan(log.cost) & (log.terminal | (log.now != log.then))
    if not lost.any():
        return
    log, action = log.adjusted().but(weight=None), log.action.codes
    encoder = (StateNumbers if log.recurrence.in_cells else Standardiser).of(log)
    stratum = BehaviourPolicy.of(log, encoder(log.states)[0]).stratum[log.now]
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
