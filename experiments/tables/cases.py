"""A log to fit, and how to judge the policy that comes of it."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pandas as pd

from experiments import sepsis
from experiments.problems import Advice, Simulator, score

Measured = dict[str, float]
"""The `value`, and its `scoring_error`: the standard error that the simulation leaves."""

GYM_EPISODES = 100


@dataclasses.dataclass(frozen=True)
class Case:
    log: pd.DataFrame  # laid out as `Simulator.log`'s
    columns: list[str]
    actions: Sequence[Any]
    discount: float
    measure: Callable[[Advice], Measured]
    ids: Sequence[str] = ()  # columns of numbers that LightGBM must be told are categories


def simulated(problem: Simulator, rows: int, seed: int) -> Case:
    def measure(policy: Advice) -> Measured:
        value, error = score(problem, policy, seed)
        return {"value": value, "scoring_error": error}

    log = problem.log(rows, seed)
    return Case(log, problem.columns, problem.actions, problem.discount, measure)


def icu_sepsis(seed: int, features: bool) -> Case:
    """Exact survival, from 10,000 patients. The features are the centres of the states."""
    states = np.arange(sepsis.PATIENT_STATES)
    centres = sepsis.simulator()["state_cluster_centers"][states]
    seen = {f"feature_{i}": x for i, x in enumerate(centres.T)} if features else {"state": states}
    raw = pd.DataFrame(sepsis.clinicians_log(seed)).sort_values("patient", kind="stable")
    log = pd.DataFrame({name: column[raw.state] for name, column in seen.items()}).assign(
        episode=raw.patient.to_numpy(),
        step=raw.groupby("patient").cumcount().to_numpy(),
        action=raw.dose.to_numpy(),
        reward=raw.survived.to_numpy(),
    )
    log["done"] = _closes_episode(log).astype(int)

    def measure(policy: Advice) -> Measured:
        return {"value": sepsis.survival_under(policy(seen)), "scoring_error": 0.0}

    doses = range(sepsis.simulator()["tx_mat"].shape[1])
    return Case(log, list(seen), doses, 1.0, measure, ids=["state"])


def cartpole(data: Path) -> Case:
    """Mean steps upright, up to 200."""
    limit, columns = 200, ["position", "speed", "angle", "spin"]
    raw = pd.read_json(data / "cartpole" / "cartpole.jsonl.bz2", lines=True)
    log = raw.join(pd.json_normalize(raw.pop("state").tolist()))
    log = log.sort_values(["episode", "step"], ignore_index=True)
    timed_out = log.step == limit - 1
    log["done"] = (_closes_episode(log) & ~timed_out).astype(int)
    # What followed a time-out was not logged, so its row only holds the last state.
    log["action"], log["reward"] = log.action.mask(timed_out), log.reward.mask(timed_out)
    return Case(log, columns, ("left", "right"), 0.99, _mean_steps("CartPole-v1", limit, columns))


def acrobot(data: Path) -> Case:
    """Mean steps to the goal, up to 500."""
    limit, columns = 500, [f"state_feature_{i}" for i in range(6)]
    log = pd.read_csv(data / "acrobot" / "acrobot_dataset.csv")
    log = log[[*columns, "reward"]].assign(
        episode=log.episode_id,
        step=log.groupby("episode_id").cumcount(),
        action=log.action.map({0: "back", 1: "rest", 2: "forth"}),
    )
    # Each episode closes with a row that holds only the last observation.
    last_decision = _closes_episode(log).shift(-1, fill_value=False)
    log["done"] = (last_decision & (log.step < limit - 1)).astype(int)
    actions = ("back", "rest", "forth")
    return Case(log, columns, actions, 0.99, _mean_steps("Acrobot-v1", limit, columns))


def _closes_episode(log: pd.DataFrame) -> pd.Series:
    return log.episode != log.episode.shift(-1)


def _mean_steps(task: str, limit: int, columns: list[str]) -> Callable[[Advice], Measured]:
    def measure(policy: Advice) -> Measured:
        env = gymnasium.make_vec(task, GYM_EPISODES, max_episode_steps=limit)
        obs, going = env.reset(seed=0)[0], np.ones(GYM_EPISODES, bool)
        steps = np.zeros(GYM_EPISODES)
        while going.any():
            actions = policy(dict(zip(columns, obs.T.astype(float), strict=True)))
            obs, _, terminal, timed_out, _ = env.step(actions)
            steps, going = steps + going, going & ~terminal & ~timed_out
        return {"value": steps.mean(), "scoring_error": steps.std() / np.sqrt(GYM_EPISODES)}

    return measure
