"""The best policy within a mean spend."""

import itertools
import json
import re

import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from tests.logs.exported import assert_exported_alike
from tests.problems import advised

FLAGS = "--state s --action a --reward r --spend paid"
GAINS, PRICES = np.array([4, 3, 6, -1]), np.array([1, 2, 8, 1])
STATES = pd.DataFrame({"s": [*"PQRS"]})


def campaign(seed=0, floor=0):
    """R gains most, but least for its price."""
    rng = np.random.default_rng(seed)
    rows = [
        (s, a, given * gain + rng.normal(0, 0.1), given * price + floor)
        for s, gain, price in zip(STATES.s, GAINS, PRICES, strict=True)
        for given, a in enumerate(["none", "<gift>"])
        for _ in range(25)
    ]
    return pd.DataFrame(rows, columns=["s", "a", "r", "paid"])


def read(table, state="s", **roles):
    return fj.read_log(table, state=state, action="a", reward="r", spend="paid", **roles)


@pytest.mark.parametrize("model", ["auto", "rule"])
@pytest.mark.parametrize("budget", [0, 0.25, 0.75, 5])
def test_the_policy_is_the_best_of_all_within_the_budget(model, budget, tmp_path):
    plans = np.array([*itertools.product([0, 1], repeat=4)])
    best = max(plans[plans @ PRICES / 4 <= budget], key=lambda plan: plan @ GAINS)
    policy = fj.fit_log(read(campaign()), model=model, budget=budget)
    assert (policy.act(STATES) == "<gift>").tolist() == best.tolist()
    assert advised(policy, STATES)[1] == pytest.approx(best * GAINS, abs=0.1)
    assert policy.summary["expected_spend"] == pytest.approx(best @ PRICES / 4, abs=1e-3)
    assert_exported_alike(policy, STATES, tmp_path)


def test_the_spend_is_cross_fitted_evaluated_and_drawn(fit, command, tmp_path):
    out = fit(campaign().to_csv(index=False), f"{FLAGS} --budget 0.9 --folds 2")[1]
    assert json.loads(out)["spend"]["value"] == pytest.approx(0.75, abs=0.1)
    campaign(1).to_csv("new.csv", index=False)
    told = json.loads(command("report", "policy", "new.csv", "--out", "r.html", "--json")[1])
    spend, page = told["spend"], (tmp_path / "r.html").read_text()
    assert spend["low"] < spend["value"] == pytest.approx(0.75, abs=0.01)
    assert spend["logged"] == pytest.approx(1.5) and spend["high"] > 0.9
    assert spend["verdict"] == "about the budget"
    assert [x["action"] for x in told["baselines"]] == ["none"]
    assert sorted({*re.findall(r"Spending ([\d.]+)", page)}) == ["0.00", "0.25", "0.75", "2.75"]
    assert "<gift>" not in page
    assert "Past practice spent more than the budget" in page
    assert told["verdict"].endswith("but the log spent over the budget")
    out = command("report", "policy", "new.csv", "--out", "r.html", "--budget", "0.3")[1]
    assert "over the budget of 0.3" in out and "It spends over" in (tmp_path / "r.html").read_text()


def test_a_budget_counts_later_spending_with_its_discount(tmp_path):
    """Early help costs 1 and gains 3. Late help costs 4 and gains 4, which the discount halves."""
    rng, rows = np.random.default_rng(0), []
    for e, (early, late) in enumerate([*itertools.product([0, 1], repeat=2)] * 20):
        rows += [(e, "early", early, 3 * early, early), (e, "late", late, 4 * late, 4 * late)]
    table = pd.DataFrame(rows, columns=["e", "s", "a", "r", "paid"])
    log = read(table.assign(r=table.r + rng.normal(0, 0.01, len(table))), episode="e")
    states = pd.DataFrame({"s": ["early", "late"]})
    for budget, plan, value in ((3, [1, 1], 5), (1, [1, 0], 3), (0, [0, 0], 0)):
        policy = fj.fit_log(log, discount=0.5, budget=budget)
        assert policy.act(states).tolist() == plan
        assert advised(policy, states)[1][0] == pytest.approx(value, abs=0.02)
        assert_exported_alike(policy, states, tmp_path)


@pytest.mark.parametrize("model", ["auto", "linear"])
def test_a_budget_on_a_continuous_state_buys_the_greatest_gains(model, tmp_path):
    rng = np.random.default_rng(0)
    x, a = rng.random(1000), rng.integers(2, size=1000)
    table = {"x": x, "a": a, "r": a * x + rng.normal(0, 0.05, 1000), "paid": 2 * a}
    policy = fj.fit_log(read(table, "x"), model=model, budget=0.5)
    states = pd.DataFrame({"x": np.linspace(0, 1, 201)})
    assert (policy.act(states) == (states.x > 0.75)).mean() > 0.96
    assert_exported_alike(policy, states, tmp_path)


def test_a_budget_that_is_left_unspent_gets_a_warning():
    with pytest.warns(fj.FitWarning, match="spends only 0.75 of the `budget` of 2"):
        fj.fit_log(read(campaign()), budget=2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{FLAGS} --budget 0.5", "give from 1 to 3.75"),
        (f"{FLAGS} --budget nan", "finite number"),
        (f"{FLAGS} --budget 2 --model clone", "cannot keep to"),
        ("--state s --action a --reward r --budget 2", "needs --spend"),
    ],
)
def test_a_budget_that_cannot_be_kept_is_refused(fit, flags, message, tmp_path):
    code, _, err = fit(campaign(floor=1).to_csv(index=False), flags)
    assert code == 2 and message in err and not (tmp_path / "policy").exists()
