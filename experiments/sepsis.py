"""The tutorial: from an ICU-Sepsis log to a policy and its interval, checked against the truth.

ICU-Sepsis (Choudhary, Gupta and Thomas, 2024) is a benchmark. None of this is medical advice.
"""

import argparse
import functools
import importlib.metadata
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import fqi_jax as fj
from experiments._common import publish, show
from fqi_jax import plots

PATIENT_STATES, SURVIVAL = 713, 714
ROLES = {"state": "state", "action": "dose", "reward": "survived", "episode": "patient"}
SETTINGS: dict[str, Any] = {"pessimism 0.1": {"pessimism": 0.1}, "min-count 20": {"min_count": 20}}


@functools.cache
def simulator() -> dict[str, np.ndarray]:
    package = importlib.metadata.distribution("icu-sepsis")
    return dict(np.load(str(package.locate_file("icu_sepsis/envs/assets/dynamics.npz"))))


def clinicians_log(seed: int, patients: int = 10_000) -> dict[str, np.ndarray]:
    rng, model = np.random.default_rng(seed), simulator()

    def draw(chances: np.ndarray) -> np.ndarray:
        return (rng.random((len(chances), 1)) < chances.cumsum(1)).argmax(1)

    patient, steps = np.arange(patients), []
    state = rng.choice(len(model["d_0"]), patients, p=model["d_0"])
    while len(patient):
        dose = draw(model["expert_policy"][state])
        after = draw(model["tx_mat"][state, dose])
        steps.append((patient, state, dose, after == SURVIVAL))
        patient, state = patient[after < PATIENT_STATES], after[after < PATIENT_STATES]
    columns = np.hstack(steps)
    by_patient = columns[:, np.argsort(columns[0], stable=True)]
    return dict(zip(("patient", "state", "dose", "survived"), by_patient, strict=True))


def exact_survival(policy: Any) -> float:
    with warnings.catch_warnings(action="ignore", category=fj.FitWarning):  # of unseen states
        return survival_under(policy.act(np.arange(PATIENT_STATES)))


def survival_under(doses: np.ndarray) -> float:
    """The exact chance of surviving, given one dose for each state of a patient."""
    states = np.arange(PATIENT_STATES)
    moves = simulator()["tx_mat"][states, doses]
    chance = np.linalg.solve(np.eye(len(states)) - moves[:, states], moves[:, SURVIVAL])
    return float(simulator()["d_0"][states] @ chance)


def trial(seed: int, setting: str) -> dict[str, Any]:
    log = fj.read_log(clinicians_log(2 * seed), **ROLES)
    policy = fj.fit_log(log, discount=1, **SETTINGS[setting])
    estimate, exact = fj.evaluate_log(policy, clinicians_log(2 * seed + 1)), exact_survival(policy)
    with warnings.catch_warnings(action="ignore", category=fj.FitWarning):
        optimistic = fj.evaluate_log(policy, log).value
    names = ("value", "low", "high", "logged_value", "unsupported")
    return (
        {"setting": setting, "seed": seed, "exact": exact}
        | {name: getattr(estimate, name) for name in names}
        | {"covered": int(estimate.low <= exact <= estimate.high), "on_training_log": optimistic}
    )


def figure(rows: list[dict[str, Any]]) -> Any:
    drawn, axes = plots.panels(len(SETTINGS), sharey=True)
    for axis, ((setting,), own) in zip(axes, fj.groups(rows, ["setting"]).items(), strict=True):
        at = {name: np.array([row[name] for row in own]) for name in own[0]}
        blue, orange = plots.COLOURS[:2]
        axis.plot(at["seed"], at["on_training_log"], "x", color=orange, label="training log")
        arms = np.abs([at["low"], at["high"]] - at["value"])
        axis.errorbar(at["seed"], at["value"], arms, fmt=".", color=blue, label="held-out log, 95%")
        axis.plot(at["seed"], at["exact"], "k_", markersize=9, label="exact", zorder=3)
        axis.axhline(at["logged_value"].mean(), color="grey", linestyle=":", label="clinicians")
        axis.set(title=setting, xlabel="log", ylabel="survival", xticks=at["seed"][::5])
        axis.label_outer()
    drawn.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    drawn.suptitle("ICU-Sepsis: estimates of each policy's value, from 10,000 patients")
    return drawn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", type=Path, metavar="DIR", help="only write two logs, as CSV")
    if (folder := parser.parse_args().write) is not None:
        for seed, name in enumerate(("train.csv", "held-out.csv")):
            log = clinicians_log(seed)
            cells = np.transpose(list(log.values())).tolist()
            fj.write_csv(folder / name, [dict(zip(log, row, strict=True)) for row in cells])
        return
    rows = [trial(seed, setting) for setting in SETTINGS for seed in range(20)]
    publish("sepsis", rows, figure(rows))
    for column in ("exact", "value", "on_training_log", "logged_value", "unsupported", "covered"):
        show(column, fj.summarise(rows, column))


if __name__ == "__main__":
    main()
