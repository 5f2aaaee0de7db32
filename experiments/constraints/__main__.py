"""Budgets against known optima, amounts against bins, and rules against imitation.

    python -m experiments.constraints [budgets] [doses] [rules]

`rules` needs the packages that `experiments.outside` names. It resumes.
"""

import functools
import sys
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

import fqi_jax as fj
from experiments._common import publish, show, workspace
from experiments._contest import Row
from experiments.constraints import budgets, doses, rules
from experiments.outside.tables import TABLES


class Study(NamedTuple):
    trial: Callable[[str, int], Row]
    problems: list[str]
    seeds: range  # choices in the library were made on seeds under 100


STUDIES = {
    "budgets": Study(budgets.trial, list(budgets.PROBLEMS), range(100, 120)),
    "doses": Study(lambda _, seed: doses.trial(seed), ["dose"], range(100, 110)),
    "rules": Study(rules.trial, list(TABLES), range(100, 105)),
}


def perform(study: Study, run: Row) -> list[Row]:
    return [run | study.trial(run["problem"], run["seed"])]


def main(names: list[str]) -> None:
    if not {*names} <= {*STUDIES}:
        raise SystemExit(__doc__)
    for name in names or STUDIES:
        study, journal = STUDIES[name], fj.Journal(workspace(name))
        runs = [{"problem": x, "seed": seed} for seed in study.seeds for x in study.problems]
        for run in runs:
            journal.fill(run, functools.partial(perform, study, run))
        rows = [row for run in runs for row in journal.rows(run)]
        if len(rows) == len(runs):
            publish(name, rows)
        means = pd.DataFrame(rows).groupby("seed", as_index=False).mean(numeric_only=True)
        if name == "rules":
            rows += means.assign(problem="mean").to_dict("records")
        for column in means.columns.drop("seed"):
            show(column, fj.summarise(rows, column, ["problem"]))


if __name__ == "__main__":
    main(sys.argv[1:])
