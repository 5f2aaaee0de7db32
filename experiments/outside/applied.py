"""Four applied simulators of others, whose loggers behave as people and controllers do."""

import dataclasses
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import jax
import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import softmax

from experiments.outside.base import Outside, Planned, standing_in, theirs
from experiments.outside.tables import packaged
from experiments.problems.simulator import Outcome, State


class Platelets(Planned):
    """The blood bank of Mirjalili (2022), from mdpax. Demand is noisy. The logger tops the stock up
    to 12 each day, whatever the weekday and the fixed cost of an order."""

    actions = tuple(f"order {units}" for units in range(0, 18, 3))
    discount, explore, log_steps, scoring_episodes, draws = 0.95, 0.3, 100, 4000, 600
    days, shape = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"), (7, 21, 21)

    def __init__(self) -> None:
        absent: dict[str, Any] = {x: mock.MagicMock() for x in ("numpyro", "jaxtyping", "hydra")}
        absent["hydra.conf"] = SimpleNamespace(dataclass=dataclasses.dataclass, MISSING=None)
        path = "mdpax/problems/perishable_inventory/mirjalili_platelet.py"
        self.bank = theirs("mdpax", path, absent)["MirjaliliPlateletPerishable"]()
        self.transition = jax.jit(jax.vmap(self.bank.transition))

    def _named(self, day: np.ndarray, fresh: np.ndarray, older: np.ndarray) -> State:
        return {"weekday": np.take(self.days, day), "two_days_left": fresh, "one_day_left": older}

    def every_state(self) -> State:
        return self._named(*np.indices(self.shape).reshape(3, -1))

    def number(self, s: State) -> np.ndarray:
        day = pd.Index(self.days).get_indexer(s["weekday"])
        stock = (np.asarray(s[x], int) for x in ("two_days_left", "one_day_left"))
        return np.ravel_multi_index((day, *stock), self.shape)

    def start(self, rng: Generator, n: int) -> State:
        return self._named(rng.integers(7, size=n), *np.zeros((2, n), int))

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        bank, state = self.bank, np.column_stack(np.unravel_index(self.number(s), self.shape))
        size, chance = np.array([bank.weekday_demand_negbin_n, bank.weekday_demand_negbin_p])
        demand = rng.negative_binomial(size[state[:, 0]], chance[state[:, 0]])
        ages = softmax(np.array([0, *bank.config.useful_life_at_arrival_distribution_c_0][::-1]))
        event = np.c_[demand.clip(max=bank.max_demand), rng.multinomial(3 * a, ages)]
        then, reward = map(np.array, self.transition(state, 3 * a[:, None], event))
        return self._named(*then.T), reward.astype(float), np.zeros(len(a), bool)

    def usual(self, s: State) -> np.ndarray:
        return np.rint(np.maximum(12 - s["two_days_left"] - s["one_day_left"], 0) / 3).astype(int)


class Ship(Outside):
    """MushroomRL's ship, which must reach a far gate. Each episode has one of three helmsmen, and
    the log does not say which: two miss the gate, and one steers only when far off course."""

    actions, discount, explore, log_steps = ("starboard", "straight", "port"), 0.99, 0.2, 300
    shown, most_turn = ("x", "y", "heading", "turn"), np.pi / 12
    # The point that it steers for, its damping, and the error that it lets be.
    helmsmen = np.array([[110, 150, 0, 0], [123, 97, 3, 0.05], [110, 110, 2, 1.2]])
    pilot = np.array([110, 110, 2, 0])

    def __init__(self) -> None:
        class Environment:
            def __init__(self, info: Any) -> None:
                self.info = info

            def _bound(self, x: float, low: float, high: float) -> float:
                return min(max(x, low), high)

        absent: dict[str, Any] = {
            "mushroom_rl" + x: mock.MagicMock() for x in ("", ".utils", ".utils.viewer")
        }
        absent["mushroom_rl.core"] = SimpleNamespace(
            Environment=Environment, MDPInfo=lambda *given: SimpleNamespace(dt=given[-1])
        )
        angles = theirs("mushroom-rl", "mushroom_rl/utils/angles.py")
        absent["mushroom_rl.utils.angles"] = SimpleNamespace(**angles)
        path = "mushroom_rl/environments/ship_steering.py"
        self.ship = theirs("mushroom-rl", path, absent)["ShipSteering"]()
        self.ship.omega_max = self.most_turn  # theirs is an array, which NumPy 2 would refuse

    def start(self, rng: Generator, n: int) -> State:
        places = rng.uniform([15, 15, -np.pi / 4, 0], [60, 60, 3 * np.pi / 4, 0], (n, 4))
        return dict(zip(self.shown, places.T, strict=True)) | {"_helmsman": rng.integers(3, size=n)}

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        steps = []
        for state, action in zip(np.column_stack([s[x] for x in self.shown]), a, strict=True):
            self.ship.reset(state)
            steps.append(self.ship.step([(action - 1) * self.most_turn])[:3])
        then, reward, done = map(np.array, zip(*steps, strict=True))
        return dict(zip(self.shown, then.T, strict=True)), reward.astype(float), done

    def _steered(self, s: State, helmsman: np.ndarray) -> np.ndarray:
        x, y, damping, slack = helmsman.T
        bearing = np.angle((x - s["x"] + 1j * (y - s["y"])) * np.exp(-1j * s["heading"]))
        error = bearing - damping * s["turn"]
        return 1 + (error > slack).astype(int) - (error < -slack)

    def usual(self, s: State) -> np.ndarray:
        """Asked as a policy, which cannot see the helmsman, it is the first."""
        return self._steered(s, self.helmsmen[s.get("_helmsman", 0)])

    def reference(self, s: State) -> np.ndarray:
        return self._steered(s, self.pilot)


