"""What every problem shares: its interface, and how it writes a log."""

import abc
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

State = dict[str, np.ndarray]
"""Equally long columns, with one row for each episode."""

Outcome = tuple[State, np.ndarray, np.ndarray]
"""The columns that change, the reward, and whether the episode ends."""

Advice = Callable[[State], np.ndarray]
"""A policy. It gives each row's action as a position in the problem's `actions`."""

PILOT_EPISODES = 300


def sigmoid(z: Any) -> np.ndarray:
    return 1 / (1 + np.exp(-z))


def draw(rng: Generator, chances: np.ndarray) -> np.ndarray:
    return (rng.random(len(chances))[:, None] > chances.cumsum(1)[:, :-1]).sum(1)


def habit(choice: np.ndarray, actions: tuple[str, ...], explore: float) -> np.ndarray:
    """The chances of a logger that follows `choice` and otherwise picks uniformly."""
    return (1 - explore) * np.eye(len(actions))[choice] + explore / len(actions)


def clutter(rng: Generator, n: int, count: int) -> State:
    """Columns that every real table has and that matter to nothing."""
    kinds: list[Callable[[], np.ndarray]] = [
        lambda: rng.normal(45, 12, n).round(),
        lambda: rng.choice(["north", "south", "east", "west"], n),
        lambda: rng.lognormal(10, 1, n).round(2),
        lambda: rng.integers(0, 2, n),
        lambda: rng.uniform(0, 1, n).round(3),
    ]
    return {f"extra_{i}": kinds[i % len(kinds)]() for i in range(count)}


class Simulator(abc.ABC):
    """Rewards are maximised. A value is the mean discounted return from the start."""

    actions: tuple[str, ...]
    discount: float
    log_steps: int  # the log stops following an episode here: a time-out, unless it has ended
    logged: float  # the logger's value
    best: float  # the value of the best policy known
    scoring_episodes: int  # enough for a score's standard error to be 0.01 to 0.02

    @abc.abstractmethod
    def start(self, rng: Generator, n: int) -> State: ...

    @abc.abstractmethod
    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome: ...

    @abc.abstractmethod
    def logger(self, s: State) -> np.ndarray:
        """The chance of each action [N, A]."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def columns(self) -> list[str]:
        return list(self.start(np.random.default_rng(0), 1))

    def logged_policy(self, rng: Generator) -> Advice:
        return lambda s: draw(rng, self.logger(s))

    def log(self, rows: int, seed: int) -> pd.DataFrame:
        """Whole episodes, with about `rows` decisions.

        After a time-out, a row with no action holds the last state.
        """
        rng = np.random.default_rng(seed)
        pilot_rows = self._episodes(rng, PILOT_EPISODES).action.notna().sum()
        return self._episodes(rng, max(1, round(PILOT_EPISODES * rows / pilot_rows)))

    def _episodes(self, rng: Generator, n: int) -> pd.DataFrame:
        s, ids, parts = self.start(rng, n), np.arange(n), []
        for t in range(self.log_steps):
            chances = self.logger(s)
            a = draw(rng, chances)
            changed, reward, done = self.step(rng, s, a)
            record = {
                "action": np.array(self.actions)[a],
                "propensity": chances[np.arange(len(a)), a].round(5),
                "reward": np.round(reward, 4),
                "done": done.astype(int),
            }
            parts.append(pd.DataFrame({"episode": ids, "step": t, **s, **record}))
            s, ids = {name: column[~done] for name, column in (s | changed).items()}, ids[~done]
            if not len(ids):
                break
        else:
            parts.append(pd.DataFrame({"episode": ids, "step": self.log_steps, **s, "done": 0}))
        return pd.concat(parts).sort_values(["episode", "step"], ignore_index=True)
