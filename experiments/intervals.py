"""Do the intervals hold the truth? Each problem's fitted policy and a poor rule, on a held-out log.

A cross-fitted interval is held to the value of the policy that was fitted to the whole log.

Each run is kept under results/intervals/, so the command resumes, and copies of it under
`taskset` share the work.
"""

import argparse
import functools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import fqi_jax as fj
from experiments import panels
from experiments._common import publish, share, workspace
from experiments.problems import DEVELOPMENT, Advice, Simulator
from experiments.problems.scoring import gains
from experiments.tables.methods import ROLES, as_advice

ROWS, SEEDS, FOLDS, MODEL = 20_000, 6, 3, "adaptive"
FIRST_LOG = 100
"""Earlier logs guided the evaluator's allowances."""

PROBLEMS = {problem.name: problem for problem in DEVELOPMENT}
POOR_RULES: dict[str, Advice] = {
    "churn": lambda s: np.where(s["usage"] > 12, 2, 1),  # discounts for those who would stay
    "inventory": lambda s: np.where(s["stock"] < 8, 1, 0),  # too little, too late
    "maintenance": lambda s: np.where(s["vibration"] > 4.5, 1, 0),  # waits too long
    "dosing": lambda s: np.where(s["lactate"] > 4, 1, 0),  # treats too little
    "offers": lambda s: np.where(s["basket"] > 40, 1, 2),  # each offer to the wrong visitors
    "collections": lambda s: np.digitize(s["months_late"], [3, 5, 6], right=True),  # out of step
}


class Run(NamedTuple):
    problem: str
    seed: int


class Truth(NamedTuple):
    gain: float
    by_half: dict[bool, float]


def _truth(problem: Simulator, policy: Advice, seeds: range) -> Truth:
    draws = [gains(problem, policy, seed) for seed in seeds]
    gain, upper = np.mean([x for _, x in draws], 0), _upper_half(problem, draws[0][0])
    return Truth(gain.mean(), {half: gain[upper == half].mean() for half in (False, True)})


def _upper_half(problem: Simulator, s: Any) -> np.ndarray:
    """Groups for `by`: the first states, split at the median of their second column."""
    column = problem.columns[1]
    return np.asarray(s[column] > np.median(problem.start(np.random.default_rng(0), 1001)[column]))


@functools.cache
def _rule_truth(name: str, always: str | None = None) -> Truth:
    problem = PROBLEMS[name]

    def fixed(s: Any) -> np.ndarray:
        return np.full(len(s[problem.columns[0]]), problem.actions.index(str(always)))

    return _truth(problem, POOR_RULES[name] if always is None else fixed, range(4))


def _intervals(
    problem: Simulator, found: fj.Estimate, truth: Truth, other: Truth | None = None
) -> Iterator[tuple[str, float, float, float, str]]:
    """Each interval that `evaluate` prints: its kind, the truth, its ends, and its verdict."""
    x, value = found, problem.logged + truth.gain
    yield "value", value, x.low, x.high, x.verdict
    yield "improvement", truth.gain, x.improvement_low, x.improvement_high, x.verdict
    yield "doubly robust", value, x.doubly_robust_low, x.doubly_robust_high, x.verdict
    yield "logged", problem.logged, x.logged_low, x.logged_high, ""
    for line in x.baselines:
        always = problem.logged + _rule_truth(problem.name, line["action"]).gain
        yield "baseline", always, line["low"], line["high"], x.verdict
    for line in x.groups:
        yield "group", truth.by_half[line["group"]], line["low"], line["high"], line["verdict"]
    if other is not None and (line := x.against or {}):
        ends = line["difference_low"], line["difference_high"]
        yield (
            "other policy",
            problem.logged + other.gain,
            line["low"],
            line["high"],
            line["verdict"],
        )
        yield "difference", truth.gain - other.gain, *ends, line["verdict"]


def perform(run: Run) -> list[dict[str, Any]]:
    problem = PROBLEMS[run.problem]
    frames = (problem.log(ROWS, 1000 * part + FIRST_LOG + run.seed) for part in (1, 2))
    train, held_out = (
        fj.read_log(
            x.assign(half=_upper_half(problem, x)), state=problem.columns, by="half", **ROLES
        )
        for x in frames
    )

    def poor(frame: pd.DataFrame) -> np.ndarray:
        return np.array(problem.actions)[POOR_RULES[run.problem](frame)]

    options: dict[str, Any] = {"discount": problem.discount}
    with warnings.catch_warnings(action="ignore"):
        fitted = fj.fit_log(train, model=MODEL, **options)
        good = _truth(problem, as_advice(fitted, problem.actions), range(run.seed, run.seed + 1))
        bad = _rule_truth(run.problem)
        cases: dict[str, tuple[Any, ...]] = {
            "fitted": (fj.evaluate_log(fitted, held_out, against=poor, **options), good, bad),
            "poor": (fj.evaluate_log(poor, held_out, **options), bad),
            "cross-fitted": (fj.cross_fit(train, FOLDS, model=MODEL, **options), good),
        }
    names = "interval", "truth", "low", "high", "verdict"
    return [
        run._asdict() | {"policy": policy} | dict(zip(names, line, strict=True))
        for policy, case in cases.items()
        for line in _intervals(problem, *case)
    ]


def summary(runs: pd.DataFrame) -> str:
    verdict = runs.verdict.fillna("")
    runs = runs.assign(
        told=~verdict.str.startswith("cannot tell"),
        holds=runs.truth.between(runs.low, runs.high),
        better=verdict.str.startswith("better"),
    )
    values, gain = (runs[runs.interval == kind] for kind in ("value", "improvement"))

    def table(groups: Any) -> str:
        lines = {
            " ".join(key): {
                "cannot tell": f"{(~own.told).sum()} of {len(own)}",
                "holds, of the others": share(own.holds[own.told]),
                "better": own.better.sum(),
            }
            for key, own in groups
        }
        return pd.DataFrame(lines).T.to_string()

    harmless = f"Better, though truly no better: {share(gain.better[gain.truth <= 0])}"
    tables = table(values.groupby(["policy", "problem"])), table(runs.groupby(["interval"]))
    return "\n\n".join([*tables, harmless])


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.intervals", description=__doc__)
    parser.add_argument("--problem", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--seed", nargs="+", type=int, default=range(SEEDS))
    parser.add_argument("--show", action="store_true", help="run nothing: report what is there")
    parser.add_argument(
        "--panels", action="store_true", help="run only the panels, which are quick"
    )
    args, journal = (
        parser.parse_args(),
        fj.Journal(workspace("intervals"), {"rows": ROWS, "folds": FOLDS}),
    )
    if not args.show:
        publish("panels", rows := [row for name in panels.PANELS for row in panels.intervals(name)])
        print(summary(pd.DataFrame(rows)), flush=True)
    if args.panels:
        return
    runs = [Run(name, seed) for name in args.problem for seed in args.seed]
    for run in () if args.show else runs:
        if journal.fill(run._asdict(), functools.partial(perform, run)):
            print(f"{run.problem}, seed {run.seed}", flush=True)
    rows = [row for run in runs for row in journal.rows(run._asdict())]
    print(summary(pd.DataFrame(rows)))
    done = {Run(row["problem"], row["seed"]) for row in rows}
    if done == {Run(name, seed) for name in PROBLEMS for seed in range(SEEDS)}:
        publish("intervals", rows)


if __name__ == "__main__":
    main()
