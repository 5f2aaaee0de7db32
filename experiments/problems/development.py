"""The six problems on which the default model was developed, each with a trait of real logs.

Their `best` is the best value found by fits on 200,000 exploring rows without the clutter, so a
score can pass 1.
"""

import numpy as np
from numpy.random import Generator

from experiments.problems.simulator import Outcome, Simulator, State, clutter, habit, sigmoid


class Churn(Simulator):
    """Numbers, categories and columns that do not matter; small effects beside the noise."""

    actions = ("nothing", "email", "discount", "call")
    discount, log_steps, scoring_episodes = 0.9, 24, 5000
    logged, best = 145.2, 181.0

    def start(self, rng: Generator, n: int) -> State:
        return {
            "usage": rng.lognormal(2.5, 0.8, n).round(2),
            "tickets": rng.poisson(0.7, n),
            "plan": rng.choice(["basic", "plus", "pro"], n, p=[0.5, 0.3, 0.2]),
            "tenure": rng.integers(0, 36, n),
            **clutter(rng, n, 6),
        }

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        n, use = len(a), np.log(s["usage"] + 0.1) - 2.5
        fee = np.select([s["plan"] == "basic", s["plan"] == "plus"], [10.0, 25.0], 60.0)
        risk = -2.8 - 0.8 * use + 0.6 * np.minimum(s["tickets"], 4) - 0.02 * s["tenure"]
        risk += (
            -1.5 * (a == 2) * (use < 0)
            - 1.5 * (a == 3) * (s["tickets"] > 0)
            + 0.5 * (a == 1) * (use < -0.5)
        )
        use = 0.85 * use + 0.25 * (a == 1) * (use > -0.5) + rng.normal(0, 0.35, n)
        tickets = np.where(a == 3, 0, rng.binomial(s["tickets"], 0.7)) + rng.poisson(0.25, n)
        usage = np.exp(use + 2.5).round(2)
        changed = {"usage": usage, "tickets": tickets, "tenure": s["tenure"] + 1}
        reward = fee * (1 - 0.4 * (a == 2)) - 0.5 * (a == 1) - 15 * (a == 3)
        return changed, reward, rng.random(n) < sigmoid(risk)

    def logger(self, s: State) -> np.ndarray:
        return habit(np.select([s["tickets"] > 2, s["usage"] < 5], [3, 1], 0), self.actions, 0.4)


class Inventory(Simulator):
    """A season of twelve weeks with no discount: the best action depends on the time left."""

    actions = ("order 0", "order 10", "order 20", "order 40")
    discount, log_steps, scoring_episodes = 1.0, 12, 2000
    logged, best = 490.4, 870.6

    def start(self, rng: Generator, n: int) -> State:
        store = rng.choice(["small", "large"], n)
        return {
            "week": np.zeros(n, int),
            "stock": rng.integers(0, 30, n),
            "store": store,
            "trend": rng.normal(0, 0.3, n).round(3),
            **clutter(rng, n, 3),
        }

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        n, order = len(a), np.array([0, 10, 20, 40])[a]
        season = 1 + 0.5 * np.sin(s["week"] / 11 * np.pi)
        rate = np.where(s["store"] == "small", 7, 15) * np.exp(s["trend"]) * season
        sold = np.minimum(s["stock"], rng.poisson(rate))
        stock = s["stock"] - sold + order
        trend = (0.8 * s["trend"] + rng.normal(0, 0.18, n)).round(3)
        reward = 10.0 * sold - 4 * order - 15 * (order > 0) - 0.3 * stock
        return {"week": s["week"] + 1, "stock": stock, "trend": trend}, reward, s["week"] == 11

    def logger(self, s: State) -> np.ndarray:
        return habit(np.select([s["stock"] < 10, s["stock"] < 25], [2, 1], 0), self.actions, 0.3)


class Maintenance(Simulator):
    """A machine that runs for ever, with rare and very costly failures."""

    actions = ("run", "service", "replace")
    discount, log_steps, scoring_episodes = 0.95, 50, 1500
    logged, best = -633.4, -241.5

    def start(self, rng: Generator, n: int) -> State:
        return {
            "vibration": rng.gamma(2, 0.5, n).round(3),
            "age": rng.integers(0, 30, n),
            "make": rng.choice(["A", "B", "C"], n),
            "load": rng.uniform(0.3, 1, n).round(2),
            **clutter(rng, n, 4),
        }

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        n = len(a)
        wear = s["vibration"] * np.array([1, 0.45, 0.05])[a]
        age = np.where(a == 2, 0, s["age"])
        fails = rng.random(n) < sigmoid(-8 + 1.5 * wear + 0.05 * age + 1.2 * (s["make"] == "C"))
        wear = np.where(fails, 0.1, wear + rng.gamma(2, 0.15 * s["load"] * (1 + age / 40)))
        changed = {"vibration": wear.round(3), "age": np.where(fails, 0, age + 1)}
        return changed, -np.array([0.0, 20, 90])[a] - 1000 * fails, np.zeros(n, bool)

    def logger(self, s: State) -> np.ndarray:
        rule = np.select([s["age"] > 60, s["vibration"] > 3.5], [2, 1], 0)
        return habit(rule, self.actions, 0.12)


