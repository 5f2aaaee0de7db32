"""The two ways from a log to a policy. Neither is tuned."""

import warnings

import numpy as np
import pandas as pd

from experiments.problems import Advice, peer
from experiments.problems.simulator import State
from experiments.tables.cases import Case
from fqi_jax import FitWarning, fit_log, read_log

OURS, PEER = "fqi-jax", "lightgbm"
ROLES = {name: name for name in ("episode", "step", "action", "reward")} | {"terminal": "done"}
SMALL_BATCH, LARGE_BATCH = 512, 4096


def fit_ours(case: Case, seed: int) -> Advice:
    log = read_log(case.log, state=case.columns, **ROLES)
    policy, labels = fit_log(log, discount=case.discount, seed=seed), pd.Index(case.actions)

    def advise(s: State) -> np.ndarray:
        # Batches come in two sizes, because each new size is compiled anew.
        count = len(s[case.columns[0]])
        size = SMALL_BATCH if count <= 2 * SMALL_BATCH else LARGE_BATCH
        batches = np.resize(np.arange(count), (-(-count // size), size))
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # of unseen states
            chosen = [policy.act({name: s[name][rows] for name in s}) for rows in batches]
        return np.array([labels.get_loc(label) for label in np.concatenate(chosen)[:count]])

    return advise


def fit_peer(case: Case, seed: int) -> Advice:
    """Untuned LightGBM draws nothing at random, so it ignores the seed."""
    return peer.fit(case.log, case.columns, case.actions, case.discount, case.ids)


METHODS = {OURS: fit_ours, PEER: fit_peer}
