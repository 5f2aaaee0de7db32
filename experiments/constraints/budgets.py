"""Problems whose best policy within a budget can be solved for."""

import abc
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import spsolve

import fqi_jax as fj
from experiments.problems.simulator import clutter, draw, habit, sigmoid

ACTIONS = "none", "small", "large"


class Constrained(abc.ABC):
    """Its `states` are all there are, or enough of them."""

    states: pd.DataFrame
    budget: float
    discount: float
    roles: dict[str, Any]

    @abc.abstractmethod
    def log(self, rows: int, seed: int) -> pd.DataFrame: ...

    @abc.abstractmethod
    def worth(self, action: np.ndarray) -> tuple[float, float]:
        """The value and the spend, given each state's action."""

    @abc.abstractmethod
    def best_at(self, price: float) -> np.ndarray:
        """The policy with the most reward net of `price` times its spend."""

    def optimum(self) -> float:
        """The least value of the Lagrangian dual, which is that of the linear programme."""
        low, high = 0.0, 100.0
        for _ in range(30):
            price = (low + high) / 2
            value, spend = self.worth(self.best_at(price))
            low, high = (price, high) if spend > self.budget else (low, price)
        return value + price * (self.budget - spend)


class Campaign(Constrained):
    """A coupon is paid for only if the customer buys. Some would have bought anyway."""

    budget, discount, worths = 0.5, 1.0, np.array([0.0, 1.0, 3.0])

    def __init__(self) -> None:
        self.states = self.customers(np.random.default_rng(12345), 100_000)
        self.chances = self.chances_of(self.states)
        self.roles = {"state": list(self.states)}

    @staticmethod
    def customers(rng: np.random.Generator, n: int) -> pd.DataFrame:
        own = {"loyalty": rng.normal(size=n), "thrift": rng.random(n)}
        return pd.DataFrame(own | {"channel": rng.choice(["app", "web"], n)} | clutter(rng, n, 3))

    @staticmethod
    def chances_of(s: pd.DataFrame) -> np.ndarray:
        pull = (2 * s.thrift + 0.5 * (s.channel == "app")).to_numpy()
        return sigmoid(s.loyalty.to_numpy()[:, None] - 1 + pull[:, None] * [0, 0.5, 1.1])

    def log(self, rows: int, seed: int) -> pd.DataFrame:
        s = self.customers(rng := np.random.default_rng(seed), rows)
        a = draw(rng, habit(np.where(s.loyalty > 0, 2, 0), ACTIONS, 0.7))
        bought = rng.random(rows) < self.chances_of(s)[np.arange(rows), a]
        return s.assign(
            action=np.take(ACTIONS, a), reward=1 * bought, spend=bought * self.worths[a]
        )

    def worth(self, action: np.ndarray) -> tuple[float, float]:
        chance = self.chances[np.arange(len(action)), action]
        return chance.mean(), (chance * self.worths[action]).mean()

    def best_at(self, price: float) -> np.ndarray:
        return (self.chances * (1 - price * self.worths)).argmax(1)


class Groups(Constrained):
    """Many small groups, each with its own gain from a coupon, which few redeem."""

    budget, discount, COUNT, WORTH = 0.5, 1.0, 200, 10.0

    def __init__(self) -> None:
        rng = np.random.default_rng(12345)
        self.states = pd.DataFrame({"group": [f"g{i}" for i in range(self.COUNT)]})
        self.roles = {"state": ["group"]}
        self.gains = np.outer(rng.uniform(0, 2, self.COUNT), [0, 0.6, 1])
        self.redeemed = np.outer(rng.uniform(0.15, 0.25, self.COUNT), [0, 0.5, 1])

    def log(self, rows: int, seed: int) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        s, a = rng.integers(self.COUNT, size=rows), rng.integers(len(ACTIONS), size=rows)
        return self.states.iloc[s].assign(
            action=np.take(ACTIONS, a), reward=self.gains[s, a] + rng.normal(0, 0.5, rows),
            spend=self.WORTH * (rng.random(rows) < self.redeemed[s, a]),
        )  # fmt: skip

    def worth(self, action: np.ndarray) -> tuple[float, float]:
        cells = np.arange(self.COUNT), action
        return self.gains[cells].mean(), self.WORTH * self.redeemed[cells].mean()

    def best_at(self, price: float) -> np.ndarray:
        return (self.gains - price * self.WORTH * self.redeemed).argmax(1)


