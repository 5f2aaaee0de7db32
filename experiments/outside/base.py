"""What others' simulators share: how they are loaded, logged and scored."""

import abc
import contextlib
import functools
import runpy
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from experiments.outside.tables import packaged
from experiments.problems.scoring import HORIZON_WEIGHT
from experiments.problems.simulator import Advice, Simulator, State, habit
from experiments.tables.cases import Case, Measured

SCORING_SEED, LOGGER_REPEATS = 987_654, 5


@contextlib.contextmanager
def standing_in(modules: dict[str, Any]) -> Iterator[None]:
    """Importing one of these packages would need all that its other simulators do."""
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            del sys.modules[name]


def theirs(package: str, path: str, stand_ins: dict[str, Any] | None = None) -> dict[str, Any]:
    """The names in one of a package's files."""
    with standing_in(stand_ins or {}):
        return runpy.run_path(packaged(package, path))


class Outside(Simulator):
    """Columns that start with an underscore hold the simulator's own state, and are not logged."""

    log_steps, scoring_episodes = 200, 200
    explore: float

    @abc.abstractmethod
    def usual(self, s: State) -> np.ndarray:
        """The logger's habit: its action when it does not explore."""

    @abc.abstractmethod
    def reference(self, s: State) -> np.ndarray:
        """The best policy that we know."""

    def logger(self, s: State) -> np.ndarray:
        return habit(self.usual(s), self.actions, self.explore)

    @functools.cached_property
    def columns(self) -> list[str]:
        return [x for x in self.start(np.random.default_rng(0), 1) if not x.startswith("_")]

    def case(self, rows: int, seed: int) -> Case:
        log = self.log(rows, seed).filter(regex="^[^_]")
        return Case(log, self.columns, self.actions, self.discount, self.measure)

    def measure(self, policy: Advice) -> Measured:
        return self._rolled_out(lambda s: policy({x: s[x] for x in self.columns}), SCORING_SEED)

    def scoring_starts(self, rng: np.random.Generator) -> State:
        return self.start(rng, self.scoring_episodes)

    def _rolled_out(self, policy: Advice, seed: int) -> Measured:
        rng, total = np.random.default_rng(seed), np.zeros(self.scoring_episodes)
        s, ids = self.scoring_starts(rng), np.arange(len(total))
        for t in range(int(np.log(HORIZON_WEIGHT) / np.log(self.discount)) + 1):
            changed, reward, done = self.step(rng, s, policy(s))
            total[ids] += self.discount**t * reward
            s, ids = {name: x[~done] for name, x in (s | changed).items()}, ids[~done]
            if not len(ids):
                break
        return {"value": total.mean(), "scoring_error": total.std() / np.sqrt(len(total))}

    @functools.cached_property
    def logger_value(self) -> float:
        logger = self.logged_policy(np.random.default_rng(SCORING_SEED))
        seeds = range(SCORING_SEED, SCORING_SEED + LOGGER_REPEATS)
        return float(np.mean([self._rolled_out(logger, seed)["value"] for seed in seeds]))

    @functools.cached_property
    def reference_value(self) -> float:
        return self.measure(self.reference)["value"]


class Planned(Outside):
    """It has few states. The reference is value iteration on `draws` outcomes of each decision."""

    draws: int

    @abc.abstractmethod
    def every_state(self) -> State: ...

    @abc.abstractmethod
    def number(self, s: State) -> np.ndarray:
        """Each state's place in `every_state`."""

    def reference(self, s: State) -> np.ndarray:
        return self._plan[self.number(s)]

    @functools.cached_property
    def _plan(self) -> np.ndarray:
        rng, rewards, moves = np.random.default_rng(0), [], []
        s = {name: x.repeat(self.draws) for name, x in self.every_state().items()}
        now = self.number(s)
        for action in range(len(self.actions)):
            changed, reward, done = self.step(rng, s, np.full(len(now), action))
            rewards.append(np.bincount(now, reward) / self.draws)
            links = ~done / self.draws, (now, self.number(s | changed))
            moves.append(sparse.csr_array(links, shape=(now.max() + 1,) * 2))
        q = np.array(rewards)
        for _ in range(int(10 / (1 - self.discount))):
            q = rewards + self.discount * np.array([x @ q.max(0) for x in moves])
        return q.argmax(0)
