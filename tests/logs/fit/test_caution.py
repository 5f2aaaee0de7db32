"""Caution may change the advice, but a value predicts the reward."""

import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from tests.logs.exported import assert_exported_alike
from tests.logs.public import PUBLIC, needs_public_data
from tests.problems import advised

MODELS = pytest.mark.parametrize("model", ["tabular", "adaptive"])


@MODELS
def test_values_leave_out_the_charges_of_later_steps(model):
    """The second step is worth 3 by an action that the logger seldom takes, and is noisy."""
    rng, step = np.random.default_rng(0), np.tile([0, 1], 500)
    rare = rng.random(1000) < 0.1
    reward = step * (3 * rare + rng.normal(size=1000))
    log = {"e": np.arange(1000) // 2, "s": step, "a": np.where(rare, "rare", "usual"), "r": reward}
    log = fj.read_log(log, episode="e", state="s", action="a", reward="r")
    policy = fj.fit_log(log, model=model, discount=0.5, caution=8)
    assert policy.act([[0], [1]]).tolist() == ["usual", "rare"]
    earned = reward[rare & (step == 1)].mean()
    assert advised(policy, [[0], [1]])[1] == pytest.approx([earned / 2, earned], abs=0.1)


@MODELS
def test_the_habit_is_among_the_allowed_actions(model, tmp_path):
    """The logger takes `best` where it may, and else mostly `usual`. `other` is barely better."""
    rng = np.random.default_rng(0)
    free, draw = rng.random(1000) < 0.8, rng.random(1000)
    action = np.where(free & (draw > 0.1), "best", np.where(draw % 0.1 < 0.07, "usual", "other"))
    noise = pd.Series(rng.normal(size=1000))
    noise -= noise.groupby(action).transform("mean")
    log = pd.DataFrame({
        "s": 0, "a": action, "r": 2 * (action == "best") + 0.2 * (action == "other") + noise,
        "legal": np.where(free, "best|usual|other", "usual|other"),
    })  # fmt: skip
    read = fj.read_log(log, state="s", action="a", reward="r", allowed="legal")
    for caution, otherwise in [(0, "other"), (3, "usual")]:
        fj.save(tmp_path / "policy", fj.fit_log(read, model=model, caution=caution))
        policy = fj.load(tmp_path / "policy")
        assert (policy.act(log) == np.where(free, "best", otherwise)).all()
    barred = np.array(policy.advisor.labels) != "best"
    scorer = policy.advisor.scorer
    state = scorer.encoder([np.zeros(1)])[0]
    assert policy.actions[scorer.policy.act(state, allowed=barred)[0]] == "usual"
    assert_exported_alike(policy, log[["s"]], tmp_path, np.tile(barred, (1000, 1)))


def test_charges_do_not_change_what_a_dead_end_is_worth():
    """No ending is marked, and every reward comes on the way into a state with no decision."""
    rng = np.random.default_rng(0)
    first, second = rng.integers(2, size=(2, 400))
    reward = np.where(rng.random(400) < 0.5 + 0.4 * second, 1, -1)
    log = {
        "s": ["start"] * 400 + ["last"] * 400, "n": ["last"] * 400 + ["over"] * 400,
        "a": [*first, *second], "r": [0] * 400 + [*reward],
    }  # fmt: skip
    log = fj.read_log(log, state="s", next_state="n", action="a", reward="r")
    with pytest.warns(fj.FitWarning, match="no decision was logged"):
        policy = fj.fit_log(log, discount=1, caution=1)
    assert advised(policy, ["start", "last"])[1] == pytest.approx(reward[second == 1].mean(), 1e-4)


@needs_public_data
def test_tic_tac_toe_makes_no_illegal_move_and_expects_to_win():
    path = PUBLIC / "data/tictactoe/tictactoe.csv.gz"
    log = fj.read_log(path, state="state", action="action", reward="reward", next_state="nextstate")
    boards = pd.read_csv(path)["State"].unique().tolist()
    with pytest.warns(fj.FitWarning, match="no decision was logged"):  # the log marks no ending
        policy = fj.fit_log(log, discount=1)
    moves = policy.act(boards)
    assert all(board[int(move[1]) - 1] == "." for board, move in zip(boards, moves, strict=True))
    assert advised(policy, ["." * 9])[1] == pytest.approx(0.97, abs=0.03)
    assert np.nanmax(np.abs(policy.values(boards))) < 1.001


def test_without_a_discount_a_dead_end_costs_no_more_than_the_longest_episode():
    two_steps = [[("s", "a", "m", 1, 0), ("m", "a", "s", 1, 1)]] * 30
    episodes = two_steps + [[("s", "b", "s", 0, 1)]] * 300 + [[("s", "b", "unseen", 0, 0)]] * 3
    rows = [(at, *row) for at, episode in enumerate(episodes) for row in episode]
    table = dict(zip("esancd", map(list, zip(*rows, strict=True)), strict=True))
    roles = {"state": "s", "action": "a", "next_state": "n", "cost": "c", "terminal": "d"}
    with pytest.warns(fj.FitWarning):
        policy = fj.fit_log(fj.read_log(table, episode="e", **roles), discount=1, model="tabular")
    assert policy.values({"s": ["s"]})["b"].item() < 0.05
