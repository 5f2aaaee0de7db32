"""Doses and prices."""

import json

import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from tests.logs.exported import assert_exported_alike
from tests.problems import advised

FLAGS = "--state x --action dose --reward r"
STATES = pd.DataFrame({"x": np.linspace(0.1, 0.9, 50)})


def doses(seed, rows=1500):
    """The best dose is 3 + 4x, which earns 0. The logger draws from 0 to 10."""
    rng = np.random.default_rng(seed)
    x, dose = rng.random(rows), rng.uniform(0, 10, rows)
    reward = rng.normal(0, 0.1, rows) - (dose - 3 - 4 * x) ** 2 / 10
    return pd.DataFrame({"x": x, "dose": dose, "r": reward})


def test_a_continuous_dose_is_fitted_evaluated_and_exported(fit, command, tmp_path):
    text = doses(0).to_csv(index=False)
    assert "add --amounts" in fit(text, FLAGS)[2]
    code, out, err = fit(text, f"{FLAGS} --amounts --folds 2")
    assert (code, err) == (0, "") and json.loads(out)["value"] == pytest.approx(0, abs=0.15)
    policy = fj.load("policy")
    assert np.abs(policy.act(STATES) - 3 - 4 * STATES.x).max() < 0.9
    doses(1).to_csv("new.csv", index=False)
    told = json.loads(command("report", "policy", "new.csv", "--out", "r.html", "--json")[1])
    assert told["value"] == pytest.approx(0, abs=0.1) and told["verdict"].startswith("better")
    assert_exported_alike(policy, STATES, tmp_path)


@pytest.mark.parametrize("model", ["auto", "rule"])
def test_the_policy_stays_within_the_amounts_of_similar_states(model, tmp_path):
    """More is always better, but the first half of the states never had over 4."""
    table = doses(0).assign(dose=lambda t: np.where(t.x < 0.5, 0.4, 1) * t.dose)
    table["r"] = table.dose + np.random.default_rng(1).normal(0, 0.5, len(table))
    log = fj.read_log(table, state="x", action="dose", reward="r", amounts=True)
    policy = fj.fit_log(log, model=model)
    low, high = policy.act({"x": [0.25, 0.75]})
    assert 3 < low < 4.5 and high > 8
    assert_exported_alike(policy, STATES, tmp_path)


def test_a_dose_is_chosen_for_what_it_earns_later():
    """A dose costs its square now, and earns 6 times itself at the next step. So 3 is best."""
    rng, e = np.random.default_rng(0), np.arange(750)
    first, second = rng.integers(7, size=(2, 750))
    early = {"e": e, "t": 0, "x": 0, "dose": first, "r": -(first**2)}
    late = {"e": e, "t": 1, "x": first, "dose": second, "r": 6 * first - second**2}
    table = pd.concat(map(pd.DataFrame, (early, late)))
    table["r"] += rng.normal(0, 0.1, len(table))
    log = fj.read_log(table, episode="e", step="t", state=["t", "x"], action="dose", reward="r")
    action, value = advised(fj.fit_log(log, amounts=True, discount=1), {"t": [0, 1], "x": [0, 3]})
    assert action.tolist() == [3, 0] and value == pytest.approx([9, 18], abs=1)


def test_many_dollar_amounts_get_a_hint_and_ids_do_not():
    n = np.arange(27 * 60)
    with pytest.warns(fj.FitWarning, match="27 different numbers.*add `amounts`"):
        fj.read_log({"a": 25 * (n % 27), "r": np.sin(n)}, action="a", reward="r")
    fj.read_log({"a": n % 27, "r": np.sin(n)}, action="a", reward="r")  # a warning would fail


@pytest.mark.parametrize(
    ("log", "flags", "message"),
    [
        ("a,r|1,0|high,1", "--action a", "line 3"),
        ("a,b,r|1,2,0", "--action a,b", "of one column"),
        ("|".join(["a,p,r", *(f"{n},0.5,1" for n in range(101))]), "--action a --propensity p",
         "round them to at most 100"),
    ],
    ids=["text", "two columns", "propensity"],
)  # fmt: skip
def test_amounts_that_cannot_be_used_are_refused(fit, log, flags, message):
    code, _, err = fit(log, f"{flags} --reward r --amounts")
    assert code == 2 and message in err
