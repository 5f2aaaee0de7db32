"""Can `evaluate` judge a policy on others' problems? It is given the logger's habit, the default
fit and the best policy known, on a log that none of them has seen."""

import functools
import warnings
from typing import Any

import numpy as np
import pandas as pd

import fqi_jax as fj
from experiments._common import share
from experiments._contest import Row
from experiments.outside.base import Outside
from experiments.problems import Advice
from experiments.tables.methods import ROLES

HELD_OUT = 1000
"""Added to a log's seed."""


def judged(
    problem: Outside, rows: int, seed: int, fitted: fj.TablePolicy, value: float
) -> list[Row]:
    """`value` is the `fitted` policy's true one."""

    def asked(policy: Advice) -> Any:
        return lambda s: np.take(problem.actions, policy({x: s[x].to_numpy() for x in s}))

    policies = {"habit": (asked(problem.usual), _habit_value(problem)), "default": (fitted, value)}
    if problem.reference_value != _habit_value(problem):
        policies["best"] = asked(problem.reference), problem.reference_value
    log = fj.read_log(problem.case(rows, seed + HELD_OUT).log, state=problem.columns, **ROLES)
    found = []
    for name, (policy, truth) in policies.items():
        with warnings.catch_warnings(action="ignore", category=fj.FitWarning):
            x = fj.evaluate_log(policy, log, discount=problem.discount)
        known = {"truth": truth, "logger": problem.logger_value, "best": problem.reference_value}
        figures = {"estimate": x.value, "low": x.low, "high": x.high}
        said = {"conclusion": str(x.conclusion), "obstacle": x.obstacle}
        found.append({"policy": name} | known | figures | said)
    return found


@functools.cache
def _habit_value(problem: Outside) -> float:
    return problem.measure(problem.usual)["value"]


def summary(rows: list[Row]) -> str:
    runs = pd.DataFrame(rows).eval(
        """told = conclusion != "cannot_tell"
        holds = low <= truth <= high
        better = conclusion == "better"
        error = abs(estimate - truth) / (best - logger)
        width = (high - low) / (best - logger)"""
    )

    def line(own: pd.DataFrame) -> dict[str, Any]:
        return {
            "a verdict": share(own.told),
            "holds, of those": share(own.holds[own.told]),
            "better": own.better.sum(),
            "median error": round(own.error.median(), 2),
            "median width": round(own.width[own.told].median(), 2),
        }

    parts = [*runs.groupby("problem"), *runs.groupby("policy"), ("all", runs)]
    table = pd.DataFrame({name: line(own) for name, own in parts}).T.to_string()
    return (
        f"{table}\nBetter, though truly no better: {share(runs.better[runs.truth <= runs.logger])}"
    )
