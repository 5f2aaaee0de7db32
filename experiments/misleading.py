"""How often a log that misleads gets "better", where no action has any effect and no flag is given.

    python -m experiments.misleading

Each design has a `rule` that always takes the action which the fault flatters. It resumes.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import fqi_jax as fj
from experiments._common import publish, show, workspace

SEEDS = range(1000, 1200)  # choices in the library were made on seeds under 100
Design = tuple[pd.DataFrame, dict[str, Any]]
"""A log, and the roles that its owner would name."""


def trial(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    columns = {"s": rng.integers(3, size=rows), "a": rng.choice(["old", "new"], rows)}
    return pd.DataFrame(columns | {"r": rng.normal(5, 2, rows).round(1), "rule": "new"})


def survey(rng: np.random.Generator) -> Design:
    return trial(rng, 400).assign(w=rng.integers(500, 5000, 400)), {"weight": "w"}


def stores(rng: np.random.Generator) -> Design:
    store, log = np.repeat(np.arange(12), 100), trial(rng, 1200)
    log["a"] = rng.permutation(np.resize(["old", "new"], 12))[store]
    return log.assign(store=store, r=(log.r + rng.normal(0, 1, 12)[store]).round(1)), {}


def copies(rng: np.random.Generator) -> Design:
    log = trial(rng, 300).assign(r=rng.integers(2, size=300))
    return pd.concat([log] * 4, ignore_index=True), {}


def leak(rng: np.random.Generator) -> Design:
    log = trial(rng, 600)
    bought = rng.random(600) < np.where(log.a == "new", 0.3, 0.5)  # less often, but for more
    spent = bought * rng.normal(np.where(log.a == "new", 10, 6), 1).round(2)
    return log.assign(s=1 * bought, r=spent), {}


def code(rng: np.random.Generator) -> Design:
    log = trial(rng, 1000)
    missing = rng.permutation(np.flatnonzero(log.a == "new"))[: rng.choice([4, 15])]
    log.loc[missing, "r"] = 9999
    return log, {}


def dropout(rng: np.random.Generator) -> Design:
    log = trial(rng, 600).assign(id=np.arange(600))
    lost = (log.a == "new") & (log.r < 5) & (rng.random(600) < 0.4)
    return log.assign(r=log.r.mask(lost)), {"reward": None, "outcome": "r", "episode": "id"}


DESIGNS: dict[str, Callable[[np.random.Generator], Design]] = {
    x.__name__: x for x in (survey, stores, copies, leak, code, dropout)
}


def judged(design: str, seed: int) -> dict[str, Any]:
    table, roles = DESIGNS[design](np.random.default_rng(seed))
    roles = {"state": "s", "action": "a", "reward": "r", "rule": "rule"} | roles
    with warnings.catch_warnings(action="ignore", category=fj.FitWarning):
        log = fj.read_log(table, **roles)
        refused = any(x.outcome == "refused" for x in log.diagnostics)
        verdict = None if refused else fj.evaluate_log("rule", log).conclusion
    told = verdict not in (None, fj.Verdict.CANNOT_TELL)
    return {"better": int(verdict is fj.Verdict.BETTER), "judged": int(told)}


def perform(design: str) -> list[dict[str, Any]]:
    return [{"design": design, "seed": seed} | judged(design, seed) for seed in SEEDS]


def main() -> None:
    journal, rows = fj.Journal(workspace("misleading")), []
    for design in DESIGNS:
        journal.fill({"design": design}, functools.partial(perform, design))
        rows += journal.rows({"design": design})
    publish("misleading", rows)
    for column in ("better", "judged"):
        show(column, fj.summarise(rows, column, ["design"]))


if __name__ == "__main__":
    main()