class Retention(Constrained):
    """An offer earns nothing now. It raises engagement, which earns later and keeps a customer."""

    budget, discount, prices = 2.0, 0.9, np.array([0.0, 1.0, 2.5])
    LEVELS, KINDS, SHOCKS = 101, 21, np.arange(-8, 9)

    def __init__(self) -> None:
        x, kind = np.indices((self.LEVELS, self.KINDS)).reshape(2, -1)
        self.states = pd.DataFrame({"engagement": x, "responsiveness": kind})
        self.roles = {"state": list(self.states), "episode": "customer", "step": "month"}
        self.start = ((x >= 10) & (x <= 80)) / (71 * self.KINDS)
        self.reward, self.stays = x / 100, 0.97 - 0.25 * (1 - x / 100) ** 2
        lift = np.outer((100 - x) * kind / 20, [0, 0.3, 0.55])
        after = np.rint(0.85 * x[:, None] + lift)[..., None] + self.SHOCKS
        self.then = after.clip(0, 100).astype(int) * self.KINDS + kind[:, None, None]  # [S, A, K]

    def log(self, rows: int, seed: int) -> pd.DataFrame:
        rng, parts, ids = np.random.default_rng(seed), list[pd.DataFrame](), np.arange(rows // 9)
        s = rng.choice(len(self.start), len(ids), p=self.start)
        while len(s):
            a = draw(rng, habit(1 * (self.reward[s] < 0.4), ACTIONS, 0.6))
            decision = {"customer": ids, "month": len(parts), "action": np.take(ACTIONS, a)}
            earned = (self.reward[s] + rng.normal(0, 0.2, len(s))).round(3)
            parts.append(
                self.states.iloc[s].assign(**decision, reward=earned, spend=self.prices[a])
            )
            stays = rng.random(len(s)) < self.stays[s]
            s, ids = self.then[s, a, rng.integers(len(self.SHOCKS), size=len(s))][stays], ids[stays]
        return pd.concat(parts)

    def worth(self, action: np.ndarray) -> tuple[float, float]:
        states, shocks = np.arange(len(action)), len(self.SHOCKS)
        links = np.repeat(states, shocks), self.then[states, action].ravel()
        chances = np.repeat(self.discount * self.stays / shocks, shocks)
        moves = sparse.csr_array((chances, links), (len(states),) * 2)
        visits = spsolve((sparse.eye_array(len(states)) - moves).T.tocsc(), self.start)
        return visits @ self.reward, visits @ self.prices[action]

    def best_at(self, price: float) -> np.ndarray:
        values, now = np.zeros(len(self.start)), self.reward[:, None] - price * self.prices
        for _ in range(150):
            q = now + self.discount * self.stays[:, None] * values[self.then].mean(2)
            values = q.max(1)
        return q.argmax(1)


PROBLEMS: dict[str, Callable[[], Constrained]] = {
    "campaign": Campaign,
    "groups": Groups,
    "retention": Retention,
}


def trial(name: str, seed: int, rows: int = 20_000) -> dict[str, Any]:
    """The gain is over the policy that spends nothing."""
    problem = PROBLEMS[name]()
    roles = problem.roles | {"action": "action", "reward": "reward", "spend": "spend"}
    log = fj.read_log(problem.log(rows, 2 * seed), **roles)
    policy = fj.fit_log(log, discount=problem.discount, budget=problem.budget)
    value, spend = problem.worth(pd.Index(ACTIONS).get_indexer(policy.act(problem.states)))
    nothing = problem.worth(np.zeros(len(problem.states), int))[0]
    told = fj.evaluate_log(policy, problem.log(rows, 2 * seed + 1)).spend
    return {
        "share_of_gain": (value - nothing) / (problem.optimum() - nothing),
        "spend_over_budget": spend / problem.budget,
        "unconstrained_over_budget": problem.worth(problem.best_at(0))[1] / problem.budget,
        "spend_covered": int(told["low"] <= spend <= told["high"]),
        "model": policy.summary["model"],
    }