class Dosing(Simulator):
    """Heavy-tailed measurements, and one reward at the end: survival."""

    actions = ("none", "low", "medium", "high")
    discount, log_steps, scoring_episodes = 0.99, 40, 8000
    logged, best = 0.7043, 0.843

    def start(self, rng: Generator, n: int) -> State:
        return {
            "lactate": rng.lognormal(1.0, 0.5, n).round(2),
            "creatinine": rng.lognormal(0.1, 0.6, n).round(2),
            "weight": rng.normal(78, 15, n).clip(40).round(),
            "age": rng.integers(20, 90, n),
            **clutter(rng, n, 5),
        }

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        n, dose = len(a), a * 78 / s["weight"]
        ill, kidney = np.log(s["lactate"] + 0.01), np.log(s["creatinine"] + 0.01)
        ill = ill + 0.12 - 0.3 * np.sqrt(dose) + rng.normal(0, 0.25, n)
        kidney = 0.9 * kidney + 0.045 * dose**2 * (1 + (kidney > 0.4)) + rng.normal(0, 0.15, n)
        risk = -5.5 + 1.4 * ill + 1.6 * np.maximum(kidney, 0) + 0.015 * (s["age"] - 55)
        dies = rng.random(n) < sigmoid(risk)
        leaves = ~dies & (rng.random(n) < sigmoid(-0.5 - 3 * ill))
        changed = {
            "lactate": np.exp(ill.clip(-3, 5)).round(2),
            "creatinine": np.exp(kidney.clip(-3, 4)).round(2),
        }
        return changed, 1.0 * leaves, dies | leaves

    def logger(self, s: State) -> np.ndarray:
        return habit(np.digitize(s["lactate"], [2, 3, 4.5]), self.actions, 0.4)


class Offers(Simulator):
    """One decision for each visitor, a rare reward, and five of thirty columns that matter."""

    actions = ("none", "coupon", "bundle", "trial", "upgrade")
    discount, log_steps, scoring_episodes = 1.0, 1, 30_000
    logged, best = 0.0861, 0.1404

    def start(self, rng: Generator, n: int) -> State:
        return {
            "visits": rng.poisson(4, n),
            "basket": rng.lognormal(3.5, 0.9, n).round(2),
            "device": rng.choice(["phone", "desktop", "tablet"], n, p=[0.55, 0.35, 0.1]),
            "recency": rng.exponential(20, n).round(),
            "member": rng.integers(0, 2, n),
            **clutter(rng, n, 25),
        }

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        size, phone = np.log(s["basket"]) - 3.5, s["device"] == "phone"
        lifts = [
            0 * size,
            0.9 * (s["recency"] > 25) - 0.3 * size - 0.1,
            0.7 * size - 0.4 * phone,
            1.0 * (1 - s["member"]) * phone - 0.4,
            0.25 * (s["visits"] - 5) * s["member"] - 0.1,
        ]
        chance = sigmoid(-2.6 + 0.3 * size + 0.4 * s["member"] + np.choose(a, lifts))
        return {}, 1.0 * (rng.random(len(a)) < chance), np.ones(len(a), bool)

    def logger(self, s: State) -> np.ndarray:
        return habit(np.where(s["basket"] > 60, 1, 0), self.actions, 0.7)


class Collections(Simulator):
    """A logger that follows its rule 97% of the time, so most actions are barely covered."""

    actions = ("wait", "letter", "call", "settle")
    discount, log_steps, scoring_episodes = 0.95, 18, 8000
    logged, best = 335.1, 456.9

    def start(self, rng: Generator, n: int) -> State:
        return {
            "balance": rng.lognormal(6.5, 0.8, n).round(2),
            "score": rng.normal(600, 60, n).round(),
            "months_late": rng.integers(1, 4, n),
            "contacts": np.zeros(n, int),
            **clutter(rng, n, 4),
        }

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        n, able, late = len(a), (s["score"] - 600) / 60, s["months_late"]
        push = np.array([0, 0.4, 1.1, 0])[a] * 0.75 ** s["contacts"] + (a == 3) * (1.6 - 0.4 * able)
        pays = rng.random(n) < sigmoid(-2.0 + 0.8 * able - 0.15 * late + push)
        lost = ~pays & (rng.random(n) < sigmoid(-3.2 + 0.2 * late - 0.4 * able))
        reward = pays * s["balance"] * np.where(a == 3, 0.6, 1) - np.array([0, 3, 30, 8])[a]
        changed = {"months_late": late + 1, "contacts": s["contacts"] + ((a == 1) | (a == 2))}
        return changed, reward, pays | lost

    def logger(self, s: State) -> np.ndarray:
        return habit(np.digitize(s["months_late"], [2, 4, 8], right=True), self.actions, 0.03)


DEVELOPMENT = (Churn(), Inventory(), Maintenance(), Dosing(), Offers(), Collections())
