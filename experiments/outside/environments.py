"""Others' simulators, each with a logger of ours."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.experimental.ode import odeint
from numpy.random import Generator

from experiments.outside import applied
from experiments.outside.base import Outside, Planned, theirs
from experiments.outside.sepsis import Sepsis
from experiments.problems.simulator import Outcome, State


class Taxi(Planned):
    """Gymnasium's. The logger drives straight at its goal, walls or not, or half the time at
    random."""

    actions = "south", "north", "east", "west", "pick up", "drop off"
    discount, explore, scoring_episodes, draws = 0.95, 0.5, 3000, 1

    def __init__(self) -> None:
        from gymnasium.envs.toy_text.taxi import TaxiEnv

        env = TaxiEnv()
        self.first, stands = env.initial_state_distrib, [*"RGYB", "aboard"]
        self.places = dict(zip(stands, env.locs, strict=False))
        # Each move is certain: its chance, next state, reward and ending.
        self.moves = np.array([[x[0] for x in env.P[s].values()] for s in range(len(self.first))])
        row, column, passenger, goal = np.array([[*env.decode(s)] for s in env.P]).T
        self.shown = {"row": row, "column": column}
        self.shown |= {"passenger": np.take(stands, passenger), "goal": np.take(stands, goal)}

    def _at(self, number: np.ndarray) -> State:
        return {name: x[number] for name, x in self.shown.items()} | {"_number": number}

    def scoring_starts(self, rng: Generator) -> State:
        """Each of the 300 equally often, which makes a policy's value exact."""
        return self._at(np.resize(np.flatnonzero(self.first), self.scoring_episodes))

    def every_state(self) -> State:
        return self._at(np.arange(len(self.first)))

    def number(self, s: State) -> np.ndarray:
        every = pd.MultiIndex.from_arrays([*self.shown.values()])
        return every.get_indexer(pd.MultiIndex.from_arrays([s[x] for x in self.shown]))

    def start(self, rng: Generator, n: int) -> State:
        return self._at(rng.choice(len(self.first), n, p=self.first))

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        _, then, reward, done = self.moves[s["_number"], a].T
        return self._at(then.astype(int)), reward, done > 0

    def usual(self, s: State) -> np.ndarray:
        aboard = s["passenger"] == "aboard"
        stands = np.where(aboard, s["goal"], s["passenger"])
        down, across = (np.array([self.places[x] for x in stands]) - np.c_[s["row"], s["column"]]).T
        return np.where(across, 2 + (across < 0), np.where(down, down < 0, 4 + aboard))


class Lander(Outside):
    """Gymnasium's. The logger is its heuristic pilot, but acts at random 60% of the time."""

    actions, discount, explore, log_steps = ("idle", "left", "main", "right"), 0.99, 0.6, 500
    shown = "x", "y", "x_speed", "y_speed", "angle", "spin", "left_leg", "right_leg"

    def __init__(self) -> None:
        self.theirs = theirs("gymnasium", "gymnasium/envs/box2d/lunar_lander.py")
        self.pilot = functools.partial(self.theirs["heuristic"], self.theirs["LunarLander"]())

    def _seen(self, observations: Any) -> State:
        return dict(zip(self.shown, np.array(observations, float).T, strict=True))

    def start(self, rng: Generator, n: int) -> State:
        envs: list[gymnasium.Env] = [self.theirs["LunarLander"]() for _ in range(n)]
        first = [env.reset(seed=int(rng.integers(2**31)))[0] for env in envs]
        return self._seen(first) | {"_env": np.array(envs, object)}

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        steps = [env.step(int(action))[:3] for env, action in zip(s["_env"], a, strict=True)]
        seen, reward, done = zip(*steps, strict=True)
        return self._seen(seen), np.array(reward, float), np.array(done)

    def usual(self, s: State) -> np.ndarray:
        return np.array([self.pilot(x) for x in np.column_stack([s[name] for name in self.shown])])

    reference = usual


class Hiv(Outside):
    """Adams and others' equations, from whynot, in the setting of Ernst and others (2006). Rewards
    are in millions. The logger gives both drugs, but acts at random 60% of the time."""

    actions, discount, explore, scoring_episodes = ("none", "PI", "RTI", "both"), 0.98, 0.6, 100
    unhealthy = {  # noqa: RUF012
        "T1": 163_573, "T1_infected": 11_945, "T2": 5, "T2_infected": 46, "virus": 63_919,
        "immune": 24,
    }  # fmt: skip
    days = 5

    def __init__(self) -> None:
        bases = dict.fromkeys(["BaseConfig", "BaseState", "BaseIntervention"], object)
        bare = dict.fromkeys(["whynot", "whynot.dynamics"], SimpleNamespace(**bases))
        self.theirs = theirs("whynot", "whynot/simulators/hiv/simulator.py", bare)
        self.advance = jax.jit(self._advance)

    def _advance(self, logs: jax.Array, rti: jax.Array, pi: jax.Array) -> jax.Array:
        """On a logarithmic scale, one tolerance serves counts of every size."""
        config = self.theirs["Config"](epsilon_1=rti, epsilon_2=pi)

        def growth(logs: jax.Array, time: jax.Array) -> jax.Array:
            return jnp.stack(self.theirs["dynamics"](jnp.exp(logs), time, config)) / jnp.exp(logs)

        days = jnp.array([0.0, self.days])
        # A longer step could overflow.
        return odeint(growth, logs, days, rtol=1e-6, atol=1e-5, hmax=0.02)[1]

    def start(self, rng: Generator, n: int) -> State:
        return {name: x * rng.lognormal(0, 0.1, n) for name, x in self.unhealthy.items()}

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        rti, pi = 0.7 * (a >= 2), 0.3 * (a % 2)
        counts = np.exp(np.asarray(self.advance(np.log([*s.values()]), rti, pi), float))
        new = dict(zip(s, counts, strict=True))
        reward = 1000 * new["immune"] - 0.1 * new["virus"] - 20_000 * (rti**2 + pi**2)
        return new, reward / 1e6, np.zeros(len(a), bool)

    def usual(self, s: State) -> np.ndarray:
        return np.full(len(s["virus"]), 3)

    def reference(self, s: State) -> np.ndarray:
        """A threshold for each drug, from a small search. Far better policies exist."""
        logs = np.log10(np.column_stack([s[name] for name in self.unhealthy]))
        rti = logs @ [3.73, 0.99, -1.49, 12.34, 0.44, 0.25] > 36.91
        return 2 * rti + (logs @ [15.33, 4.99, -1.31, 3.18, 2.16, 4.2] > 119.72)


_KINDS = (
    Taxi,
    Lander,
    Hiv,
    Sepsis,
    applied.Platelets,
    applied.Ship,
    applied.Glucose,
    applied.Reservoir,
)
ENVIRONMENTS: dict[str, Callable[[], Outside]] = {
    kind.__name__.lower(): functools.cache(kind) for kind in _KINDS
}
