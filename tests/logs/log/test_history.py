"""The last actions as state."""

import itertools
import json
from pathlib import Path

import pandas as pd
import pytest

import fqi_jax as fj
from tests.logs.exported import assert_exported_alike

FLAGS = "--episode user --step day --action act --reward gain --horizon 3 --discount 1"


def tiring(copies=8):
    """A ping earns 5, but nothing just after another. A rest earns 1. The best is 5 + 1 + 5."""
    rows = [
        (user, day, act, 1 if act == "rest" else 5 * (day == 0 or acts[day - 1] == "rest"))
        for user, acts in enumerate([*itertools.product(["ping", "rest"], repeat=3)] * copies)
        for day, act in enumerate(acts)
    ]
    return pd.DataFrame(rows, columns=["user", "day", "act", "gain"])


def test_history_is_suggested_and_then_finds_the_best_plan(fit, act, command, tmp_path):
    text = tiring().to_csv(index=False)
    assert "--history 1" in fit(text, FLAGS)[2]
    code, out, err = fit(text, f"{FLAGS} --history 1 --folds 2")
    assert (code, err) == (0, "") and json.loads(out)["value"] == pytest.approx(11, abs=0.01)
    rows = act("previous_act,steps_left|,3|ping,2|rest,1")[0][1:]
    assert [row[2:] for row in rows] == [["ping", "11"], ["rest", "6"], ["ping", "5"]]
    told = json.loads(command("report", "policy", "log.csv", "--out", "r.html", "--json")[1])
    assert told["value"] == pytest.approx(11, abs=0.01)
    states = pd.DataFrame({"previous_act": ["", "ping", "rest"], "steps_left": [3, 2, 1]})
    assert_exported_alike(fj.load("policy"), states, tmp_path)


def test_history_is_not_suggested_where_it_tells_nothing(fit):
    table = tiring().assign(gain=lambda x: (x.act == "ping") + x.user // 8 % 2)
    assert "--history" not in fit(table.to_csv(index=False), FLAGS)[2]


def test_act_derives_the_past_from_rows_in_any_order(fit, act, command):
    fit(tiring().to_csv(index=False), f"{FLAGS} --history 1")
    rows = act("user,day,act|A,1,|B,2,|A,0,ping|B,0,ping|B,1,rest|C,0,")[0][1:]
    assert [row[3:] for row in rows if not row[2]] == [["rest", "6"], ["ping", "5"], ["ping", "11"]]
    assert "starts late in 1 of 2 episodes" in act("user,day,act|A,0,|B,1,ping|B,2,")[1]
    assert not act("user,day,act|A,1,ping|A,2,")[1] + act("user,day,act|A,2026-01-05,")[1]
    Path("bare.csv").write_text("steps_left\n3\n")
    assert "needs the columns previous_act" in command("act", "policy", "bare.csv")[2]


def test_lags_stop_at_an_episodes_start():
    rows = {"e": [1, 1, 1, 2, 2], "a": [*"xyzzx"], "r": [0, 1, 0, 2, 1]}
    log = fj.read_log(rows, episode="e", action="a", reward="r", history=2)
    assert log.names == ("previous_a", "previous2_a")
    first, second = (column.texts()[log.now].tolist() for column in log.states)
    assert (first, second) == (["", "x", "y", "", "z"], ["", "", "x", "", ""])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--action act --reward gain --history 1", "needs --episode"),
        (f"{FLAGS} --history 101", "from 1 to 100"),
        (f"{FLAGS} --history 0", "at least 1"),
    ],
)
def test_a_history_that_cannot_be_had_is_refused(fit, flags, message):
    code, _, err = fit(tiring(1).to_csv(index=False), flags)
    assert code == 2 and message in err
