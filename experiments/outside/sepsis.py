"""The sepsis simulator of Oberst and Sontag (2019), written from its chances, with diabetes shown.

A patient dies once three vital signs are abnormal, and goes home once none is and all treatment has
stopped. The logger treats each bad sign.
"""

import numpy as np
from numpy.random import Generator

from experiments.outside.base import Planned
from experiments.problems.simulator import Outcome, State

LEVELS = {
    "diabetic": 2, "heart_rate": 3, "pressure": 3, "oxygen": 2, "glucose": 5,
    "on_antibiotics": 2, "on_vasopressors": 2, "on_ventilator": 2,
}  # fmt: skip
NORMAL = {"heart_rate": 1, "pressure": 1, "oxygen": 1, "glucose": 2}
ON_ARRIVAL = {"heart_rate": [0.25, 0.5, 0.25], "pressure": [0.25, 0.5, 0.25], "oxygen": [0.2, 0.8]}
DIABETIC, GLUCOSE_ON_ARRIVAL = 0.2, ([0.05, 0.15, 0.6, 0.15, 0.05], [0.01, 0.05, 0.15, 0.6, 0.19])
ANTIBIOTICS, VENTILATOR, VASOPRESSORS = 4, 2, 1
"""An action is the sum of its treatments."""


class Sepsis(Planned):
    actions = "none", "vaso", "vent", "vent vaso", "abx", "abx vaso", "abx vent", "all"
    discount, explore, log_steps, scoring_episodes, draws = 0.99, 0.3, 20, 20_000, 1000

    def every_state(self) -> State:
        return dict(zip(LEVELS, np.indices([*LEVELS.values()]).reshape(8, -1), strict=True))

    def number(self, s: State) -> np.ndarray:
        return np.ravel_multi_index([np.asarray(s[x], int) for x in LEVELS], [*LEVELS.values()])

    def start(self, rng: Generator, n: int) -> State:
        s = self.every_state()
        chance = np.take([1 - DIABETIC, DIABETIC], s["diabetic"]) * (_outcome(s) == 0)
        chance *= np.array(GLUCOSE_ON_ARRIVAL)[s["diabetic"], s["glucose"]] * ~_treated(s)
        for name, chances in ON_ARRIVAL.items():
            chance *= np.take(chances, s[name])
        drawn = rng.choice(len(chance), n, p=chance / chance.sum())
        return {name: x[drawn] for name, x in s.items()}

    def step(self, rng: Generator, s: State, a: np.ndarray) -> Outcome:
        def happens(chance: np.ndarray) -> np.ndarray:
            return (rng.random(len(a)) < chance).astype(int)

        def wander(level: np.ndarray, chance: np.ndarray, top: int) -> np.ndarray:
            luck = rng.random(len(a))
            return (level - (luck < chance) + (luck > 1 - chance)).clip(0, top)

        given = {
            "on_antibiotics": a & ANTIBIOTICS > 0,
            "on_vasopressors": a & VASOPRESSORS > 0,
            "on_ventilator": a & VENTILATOR > 0,
        }
        abx, vaso, vent = given.values()
        abx_ends, vaso_ends, vent_ends = ((s[name] > 0) & ~x for name, x in given.items())
        diabetic, heart, pressure = s["diabetic"] > 0, s["heart_rate"], s["pressure"]

        heart, pressure = (
            x - happens(0.5 * abx * (x == 2)) + happens(0.1 * abx_ends * (x == 1))
            for x in (heart, pressure)
        )
        oxygen = s["oxygen"]
        oxygen = oxygen + happens(0.7 * vent * (oxygen == 0)) - happens(0.1 * vent_ends * oxygen)
        luck = rng.random(len(a))
        rise = np.where(diabetic, (luck < 0.9) * (1 + (luck < 0.4)), luck < 0.7)
        pressure = pressure + vaso * rise - happens(vaso_ends * np.where(diabetic, 0.05, 0.1))
        glucose = s["glucose"] + happens(0.5 * vaso * diabetic)

        # A sign that no treatment acts on wanders.
        calm, moved = ~(abx | abx_ends), wander(glucose, np.where(diabetic, 0.3, 0.1) * ~vaso, 5)
        then = {
            "heart_rate": wander(heart, 0.1 * calm, 2),
            "pressure": wander(pressure, 0.1 * (calm & ~(vaso | vaso_ends)), 2),
            "oxygen": wander(oxygen, 0.1 * ~(vent | vent_ends), 1),
            # In their published matrices, a rise without diabetes ends at the second level.
            "glucose": np.where((moved > glucose) & ~diabetic, 1, moved.clip(max=4)),
        } | {name: x.astype(int) for name, x in given.items()}
        return then, (reward := _outcome(then)), reward != 0

    def usual(self, s: State) -> np.ndarray:
        infected = (s["heart_rate"] == 2) | (s["pressure"] == 2)
        low_oxygen, low_pressure = s["oxygen"] == 0, s["pressure"] == 0
        return ANTIBIOTICS * infected + VENTILATOR * low_oxygen + VASOPRESSORS * low_pressure


def _treated(s: State) -> np.ndarray:
    return s["on_antibiotics"] + s["on_vasopressors"] + s["on_ventilator"] > 0


def _outcome(s: State) -> np.ndarray:
    abnormal = np.sum([s[name] != level for name, level in NORMAL.items()], 0)
    return 1.0 * ((abnormal == 0) & ~_treated(s)) - (abnormal >= 3)
