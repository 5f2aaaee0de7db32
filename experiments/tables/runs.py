"""Which runs make up the benchmark, and what one run measures."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

from experiments.problems import DEVELOPMENT, HELD_OUT, Advice
from experiments.tables import cases
from experiments.tables.clock import cpu_seconds
from experiments.tables.methods import METHODS, OURS

SIMULATORS = {problem.name: problem for problem in (*DEVELOPMENT, *HELD_OUT)}
SEPSIS = {"sepsis-ids": False, "sepsis-features": True}
LOGS_ON_DISK = {"cartpole": cases.cartpole, "acrobot": cases.acrobot}
PARTS = {
    "six": [problem.name for problem in DEVELOPMENT],
    "held-out": [problem.name for problem in HELD_OUT],
    "public": [*LOGS_ON_DISK, *SEPSIS],
}

FIRST_SEED = 5
"""The simulators' logs of lower seeds guided the rule of choice."""

PLAN = (
    ("six", 20_000, range(FIRST_SEED, FIRST_SEED + 5)),
    ("held-out", 20_000, range(FIRST_SEED, FIRST_SEED + 5)),
    ("six", 2_000, range(FIRST_SEED, FIRST_SEED + 5)),
    ("six", 420, [FIRST_SEED]),
    ("public", 0, range(5)),
    ("six", 200_000, range(FIRST_SEED, FIRST_SEED + 2)),
)
"""The part, its rows and its seeds, most important first. A public log has its own size."""

FRESH_ROWS, FRESH_SEED = 4000, 1000
"""The log on whose states two fits' advice is compared."""


class Run(NamedTuple):
    part: str
    rows: int
    problem: str
    method: str
    seed: int  # of the log; of the fit where the log is on disk


def every_run() -> list[Run]:
    return [
        Run(part, rows, problem, method, seed)
        for part, rows, seeds in PLAN
        for problem in PARTS[part]
        for seed in seeds
        for method in METHODS
    ]


def perform(run: Run, data: Path | None) -> dict[str, Any]:
    case, fit = _case(run, data), METHODS[run.method]
    with warnings.catch_warnings(record=True, action="always") as caught, cpu_seconds() as spent:
        policy = fit(case, run.seed if run.problem in LOGS_ON_DISK else 0)
    result = run._asdict() | case.measure(policy) | spent | {"advice_changed": None}
    if (run.part, run.method, run.seed) == ("six", OURS, FIRST_SEED) and run.rows <= 20_000:
        with warnings.catch_warnings(action="ignore"):
            result["advice_changed"] = _share_that_differs(run.problem, policy, fit(case, 1))
    return result | {"warnings": " | ".join(sorted({str(x.message) for x in caught or ()}))}


def _case(run: Run, data: Path | None) -> cases.Case:
    if run.problem in SIMULATORS:
        return cases.simulated(SIMULATORS[run.problem], run.rows, run.seed)
    if run.problem in SEPSIS:
        return cases.icu_sepsis(run.seed, features=SEPSIS[run.problem])
    if data is None:
        raise ValueError(f"{run.problem} needs the folder of public logs")
    return LOGS_ON_DISK[run.problem](data)


def _share_that_differs(name: str, first: Advice, second: Advice) -> float:
    log = SIMULATORS[name].log(FRESH_ROWS, FRESH_SEED)
    states = {column: log[column].to_numpy() for column in SIMULATORS[name].columns}
    return float((first(states) != second(states)).mean())
