"""Net rewards, one result for each episode, and rows that today's rules would bar."""

import json
from pathlib import Path

import pytest

import fqi_jax as fj

TRIAL = "id,t,s,a,y|1,1,start,app,|1,2,ok,,8|2,1,start,app,|2,2,poor,coach,6|3,1,start,txt,|"
TRIAL += "3,2,poor,wait,2|4,1,start,txt,|4,2,ok,,7"
STAGED = "--episode id --step t --state s --action a --outcome y --discount 1 --caution 0"


def test_a_reward_with_a_cost_is_the_net(fit, act):
    log = "s,a,r,c|P,gift,12,5|P,none,9,0|Q,gift,20,5|Q,none,9,0"
    assert fit(log, "--state s --action a --reward r --cost c --caution 0")[::2] == (0, "")
    assert act("s|P|Q")[0][1:] == [["P", "none", "9"], ["Q", "gift", "15"]]
    assert "maximises r net of c" in repr(fj.load("policy"))
    assert "net of itself" in fit(log, "--action a --reward r --cost r")[2]


def test_a_responder_has_a_result_and_no_second_decision(fit, act):
    code, out, err = fit(TRIAL, STAGED)
    assert (code, err, json.loads(out)["left_out"]) == (0, "", {"no decision": 2})
    # After txt, one scores 7, and the other 6 with a coach.
    assert act("s|start", "--values")[0][1][:6] == ["start", "app", "7", "7", "", "6.5"]


def test_a_result_that_every_row_repeats_counts_once(fit, act):
    fit(TRIAL.replace("app,|1", "app,8|1").replace("app,|2", "app,6|2"), STAGED)
    assert act("s|start")[0][1] == ["start", "app", "7"]


def test_an_episode_with_no_result_is_left_out_with_a_warning(fit, act):
    assert "1 of 5 episodes, first at line 10" in fit(f"{TRIAL}|5,1,start,app,", STAGED)[2]
    assert act("s|start")[0][1] == ["start", "app", "7"]


def test_a_staged_trial_is_cross_fitted_evaluated_and_reported(fit, command):
    header, *rows = TRIAL.split("|")
    many = "|".join([header, *(f"{n}-{row}" for n in range(30) for row in rows)])
    assert json.loads(fit(many, f"{STAGED} --folds 2")[1])["value"] == pytest.approx(7, abs=0.1)
    told = json.loads(command("report", "policy", "log.csv", "--out", "r.html", "--json")[1])
    assert (told["value"], told["logged_value"]) == pytest.approx((7, 23 / 4), abs=0.01)
    assert "Higher is better" in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("log", "flags", "message"),
    [
        (TRIAL, f"{STAGED} --reward t", "in place of `--reward`"),
        (TRIAL, f"{STAGED} --max-steps 2", "result of a whole episode"),
        (TRIAL.replace(",8", ",high"), STAGED, "line 3"),
        ("id,t,s,a,y|1,1,start,app,", STAGED, "no decision with a result"),
    ],
)
def test_an_outcome_that_cannot_be_read_is_refused(fit, log, flags, message):
    code, _, err = fit(log, flags)
    assert code == 2 and message.replace("`", "") in err


@pytest.mark.parametrize("model", ["auto", "adaptive"])
def test_rows_that_break_todays_rules_stay_as_evidence(fit, act, model):
    rows = ["P,low,1,low", "P,low,1,", "P,high,2,"] * 4 + ["P,high,7,low"]
    rows = [row + '"[""low"", ""high""]"' * row.endswith(",") for row in rows]
    flags = f"--state s --action a --reward r --allowed ok --model {model} --caution 0"
    code, _, err = fit("|".join(["s,a,r,ok", *rows]), flags)
    assert code == 0 and "in 1 of 13 rows, first at line 14" in err
    capped, free = act('s,ok|P,low|P,"[""low"", ""high""]"')[0][1:]
    assert (capped[2], free[2]) == ("low", "high")
    assert float(free[3]) == pytest.approx((4 * 2 + 7) / 5, abs=0.3)  # 2 without that row
