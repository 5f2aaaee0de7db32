"""The two ways from a log to a policy. Neither is tuned."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from experiments.problems import Advice, peer
from experiments.problems.simulator import State
from experiments.tables.cases import Case
from fqi_jax import FitWarning, TablePolicy, fit_log, read_log

OURS, PEER = "fqi-jax", "lightgbm"
ROLES = {name: name for name in ("episode", "step", "action", "reward")} | {"terminal": "done"}


def fit_ours(case: Case, seed: int, loss: Any = "log", model: str = "auto") -> Advice:
    log = read_log(case.log, state=case.columns, **ROLES)
    policy = fit_log(log, loss, model=model, discount=case.discount, seed=seed)
    return as_advice(policy, case.actions)


def as_advice(policy: TablePolicy, actions: Sequence[Any]) -> Advice:
    def advise(s: State) -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # of unseen states
            return pd.Index(actions).get_indexer(policy.act(s))

    return advise


def fit_peer(case: Case, seed: int) -> Advice:
    """Untuned LightGBM draws nothing at random, so it ignores the seed."""
    return peer.fit(case.log, case.columns, case.actions, case.discount, case.ids)


METHODS: dict[str, Callable[[Case, int], Advice]] = {OURS: fit_ours, PEER: fit_peer}
