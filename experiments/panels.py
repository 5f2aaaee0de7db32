"""Extracts from a running business, whose true values follow from a small linear system.

Customers join in any week, leave more often when they are unhappy, and are cut off at the last
week. The unhappy also lose more of their rewards. `experiments.intervals` runs these.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import fqi_jax as fj

CUSTOMERS, WEEKS, DISCOUNT = 1500, 60, 0.9
SEEDS = range(1000, 1100)  # choices in the library were made on seeds under 100
REWARD = np.array([[0.5, 0.0], [1.0, 0.6], [2.0, 1.2]])  # by mood, and whether there is a call
LEAVING, LOST, RULE = np.array([0.15, 0.05, 0.02]), np.array([0.25, 0.1, 0.0]), np.array([1, 1, 0])
MOVES = np.array([
    [[0.9, 0.1, 0.0], [0.4, 0.6, 0.0]], [[0.2, 0.7, 0.1], [0.05, 0.5, 0.45]],
    [[0.0, 0.2, 0.8], [0.0, 0.1, 0.9]],
])  # fmt: skip


class Panel(NamedTuple):
    lost: bool  # whether rewards go missing
    shock: float  # the spread of a week's luck
    together: float  # the share of a week's customers who get that week's action


PANELS = {
    "cut off": Panel(False, 0, 0),
    "drop-out": Panel(True, 0, 0),
    "shared shocks": Panel(True, 0.5, 0.8),
}


def value(chances: np.ndarray) -> float:
    """From a mood drawn evenly, given each mood's `chances` [3, 2] of the actions."""
    moves = DISCOUNT * (1 - LEAVING)[:, None] * np.einsum("sa,sat->st", chances, MOVES)
    return float(np.linalg.solve(np.eye(3) - moves, (chances * REWARD).sum(1)).mean())


def extract(panel: Panel, seed: int) -> pd.DataFrame:
    rng, parts = np.random.default_rng(seed), []
    joined, mood = rng.integers(WEEKS, size=CUSTOMERS), rng.integers(3, size=CUSTOMERS)
    gone = np.zeros(CUSTOMERS, bool)
    for week in range(WEEKS):
        now = mood[here := np.flatnonzero((joined <= week) & ~gone)]
        chance = rng.random((4, len(here)))
        call = np.where(chance[0] < panel.together, rng.integers(2), rng.integers(2, size=len(now)))
        reward = REWARD[now, call] + rng.normal(0, panel.shock) + rng.normal(size=len(now))
        reward[panel.lost & (chance[1] < LOST[now])] = np.nan
        columns = {"id": here, "week": week, "mood": now, "call": call, "reward": reward}
        parts.append(pd.DataFrame(columns | {"rule": RULE[now]}))
        gone[here] = chance[2] < LEAVING[now]
        mood[here] = (chance[3][:, None] > MOVES[now, call].cumsum(1)[:, :2]).sum(1)
    return pd.concat(parts)


def intervals(name: str) -> list[dict[str, Any]]:
    """No flag says anything of time."""
    truth, logged, rows = value(np.eye(2)[RULE]), value(np.full((3, 2), 0.5)), []
    roles = {"episode": "id", "step": "week", "state": "mood", "action": "call", "reward": "reward"}
    for seed in SEEDS:
        with warnings.catch_warnings(action="ignore", category=fj.FitWarning):
            log = fj.read_log(extract(PANELS[name], seed), rule="rule", **roles)
            x = fj.evaluate_log("rule", log, discount=DISCOUNT)
        for interval, true, low, high in (
            ("value", truth, x.low, x.high),
            ("improvement", truth - logged, x.improvement_low, x.improvement_high),
        ):
            found = {"truth": true, "low": low, "high": high, "verdict": x.verdict}
            rows.append(
                {"problem": name, "seed": seed, "policy": "rule", "interval": interval} | found
            )
    return rows
