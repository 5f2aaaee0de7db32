import csv
import time

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from experiments import _common
from experiments.problems import DEVELOPMENT, HELD_OUT, score, scoring
from experiments.tables import __main__ as command, cases, methods, report, runs
from experiments.tables.clock import cpu_seconds

COLLECTIONS = DEVELOPMENT[-1]


def by_name(problem):
    return problem.name


def plain_value(problem, policy, episodes):
    """One outcome for each decision, with none of the scoring's ways to take out noise."""
    rng = np.random.default_rng(0)
    s, total, weight = problem.start(rng, episodes), np.zeros(episodes), np.ones(episodes)
    while weight.max() > scoring.HORIZON_WEIGHT:
        changed, reward, done = problem.step(rng, s, policy(s))
        total, weight = total + weight * reward, weight * ~done * problem.discount
        s |= {name: np.where(weight > 0, column, s[name]) for name, column in changed.items()}
    return total.mean()


@pytest.mark.parametrize("problem", DEVELOPMENT + HELD_OUT, ids=by_name)
def test_the_logger_has_its_stated_value(problem):
    logger = problem.logged_policy(np.random.default_rng(1))
    value = plain_value(problem, logger, 5 * problem.scoring_episodes)
    assert value == pytest.approx(problem.logged, abs=0.08 * (problem.best - problem.logged))


@pytest.mark.parametrize("problem", HELD_OUT, ids=by_name)
def test_the_oracle_scores_one(problem, monkeypatch):
    monkeypatch.setattr(scoring, "LOGGER_REPEATS", 1)
    value, error = score(problem, problem.oracle)
    assert value == pytest.approx(1, abs=0.05)
    assert error < 0.025


def test_scoring_agrees_with_plain_simulation_where_episodes_end_early():
    def always_settle(s):
        return np.full(len(s["balance"]), 3)

    gain = plain_value(COLLECTIONS, always_settle, 50_000) - COLLECTIONS.logged
    expected = gain / (COLLECTIONS.best - COLLECTIONS.logged)
    assert score(COLLECTIONS, always_settle)[0] == pytest.approx(expected, abs=0.06)


def test_a_log_has_about_its_rows_and_closes_each_episode():
    log = DEVELOPMENT[0].log(2000, seed=0)
    last = log.groupby("episode").tail(1)
    assert log.action.notna().sum() == pytest.approx(2000, rel=0.15)
    assert ((last.done == 1) != last.action.isna()).all()
    assert 0 < last.done.sum() == log.done.sum() < len(last)


@pytest.mark.parametrize("method", methods.METHODS)
def test_a_method_waits_for_the_larger_reward(method):
    waits = np.arange(400) % 2 == 0
    first = {"step": 0, "place": "start", "action": np.where(waits, "wait", "cash")}
    first |= {"episode": np.arange(400), "reward": 1.0 * ~waits, "done": 1 * ~waits}
    second = {"episode": np.flatnonzero(waits), "step": 1, "place": "end", "done": 1}
    second |= {"action": ["wait", "cash"] * 100, "reward": [0.0, 3.0] * 100}
    log = pd.concat(map(pd.DataFrame, (first, second))).sort_values(["episode", "step"])
    case = cases.Case(log, ["place"], ("wait", "cash"), 0.9, measure=None)
    places = np.array(["start", "end", "end"] * 200)  # more than one batch
    assert methods.METHODS[method](case, 0)({"place": places}).tolist() == [0, 1, 1] * 200


def test_compilation_is_timed_apart():
    def burn(seconds):
        until = time.process_time() + seconds
        while time.process_time() < until:
            pass

    @jax.jit
    def slow_to_trace(x):
        burn(0.1)
        return x + 1

    x = jnp.zeros(3)
    with cpu_seconds() as spent:
        jax.jit(lambda x: 2 * slow_to_trace(x))(x)
        burn(0.1)
    assert spent["seconds"] == pytest.approx(0.1, abs=0.05)
    assert spent["compile_seconds"] > 0.1


def test_a_run_is_performed_once_unless_it_fails(tmp_path):
    journal, run = fj.Journal(tmp_path), {"problem": "churn", "seed": 0}

    def meets_a_rival():
        rival = fj.Journal(tmp_path)
        assert rival.fill(run | {"seed": 1}, lambda: [{}]) == [run | {"seed": 1}]
        return [{"rival": rival.fill(run, lambda: pytest.fail("performed at once"))}]

    with pytest.raises(ZeroDivisionError):
        journal.fill(run, lambda: 1 / 0)
    assert journal.rows() == []
    (tmp_path / "journal.jsonl").write_text('{"rows": [{"cut short by a k')
    journal.fill(run, meets_a_rival)
    assert journal.fill(run, lambda: pytest.fail("performed again")) == []
    assert journal.rows(run) == [{"rival": []} | run]
    assert len(journal.rows()) == 2


def made_up(run, data=None):
    """Ours leads by exactly 0.25 on every log, while the logs differ."""
    value = 0.1 * (run.seed - runs.FIRST_SEED) + 0.25 * (run.method == methods.OURS)
    spent = {"seconds": 2.0, "compile_seconds": 3.0}
    return run._asdict() | {"value": value, **spent, "advice_changed": None, "warnings": ""}


def test_differences_are_paired_and_the_mean_takes_only_whole_seeds():
    rows = [made_up(run) for run in runs.every_run() if run[:2] == ("six", 20_000)]
    mean = next(x for x in report.text(rows[:-1]).splitlines() if x.startswith("  mean"))
    assert "0.450 [0.254, 0.646] (5)" in mean
    assert "+0.250 [+0.250, +0.250] (4)" in mean


def test_the_command_publishes_only_when_every_run_is_there(tmp_path, monkeypatch):
    monkeypatch.setattr(_common, "ROOT", tmp_path)
    monkeypatch.setattr(command, "perform", made_up)
    monkeypatch.setattr(command, "prepare_timing", lambda: None)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # other tests need theirs
    table = tmp_path / "experiments/results/tables.csv"
    assert command.main(["--method", "lightgbm", "--rows", "2000"]) == 0
    assert len(command.finished(tmp_path / "results/tables", runs.every_run())) == 30
    assert not table.exists()
    assert command.main([]) == 0
    problems = {row["problem"] for row in csv.DictReader(table.read_text().splitlines())}
    assert problems == {*runs.SIMULATORS, *runs.SEPSIS}
    assert (tmp_path / "docs/figures/tables.png").exists()
