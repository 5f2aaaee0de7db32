import json
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from fqi_jax.cli import main

ROLES = {"state": "s", "action": "a", "reward": "r", "episode": "ep"}
PUBLIC = Path(__file__).parents[2] / "shared"
needs_public_data = pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public logs are absent")


def two_steps(seed, episodes=600, edge=0.3, good=0.5, numeric=False):
    """Each step pays 1 with chance 0.4, or 0.4 + `edge` under the action "good"."""
    rng = np.random.default_rng(seed)
    step, is_good = np.tile([0, 1], episodes), rng.random(2 * episodes) < good
    return {
        "ep": np.repeat(np.arange(episodes), 2),
        "s": step + 0.1 * rng.random(len(step)) if numeric else step,
        "a": np.where(is_good, "good", "bad"),
        "r": (rng.random(len(step)) < 0.4 + edge * is_good).astype(int),
    }


def fitted(log, **options):
    return fj.fit_log(fj.read_log(log, **ROLES), discount=0.5, **options)


@pytest.mark.parametrize("numeric", [False, True])
def test_a_held_out_estimate_matches_the_exact_value_and_its_error(numeric):
    held_out = two_steps(1, numeric=numeric)
    estimate = fj.evaluate_log(fitted(two_steps(0, numeric=numeric)), held_out)
    assert estimate.low < 1.5 * 0.7 < estimate.high
    exact_half_width = 1.96 * np.sqrt(1.25 * 0.7 * 0.3 / 300)
    assert estimate.high - estimate.value == pytest.approx(exact_half_width, rel=0.4)
    assert estimate.logged_value == pytest.approx((held_out["r"].reshape(-1, 2) @ [1, 0.5]).mean())
    assert (estimate.unsupported, estimate.training_log) == (0, False)
    assert estimate.verdict == "better than the logged policy"


@pytest.mark.parametrize("numeric", [False, True])
def test_unsupported_decisions_follow_the_log(numeric):
    held_out = two_steps(1, numeric=numeric)
    held_out["a"][1::2], held_out["r"][1::2] = "bad", 0
    estimate = fj.evaluate_log(fitted(two_steps(0, numeric=numeric)), held_out, resamples=5)
    first = held_out["r"][::2][held_out["a"][::2] == "good"].mean()
    assert (estimate.value, estimate.unsupported) == pytest.approx((first, 0.5), abs=0.02)


@pytest.mark.parametrize(("waits", "value"), [(1, 1), (30, 0)])
def test_only_many_rows_show_that_a_loop_never_ends(waits, value):
    rows = [{"ep": 0, "s": 0, "a": "wait", "r": 5}, {"ep": 1, "s": 0, "a": "go", "r": 1}]
    policy = fj.fit_log(fj.read_log(rows, **ROLES), discount=1)
    held_out = [{"ep": ep, "s": 0, "a": "wait", "r": 0} for ep in range(waits)]
    held_out += [{"ep": ep, "s": 0, "a": "go", "r": 1} for ep in range(40)]
    estimate = fj.evaluate_log(policy, held_out, resamples=2)
    assert (estimate.value, estimate.unsupported) == pytest.approx((value, value), abs=1e-3)


def test_the_logged_value_completes_episodes_that_timed_out():
    log = {"ep": np.arange(30), "s": [0] * 30, "n": [0] * 30, "a": [0] * 30, "r": [1] * 30}
    roles = ROLES | {"next_state": "n", "max_steps": 1}
    estimate = fj.cross_fit(fj.read_log(log, **roles), 2, discount=0.5, resamples=2)
    assert (estimate.value, estimate.logged_value) == pytest.approx((2, 2), abs=1e-3)
    assert estimate.verdict == "no evidence of improvement"


