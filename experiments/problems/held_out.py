"""Four problems written before the default model was tuned. Score it on them, but never tune it.

Each has an `oracle`, computed from the known dynamics, and `best` is that policy's value.
"""

import abc
import functools

import numpy as np
import scipy.special
import scipy.stats
from numpy.random import Generator

from experiments.problems.simulator import Outcome, Simulator, State, clutter, sigmoid


class Solved(Simulator):
    @abc.abstractmethod
    def oracle(self, s: State) -> np.ndarray:
        """The optimal action, up to the fineness of a grid."""


def _nearest(grid: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.searchsorted((grid[1:] + grid[:-1]) / 2, x)


class Pricing(Solved):
    """Twenty actions: a hotel's price on each of the last ten days before a night.

    The logger stays near a rival's price, so distant prices are seldom tried.
    """

    PRICES = np.arange(60, 260, 10)
    DEMANDS = np.array(["normal", "peak", "quiet"])  # sorted, for searchsorted
    USUAL_PRICE, VISITORS = np.array([130, 160, 105]), np.array([4.0, 7.0, 2.5])
    DAYS, MOST_ROOMS, RIVAL_SPREAD = 10, 30, 0.18

    actions = tuple(f"price {price}" for price in PRICES)
    discount, log_steps, scoring_episodes = 1.0, DAYS, 2000
    logged, best = 1683.0, 2213.0

    def start(self, rng: Generator, n: int) -> State:
        demand = rng.choice(3, n, p=[0.45, 0.25, 0.3])
        return {
            "days_left": np.full(n, self.DAYS),
            "rooms": rng.integers(6, self.MOST_ROOMS + 1, n),
            "demand": self.DEMANDS[demand],
            "rival_price": self._rival(demand, rng.normal(size=n)),
            **clutter(rng, n, 4),
        }

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        demand, days = np.searchsorted(self.DEMANDS, s["demand"]), s["days_left"]
        rate = self._booking_rate(days, demand, s["rival_price"], self.PRICES[a])
        sold = np.minimum(s["rooms"], rng.poisson(rate))
        rival = self._rival(demand, rng.normal(size=len(a)))
        changed = {"days_left": days - 1, "rooms": s["rooms"] - sold, "rival_price": rival}
        return changed, 1.0 * self.PRICES[a] * sold, (days == 1) | (sold == s["rooms"])

    def logger(self, s: State) -> np.ndarray:
        near = scipy.special.softmax(
            -0.5 * ((self.PRICES - s["rival_price"][:, None]) / 30) ** 2, 1
        )
        return 0.9 * near + 0.1 / len(self.actions)

    def oracle(self, s: State) -> np.ndarray:
        demand = np.searchsorted(self.DEMANDS, s["demand"])
        shock = np.log(s["rival_price"] / self.USUAL_PRICE[demand]) / self.RIVAL_SPREAD
        shocks, plan = self._plan
        return plan[s["days_left"] - 1, demand, _nearest(shocks, shock), s["rooms"]]

    def _rival(self, demand: np.ndarray, shock: np.ndarray) -> np.ndarray:
        return (self.USUAL_PRICE[demand] * np.exp(self.RIVAL_SPREAD * shock)).round()

    def _booking_rate(
        self, days: np.ndarray | int, demand: np.ndarray, rival: np.ndarray, price: np.ndarray
    ) -> np.ndarray:
        willing = 0.5 * (self.USUAL_PRICE[demand] + rival) + 4 * (6 - days)
        return self.VISITORS[demand] * sigmoid((willing - price) / 20)

    @functools.cached_property
    def _plan(self) -> tuple[np.ndarray, np.ndarray]:
        """Backward induction, over [demand, rival's shock, price, rooms]."""
        shocks, rooms = np.linspace(-4, 4, 81), np.arange(self.MOST_ROOMS + 1)
        demand = np.arange(3)[:, None, None]
        rival = self._rival(demand, shocks[:, None])
        sold = np.minimum(rooms[:, None], rooms)  # [requests, rooms]
        value, plan = np.zeros((3, len(rooms))), []
        for days in range(1, self.DAYS + 1):
            rate = self._booking_rate(days, demand, rival, self.PRICES)
            requests = scipy.stats.poisson.pmf(rooms, rate[..., None])
            q = self.PRICES[:, None] * (requests @ sold) + requests @ value[:, None, rooms - sold]
            value = np.average(q.max(2), 1, scipy.stats.norm.pdf(shocks))
            plan.append(q.argmax(2))
        return shocks, np.array(plan)


class Credit(Solved):
    """200 columns: a card's limit, and correlated attributes of which a dozen matter a little each.

    The logger leans on an old scorecard that reads two of them.
    """

    LIMITS = np.array([1000, 2000, 4000, 7000, 10_000])
    ATTRIBUTES, FACTORS = 199, 11
    RISK, APPETITE = (0, 13, 44, 57, 101, 132), (8, 29, 52, 85, 140, 173)
    GRID = np.linspace(-4, 4, 81)

    actions = ("lower", "keep", "raise")
    discount, log_steps, scoring_episodes = 0.8, 6, 10_000
    logged, best = 466.5, 841.5

    def start(self, rng: Generator, n: int) -> State:
        factors, s = rng.normal(size=(self.FACTORS, n)), {"limit": rng.choice(self.LIMITS, n)}
        for i in range(self.ATTRIBUTES):
            z = 0.6 * factors[i % self.FACTORS] + 0.8 * rng.normal(size=n)
            # In turn a score, an amount, a count and a flag.
            shapes = (500 + 100 * z, np.exp(7 + z), np.exp(0.8 * z), z > 0.7)
            s[f"bureau_{i}"] = np.round(1.0 * shapes[i % 4])
        return s

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        n, limit = len(a), self.LIMITS[self._moved(np.searchsorted(self.LIMITS, s["limit"]), a)]
        income, chance, loss = self._terms(*self._traits(s), limit)
        defaults = rng.random(n) < chance
        reward = np.where(defaults, -loss, income * rng.gamma(8, 1 / 8, n))
        return {"limit": limit}, reward, defaults

    def logger(self, s: State) -> np.ndarray:
        worry = self._index(s, self.RISK[:2])
        return scipy.special.softmax(
            np.stack([0.7 * worry, np.ones_like(worry), -0.7 * worry]), 0
        ).T

    def oracle(self, s: State) -> np.ndarray:
        risk, appetite = (_nearest(self.GRID, trait) for trait in self._traits(s))
        return self._plan[risk, appetite, np.searchsorted(self.LIMITS, s["limit"])]

    def _moved(self, tier: np.ndarray, a: np.ndarray) -> np.ndarray:
        return np.clip(tier + a - 1, 0, len(self.LIMITS) - 1)

    def _index(self, s: State, attributes: tuple[int, ...]) -> np.ndarray:
        """The sum of some scores and amounts, scaled to a spread of about 1."""
        columns = ((i % 4, s[f"bureau_{i}"]) for i in attributes)
        parts = [np.log(x) - 7 if is_amount else (x - 500) / 100 for is_amount, x in columns]
        return np.sum(parts, 0) / np.sqrt(len(parts))

    def _traits(self, s: State) -> tuple[np.ndarray, np.ndarray]:
        return self._index(s, self.RISK), self._index(s, self.APPETITE)

    def _terms(
        self, risk: np.ndarray, appetite: np.ndarray, limit: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A period's mean income, the chance of default, and the loss from it."""
        wanted = 4000 * np.exp(0.7 * appetite)
        income = 0.1 * wanted * np.tanh(limit / wanted) - 0.015 * limit
        return income, sigmoid(-3.3 + 0.9 * risk), 0.4 * limit

    @functools.cached_property
    def _plan(self) -> np.ndarray:
        """Value iteration, over [risk, appetite, tier]."""
        income, chance, loss = self._terms(
            self.GRID[:, None, None], self.GRID[:, None], self.LIMITS
        )
        moved = self._moved(np.arange(len(self.LIMITS))[:, None], np.arange(3))
        q = np.zeros((len(self.GRID), len(self.GRID), *moved.shape))
        for _ in range(40):
            q = ((1 - chance) * (income + self.discount * q.max(-1)) - chance * loss)[..., moved]
        return q.argmax(-1)


class Fertiliser(Solved):
    """Effects that only interactions show: seen against any one column, no treatment pays.

    The logger is a randomised trial with fixed shares.
    """

    actions = ("none", "urea", "compost", "foliar")
    discount, log_steps, scoring_episodes = 0.7, 5, 3000
    logged, best = 1975.7, 2081.7

    def start(self, rng: Generator, n: int) -> State:
        return {
            "ph": rng.normal(6.5, 0.6, n).round(1),
            "soil": rng.choice(["clay", "sand"], n),
            "variety": rng.choice(["early", "late"], n),
            "irrigated": rng.integers(0, 2, n),
            "humus": rng.lognormal(1, 0.4, n).round(2),
            **self._forecast(rng, n),
            **clutter(rng, n, 8),
        }

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        n = len(a)
        untreated = 400 + 200 * np.log(s["humus"]) + 120 * np.log(s["rain"] / 300)
        margin = untreated + np.choose(a, self._gains(s)) + rng.normal(0, 120, n)
        return self._forecast(rng, n), margin, np.zeros(n, bool)

    def logger(self, s: State) -> np.ndarray:
        return np.tile([0.55, 0.15, 0.15, 0.15], (len(s["ph"]), 1))

    def oracle(self, s: State) -> np.ndarray:
        return self._gains(s).argmax(0)  # a treatment leaves the next season as it is

    def _forecast(self, rng: Generator, n: int) -> State:
        rain = (300 * rng.lognormal(0, 0.35, n)).round()
        return {"rain": rain, "temperature": rng.normal(18, 3, n).round(1)}

    def _gains(self, s: State) -> np.ndarray:
        wet, acid = np.tanh(np.log(s["rain"] / 300) / 0.35), np.tanh((6.5 - s["ph"]) / 0.6)
        suited = np.where((s["soil"] == "clay") == (s["variety"] == "late"), 1, -1)
        watered_heat = (2 * s["irrigated"] - 1) * np.tanh((s["temperature"] - 18) / 3)
        effects = np.stack([0 * wet, -110 * wet * acid, 35 * suited, 60 * watered_heat])
        return effects - np.array([0, 10, 10, 10])[:, None]


class Sales(Solved):
    """A delayed reward: ten weeks of contacts cost money, and only then may a contract come.

    The logger visits warm leads, and tends to repeat what it did last week.
    """

    WEEKS, KEENEST, SEAT_PRICE = 10, 10, 100
    COSTS, GAINS = np.array([0, 10, 70, 250]), np.array([0, 1, 1, 3])
    LOG_SEATS = np.linspace(0, 6.5, 131)

    actions = ("brochure", "email", "phone", "visit")  # sorted, for searchsorted
    discount, log_steps, scoring_episodes = 1.0, WEEKS, 3000
    logged, best = 369.0, 1633.0

    def start(self, rng: Generator, n: int) -> State:
        return {
            "week": np.zeros(n, int),
            "interest": rng.integers(0, 5, n),
            "last_contact": np.full(n, self.actions[0]),
            "seats": np.ceil(rng.lognormal(3.3, 0.5, n)),
            **clutter(rng, n, 5),
        }

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        n, last = len(a), np.searchsorted(self.actions, s["last_contact"])
        warms, cools = self._chances(s["interest"], last, a)
        luck = rng.random(n)
        move = self.GAINS[a] * (luck < warms) - (luck > 1 - cools)
        interest = np.clip(s["interest"] + move, 0, self.KEENEST)
        ends = s["week"] == self.WEEKS - 1
        signs = ends & (rng.random(n) < self._signing_chance(interest))
        contact = np.array(self.actions)[a]
        changed = {"week": s["week"] + 1, "interest": interest, "last_contact": contact}
        return changed, signs * self.SEAT_PRICE * s["seats"] - self.COSTS[a], ends

    def logger(self, s: State) -> np.ndarray:
        repeat = s["last_contact"][:, None] == np.array(self.actions)
        cold, warm = [0.15, 0.45, 0.37, 0.03], [0.15, 0.2, 0.45, 0.2]
        return 0.3 * repeat + 0.7 * np.where(s["interest"][:, None] < 5, cold, warm)

    def oracle(self, s: State) -> np.ndarray:
        seats = _nearest(self.LOG_SEATS, np.log(s["seats"]))
        last = np.searchsorted(self.actions, s["last_contact"])
        return self._plan[s["week"], seats, s["interest"], last]

    def _chances(
        self, interest: np.ndarray, last: np.ndarray, a: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of warming and of cooling. Emails suit cold leads, visits warm ones, and repeats tire."""
        works = np.choose(a, [0, 0.7 - 0.06 * interest, 0.7, 0.75 * sigmoid(1.5 * (interest - 4))])
        warms = works * np.where(a == last, 0.5, 1)
        return warms, (1 - warms) * np.where(a == 0, 0.35, 0.15)

    def _signing_chance(self, interest: np.ndarray) -> np.ndarray:
        return sigmoid(0.8 * (interest - 7))

    @functools.cached_property
    def _plan(self) -> np.ndarray:
        """Backward induction, over [seats, interest, last contact, action]."""
        a = np.arange(len(self.actions))
        interest = np.arange(self.KEENEST + 1)[:, None, None]
        warms, cools = self._chances(interest, a[:, None], a)
        moves = ((warms, self.GAINS), (cools, -1), (1 - warms - cools, 0))
        contract = self.SEAT_PRICE * np.exp(self.LOG_SEATS)[:, None, None]
        value, plan = contract * self._signing_chance(interest[:, 0]) * np.ones(len(a)), []
        for _ in range(self.WEEKS):
            ahead = [p * value[:, np.clip(interest + by, 0, self.KEENEST), a] for p, by in moves]
            q = np.sum(ahead, 0) - self.COSTS
            value = q.max(-1)
            plan.append(q.argmax(-1))
        return np.array(plan[::-1])


HELD_OUT = (Pricing(), Credit(), Fertiliser(), Sales())
