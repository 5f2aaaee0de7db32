"""With no flag given, a doubt that could change the answer is corrected, refused or withheld."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from experiments import misleading
from experiments.constraints.budgets import ACTIONS, Groups
from fqi_jax.logs.messages import FINAL, MESSAGES
from tests.logs.exported import assert_exported_alike

pytestmark = pytest.mark.filterwarnings("ignore::fqi_jax.FitWarning")
ROLES = {"state": "s", "action": "a", "reward": "r"}
FLAGS = "--state s --action a --reward r"


def read(table, **roles):
    return fj.read_log(table, **ROLES | roles)


def designed(name, seed=0, **more):
    table, roles = misleading.DESIGNS[name](np.random.default_rng(seed))
    return table, read(table, rule="rule", **roles | more)


def outcomes(found):
    return {x.code: x.outcome for x in found.diagnostics}


def test_survey_weights_in_any_scale_give_one_interval():
    table, log = designed("survey")
    found = fj.evaluate_log("rule", log)
    scaled = fj.evaluate_log("rule", read(table.assign(w=table.w / 977), rule="rule", weight="w"))
    assert (found.low, found.high) == pytest.approx((scaled.low, scaled.high), abs=1e-4)
    assert outcomes(found) == {"weights": "corrected"} and found.effective_rows < 400
    counted = fj.evaluate_log("rule", designed("survey", weight_kind="counts")[1])
    assert counted.high - counted.low < (found.high - found.low) / 20


def test_stores_are_clusters_until_that_is_overruled():
    found, named, plain = (
        fj.evaluate_log("rule", designed("stores", **more)[1])
        for more in ({}, {"cluster": "store"}, {"accept": "clusters"})
    )
    assert (found.low, found.high) == (named.low, named.high)
    assert plain.high - plain.low < (found.high - found.low) / 2
    assert (outcomes(found), outcomes(plain)) == (
        {"clusters": "corrected"},
        {"clusters": "accepted"},
    )


@pytest.mark.parametrize("code", ["copies", "dropout"])
def test_a_verdict_is_withheld_until_the_doubt_is_accepted(code):
    log = designed(code)[1]
    assert fj.evaluate_log("rule", log).obstacle == code
    assert fj.evaluate_log("rule", log, accept=[code]).conclusion is not fj.Verdict.CANNOT_TELL


def test_dropout_that_the_state_explains_is_no_obstacle():
    rng = np.random.default_rng(1)
    table = misleading.trial(rng, 3000).assign(id=range(3000))
    table["a"] = np.where(rng.random(3000) < np.where(table.s == 0, 0.8, 0.3), "new", "old")
    table["r"] = table.r.mask(rng.random(3000) < np.where(table.s == 0, 0.5, 0.05))
    log = read(table, rule="rule", reward=None, outcome="r", episode="id")
    assert not fj.evaluate_log("rule", log).obstacle


@pytest.mark.parametrize(("design", "code"), [("leak", "state-leak"), ("code", "outliers")])
def test_a_refusal_names_its_code_and_the_output_says_it_was_accepted(design, code, command):
    designed(design)[0].to_csv("log.csv", index=False)
    for words in (
        ["fit", "--out=p"],
        ["evaluate", "--rule=rule"],
        ["report", "--rule=rule", "--out=r.html"],
    ):
        status, _, err = command(*words, "log.csv", *FLAGS.split())
        assert (status, err.count(f"--accept {code}")) == (2, 1)
        status, out, _ = command(*words, "log.csv", *FLAGS.split(), "--accept", code)
        assert status == 0 and f"Accepted as harmless ({code})" in out
    assert "accepted as harmless" in Path("r.html").read_text()
    assert (
        "got 'outlier'"
        in command("fit", "log.csv", *FLAGS.split(), "--out=p", "--accept=outlier")[2]
    )


def test_a_dear_action_s_price_is_no_outlier():
    table = misleading.trial(np.random.default_rng(0), 2000)
    table.loc[:19, ["a", "r"]] = "replace", -5000
    assert not read(table).diagnostics


def test_an_outcome_is_not_discounted_by_default():
    rows = [
        (i, t, f"{arm}{t}" if t else "start", arm, None)
        for i in range(40)
        for arm in ["long" if i % 2 else "short"]
        for t in range(30 if i % 2 else 2)
    ]
    table = pd.DataFrame(rows, columns=["id", "t", "s", "a", "y"])
    table.loc[table.groupby("id").tail(1).index, "y"] = [0.7, 0.8] * 20
    policy = fj.fit_log(read(table, reward=None, outcome="y", episode="id"))
    assert policy.values([["start"]]).iloc[0].to_dict() == pytest.approx(
        {"long": 0.8, "short": 0.7}
    )


def test_a_closing_row_s_reward_goes_to_the_last_decision():
    rows = [
        x
        for i in range(30)
        for x in [(i, "ill", "xy"[i % 2], -3 * (i % 2)), (i, "end", None, 20 * (i % 2))]
    ]
    policy = fj.fit_log(
        read(pd.DataFrame(rows, columns=["id", "s", "a", "r"]), episode="id"), discount=1
    )
    assert policy.values([["ill"]]).iloc[0].to_dict() == pytest.approx({"x": 0, "y": 17})


def test_a_budget_over_many_groups_is_kept_and_its_spend_is_not_flattered():
    problem, spends = Groups(), []
    for seed in range(6):
        roles = {"action": "action", "reward": "reward", "spend": "spend"}
        policy = fj.fit_log(
            fj.read_log(problem.log(8000, seed), **problem.roles | roles), budget=0.5
        )
        true = problem.worth(pd.Index(ACTIONS).get_indexer(policy.act(problem.states)))[1]
        spends.append((true, policy.summary["expected_spend"]))
    true, told = np.mean(spends, 0)
    assert 0.35 < true < 0.5 and told == pytest.approx(true, abs=0.06)


def test_an_end_level_is_not_credited_with_amounts_far_beyond_it():
    rng = np.random.default_rng(0)

    def doses(most):
        amount = rng.uniform(0, most, 3000).round(2)
        return {
            "s": rng.integers(2, size=3000),
            "a": amount,
            "r": amount + rng.normal(0, 0.1, 3000),
        }

    policy = fj.fit_log(read(doses(5), amounts=True))
    found = fj.evaluate_log(policy, doses(15))
    assert found.conclusion is fj.Verdict.WORSE and found.value == pytest.approx(4.8, abs=0.3)


def test_rewards_near_a_million_give_the_same_advice(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"s": rng.normal(size=2000), "a": rng.integers(2, size=2000)})
    table["r"] = (table.a * table.s + rng.normal(0, 0.5, 2000)).round(3)
    plain, high = (
        fj.fit_log(read(table.assign(r=table.r + x)), model="adaptive") for x in (0, 2e6)
    )
    assert (plain.act(table) == high.act(table)).mean() > 0.98
    assert np.abs(high.values(table) - 2e6 - plain.values(table)).mean().max() < 0.05
    assert_exported_alike(high, table[["s"]], tmp_path / "p.onnx")


def test_a_log_of_no_rewards_is_refused():
    with pytest.raises(ValueError, match="every reward or cost in the log is 0"):
        fj.fit_log(read({"s": [0, 1], "a": [0, 1], "r": [0, 0]}))


def test_act_refuses_rows_without_the_allowed_column(fit, command):
    rng = np.random.default_rng(0)
    table = misleading.trial(rng, 200).assign(
        ok=lambda x: np.where(rng.random(200) < 0.5, x.a, "old|new")
    )
    assert fit(table.to_csv(index=False).encode(), f"{FLAGS} --allowed ok")[0] == 0
    table[["s"]].to_csv("today.csv", index=False)
    status, out, err = command("act", "policy", "today.csv")
    assert (status, out) == (2, "") and "no column 'ok'" in err
    assert command("act", "policy", "today.csv", "--accept=no-allowed-column")[0] == 0


def test_a_row_outside_the_log_gets_the_usual_action_and_a_caveat(fit, act, tmp_path):
    rng = np.random.default_rng(0)
    age, drug = rng.uniform(18, 90, 2000).round(1), rng.random(2000) < 0.3
    table = pd.DataFrame(
        {"s": age, "a": np.where(drug, "drug", "rest"), "r": drug + rng.normal(0, 0.3, 2000)}
    )
    fit(table.to_csv(index=False), f"{FLAGS} --model adaptive")
    header, child, adult = act("s|3|40")[0]
    assert header[-1] == "caveat" and "caveat" not in act("s|40")[0][0]
    assert (child[1], adult[1], adult[-1]) == ("rest", "drug", "") and "s is outside" in child[-1]
    assert_exported_alike(
        fj.load("policy"), pd.DataFrame({"s": [3.0, 40, 200]}), tmp_path / "p.onnx"
    )


def test_exploration_keeps_to_the_actions_that_have_a_value():
    policy = fj.fit_log(read({"s": list("ppqq"), "a": list("xyyz"), "r": [1, 2, 3, 4]}))
    action, chance = policy.act([["p"]] * 400, explore=1, seed=0)
    assert set(action) == {"x", "y"} and (chance == 0.5).all()


def test_past_rows_take_none_of_the_places():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": np.arange(900) // 3,
            "s": rng.choice(list("pq"), 900),
            "a": rng.choice(["call", "no"], 900),
        }
    )
    table["r"] = (table.a == "call") * np.where(table.s == "p", 5, 1)
    policy = fj.fit_log(read(table, episode="id", history=1), discount=0.5)
    today = {"id": [1, 1, 2, 2], "s": list("pqpq"), "a": ["no", None, "no", None]}
    assert list(policy.act(today, at_most={"call": 2})[[1, 3]]) == ["call", "call"]


def test_a_table_finds_little_in_noise():
    rng = np.random.default_rng(0)
    table = {
        "s": rng.integers(40, size=1200).astype(str),
        "a": rng.integers(4, size=1200),
        "r": rng.normal(size=1200),
    }
    policy = fj.fit_log(read(table, categorical="s"))
    assert abs(policy.values([[str(x)] for x in range(40)]).max(axis=1).mean()) < 0.15


def test_the_report_shows_what_was_left_out_each_baseline_s_gain_and_its_sources(fit, command):
    rng = np.random.default_rng(0)

    def classes(name):
        table = misleading.trial(rng, 1000).assign(id=range(1000))
        table["r"] = (table.r + (table.a == "new")).mask(rng.random(1000) < 0.4)
        table.assign(rule=np.where(table.id % 2, "new", "old")).to_csv(name, index=False)
        return table.r.isna().sum()

    flags = "--state s --action a --outcome r --episode id"
    lost = classes("log.csv"), classes("later.csv")
    fit(None, flags)
    assert command("report", "policy", "later.csv", "--out=r.html")[0] == 0
    page = " ".join(Path("r.html").read_text().split())
    assert f"The fit left out {lost[0]} of" in page and f"are left out: {lost[1]}," in page
    assert "In the fit: column" in page and "cross-check" not in page
    assert f"fqi-jax {fj.__version__}, for the policy policy, from later.csv" in page

    told = command("report", "later.csv", "--rule=rule", *flags.split(), "--out=r.html", "--json")
    best = (found := json.loads(told[1]))["baselines"][0]
    assert (found["conclusion"], best["action"], best["conclusion"]) == ("unclear", "new", "better")
    assert best["improvement_low"] < 0.5 < best["improvement_high"]
    assert "Always choosing “new” does better than past practice" in Path("r.html").read_text()


def test_the_guide_lists_every_code_with_its_outcome():
    lines = (Path(__file__).parents[2] / "docs/checks.md").read_text().splitlines()
    rows = [line.split(" | ") for line in lines if line.startswith("| `")]
    listed = {x: (row[1], "†" in row[0]) for row in rows for x in row[0].split("`")[1::2]}
    assert listed == {code: (x[0], code in FINAL) for code, x in MESSAGES.items()}