def test_cross_fitting_finds_nothing_in_noise_where_the_training_log_does():
    log = two_steps(0, edge=0)
    log["s"] += 2 * np.random.default_rng(1).integers(30, size=1200)
    with pytest.warns(fj.FitWarning, match="TRAINING LOG"):
        optimistic = fj.evaluate_log(fitted(log), log, resamples=20)
    assert optimistic.low > 1.5 * 0.4
    assert optimistic.verdict == "no evidence of improvement"
    honest = fj.cross_fit(fj.read_log(log, **ROLES), 3, discount=0.5, resamples=20)
    assert honest.low < 1.5 * 0.4 < honest.high
    assert honest.verdict == "no evidence of improvement"


def test_other_folds_and_resamples_compile_nothing_new():
    log = two_steps(0)
    log["s"] += 2 * np.random.default_rng(1).integers(100, size=1200)
    log["ep"] = np.cumsum(np.random.default_rng(2).random(1200) < 0.5)
    log = fj.read_log(log, **ROLES)
    fj.cross_fit(log, 4, discount=0.5, resamples=2)
    with jax.no_tracing():
        fj.cross_fit(log, 4, discount=0.5, resamples=3, seed=1)


def test_a_state_that_leaves_something_out_is_no_improvement():
    train, held_out = (two_steps(seed, 5000, edge=0) | {"s": [0] * 10_000} for seed in (0, 1))
    roles = {"state": "s", "action": "a", "cost": "r", "episode": "ep"}
    policy = fj.fit_log(fj.read_log(train, **roles), discount=0.5)
    estimate = fj.evaluate_log(policy, held_out, resamples=20)
    assert estimate.high < estimate.logged_value  # the model cannot count the steps
    assert estimate.verdict == "no evidence of improvement"


@pytest.mark.quick
def test_the_commands_report_and_recognise_part_of_the_training_log(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(two_steps(0))
    frame.to_csv("log.csv", index=False)
    frame[400:800].to_json("part.jsonl", orient="records", lines=True)
    flags = [f"--{role}={name}" for role, name in ROLES.items()]
    assert main(["fit", "log.csv", *flags, "--out=p", "--folds=2", "--resamples=10"]) == 0
    assert "better than the logged policy" in capsys.readouterr().out
    assert main(["evaluate", "p", "part.jsonl", "--json", "--resamples=10"]) == 0
    out, err = capsys.readouterr()
    report = json.loads(out)
    assert report["logged_value"] < report["low"] < report["value"] < report["high"]
    assert "TRAINING LOG" in err


def test_pessimism_beats_the_clinicians_on_icu_sepsis():
    pytest.importorskip("icu_sepsis")
    from experiments import sepsis

    logs = (fj.read_log(sepsis.clinicians_log(seed), **sepsis.ROLES) for seed in range(5))
    policies = (fj.fit_log(log, discount=1, pessimism=0.1) for log in logs)
    assert np.mean([sepsis.exact_survival(policy) for policy in policies]) >= 0.8


@needs_public_data
def test_acrobot_reaches_the_goal_within_113_steps():
    log = fj.read_log(
        PUBLIC / "data/acrobot/acrobot_dataset.csv",
        state=[f"state_feature_{i}" for i in range(6)], action="action", reward="reward",
        episode="episode_id", step="transition_number", max_steps=500,
    )  # fmt: skip
    assert (len(log.cost), log.terminal.sum()) == (9804, 17)
    policy, env = fj.fit_log(log), gymnasium.make_vec("Acrobot-v1", 100)
    obs, going, steps = env.reset(seed=0)[0], np.ones(100, bool), 0
    while going.any():
        obs, _, terminal, timed_out, _ = env.step(policy.act(obs))
        steps, going = steps + going.mean(), going & ~terminal & ~timed_out
    assert steps <= 113


@needs_public_data
def test_tic_tac_toe_makes_no_illegal_move():
    path = PUBLIC / "data/tictactoe/tictactoe.csv.gz"
    log = fj.read_log(path, state="state", action="action", reward="reward", next_state="nextstate")
    boards = pd.read_csv(path)["State"].unique().tolist()
    with pytest.warns(fj.FitWarning, match="no decision was logged"):  # the log marks no ending
        moves = fj.fit_log(log).act(boards)
    assert all(board[int(move[1]) - 1] == "." for board, move in zip(boards, moves, strict=True))