class Glucose(Outside):
    """simglucose's ten adults with type 1 diabetes, in steps of half an hour. The cost is the risk
    index. The logger covers each meal and never corrects, and explores only the next doses."""

    actions = "suspend", "basal", "+1 U", "+3 U", "+6 U", "+10 U"
    discount, explore, log_steps, scoring_episodes = 0.97, 0.15, 96, 1000
    bolus, minutes, eaten_in_a_minute, days = np.array([0, 0, 1, 3, 6, 10]), 30, 5, 500
    body = (
        "solid", "liquid", "gut", "plasma", "tissue", "insulin", "effect", "delay_1", "delay_2",
        "liver", "depot_1", "depot_2", "sensor",
    )  # fmt: skip
    # Their equations take one patient. With these edits they take many at once.
    edits = (
        ("np.zeros(13)", "np.zeros_like(x)"),
        ("if Dbar > 0:", "if (Dbar := Dbar.clip(1e-9)).all():"),
        ("if x[3] > params.ke2:", "if True:"),
        ("(x[3] - params.ke2)", "(x[3] - params.ke2).clip(0)"),
        ("max(EGPt, 0)", "EGPt.clip(0)"),
        ("if action.insulin > basal:", "if False:"),
        ("from .base import Patient", "Patient = object"),
    )

    def __init__(self) -> None:
        people, therapy = (
            pd.read_csv(packaged("simglucose", f"simglucose/params/{x}.csv"), index_col="Name")
            for x in ("vpatient_params", "Quest")
        )
        self.people = people.join(therapy).filter(like="adult", axis=0)
        self.rest = self.people.filter(regex="^x0_").to_numpy()
        source = Path(packaged("simglucose", "simglucose/patient/t1dpatient.py")).read_text()
        for old, new in self.edits:
            source = source.replace(old, new)
        names: dict[str, Any] = {"__name__": "t1dpatient"}
        with standing_in({"pkg_resources": mock.MagicMock()}):
            exec(source, names)
        self.slope = names["T1DPatient"].model

        base = SimpleNamespace(**theirs("simglucose", "simglucose/simulation/scenario.py"))
        path, absent = "simglucose/simulation/scenario_gen.py", "simglucose.simulation.scenario"
        diary = theirs("simglucose", path, {absent: base})["RandomScenario"](None, seed=0)
        meals = (diary.create_scenario()["meal"] for _ in range(self.days))
        slots = [(np.array(x["time"], int) // self.minutes, x["amount"]) for x in meals]
        self.meals = np.concatenate([np.bincount(at, grams, 48) for at, grams in slots])
        index = theirs("simglucose", "simglucose/analysis/risk.py")["risk_index"]
        self.levels = np.linspace(10, 600, 1181)
        self.risks = [index(x, 1)[2] for x in self.levels[:, None]]

    def _constants(self, s: State) -> SimpleNamespace:
        who = self.people.index.get_indexer(s["patient"])
        own = {name: self.people[name].to_numpy()[who] for name in self.people}
        return SimpleNamespace(**own, depots=self.rest[who, 10:12].sum(1))

    def _at(self, slot: np.ndarray) -> State:
        return {"meal": self.meals[slot], "hour": slot % 48 / 2, "_slot": slot}

    def start(self, rng: Generator, n: int) -> State:
        who = rng.integers(len(self.people), size=n)
        s = dict(zip(self.body, self.rest[who].T, strict=True))
        sugar = rng.lognormal(0, 0.1, n)
        s |= {name: sugar * s[name] for name in ("plasma", "tissue", "sensor")}
        s |= {"last_meal": np.zeros(n)} | self._at(rng.integers(len(self.meals), size=n))
        people = self.people.iloc[who]
        return s | {"carb_ratio": people.CR.to_numpy(), "patient": people.index.to_numpy()}

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        own, x, meal = self._constants(s), np.array([s[name] for name in self.body]), s["meal"]
        stomach = np.where(meal > 0, s["solid"] + s["liquid"], 1000 * s["last_meal"])
        basal, eaten = (a > 0) * own.u2ss * own.BW / 6000, np.zeros(len(a))
        for minute in range(self.minutes):  # by Heun's method
            bite = np.minimum(meal - eaten, self.eaten_in_a_minute)
            eaten = eaten + bite
            given = SimpleNamespace(CHO=bite, insulin=basal + (minute < 3) * self.bolus[a] / 3)
            first = self.slope(minute, x, given, own, stomach, eaten)
            x = x + (first + self.slope(minute, x + first, given, own, stomach, eaten)) / 2
        then = dict(zip(self.body, x, strict=True)) | {"last_meal": stomach / 1000 + eaten}
        risk = np.interp(then["plasma"] / own.Vg, self.levels, self.risks)
        return then | self._at((s["_slot"] + 1) % len(self.meals)), -risk, np.zeros(len(a), bool)

    def usual(self, s: State) -> np.ndarray:
        return np.digitize(s["meal"] / s["carb_ratio"], self.bolus[1:])

    def logger(self, s: State) -> np.ndarray:
        usual, one_hot = self.usual(s), np.eye(len(self.actions))
        beside = sum(one_hot.take(usual + side, 0, mode="clip") for side in (-1, 1))
        return (1 - self.explore) * one_hot[usual] + self.explore / 2 * beside

    def reference(self, s: State) -> np.ndarray:
        """A bolus calculator that counts the food and the insulin on board. A search tuned it."""
        own = self._constants(s)
        carbs = 1.44 * s["meal"] + 0.4e-3 * (s["solid"] + s["liquid"] + s["gut"])
        correction = 0.43 * (s["plasma"] / own.Vg - 111) / own.CF
        on_board = 1.53 * (s["depot_1"] + s["depot_2"] - own.depots) * own.BW / 6000
        return np.digitize(carbs / own.CR + correction - on_board, [-0.83, 0.5, 2, 4.5, 8])


class Reservoir(Planned):
    """The dam of Castelletti and others (2012), from MO-Gymnasium, with its four costs added up.
    The logger hoards water, and seldom explores."""

    releases = 10, 20, 30, 40, 50, 65, 80
    actions = tuple(f"release {x}" for x in releases)
    discount, explore, log_steps, scoring_episodes, draws = 0.98, 0.05, 100, 100, 60
    highest = 170

    def __init__(self) -> None:
        path = "mo_gymnasium/envs/water_reservoir/dam_env.py"
        with warnings.catch_warnings(action="ignore"):  # of the type of its bounds
            self.dam = theirs("mo-gymnasium", path, {"pygame": mock.MagicMock()})["DamEnv"](nO=4)

    def every_state(self) -> State:
        return {"level": np.arange(self.highest + 1.0)}

    def number(self, s: State) -> np.ndarray:
        return np.rint(s["level"]).clip(0, self.highest).astype(int)

    def start(self, rng: Generator, n: int) -> State:
        return {"level": rng.choice(self.dam.s_init, n).astype(float)}

    def scoring_starts(self, rng: Generator) -> State:
        """Each of its ten equally often, since they explain most of the spread of the returns."""
        return {"level": np.resize(self.dam.s_init, self.scoring_episodes).astype(float)}

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        self.dam.np_random, steps = rng, []
        for self.dam.state, release in zip(s["level"][:, None], a[:, None], strict=True):
            level, costs, *_ = self.dam.step(np.take(self.releases, release))
            steps.append((level[0], costs.sum()))
        level, reward = np.array(steps, float).T
        return {"level": level}, reward, np.zeros(len(a), bool)

    def usual(self, s: State) -> np.ndarray:
        return 2 + np.digitize(s["level"], [60, 80])
