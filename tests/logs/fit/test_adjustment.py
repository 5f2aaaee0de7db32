"""Confounders that the policy may not read."""

import json

import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from tests.logs.exported import assert_exported_alike

FLAGS = "--state tier --action offer --reward sold"


def seasons(rare=10):
    """Gifts went out in December, which adds 4. They lose 1 in tier a, and gain 1 in tier b."""
    rows = [
        (tier, season, offer, 4 * (season == "dec") + gain * (offer == "gift") + (-1) ** n / 4)
        for tier, gain in (("a", -1), ("b", 1))
        for season in ("dec", "may")
        for offer in ("gift", "none")
        for n in range(40 if (season == "dec") == (offer == "gift") else rare)
    ]
    return pd.DataFrame(rows, columns=["tier", "season", "offer", "sold"])


def test_adjusting_reverses_a_confounded_choice(fit, act, command, tmp_path):
    fit(text := seasons().to_csv(index=False), FLAGS)
    assert act("tier|a")[0][1][1] == "gift"
    code, out, err = fit(text, f"{FLAGS} --adjust season --folds 2")
    assert (code, err) == (0, "") and json.loads(out)["value"] == pytest.approx(2.5, abs=0.1)
    assert act("tier|a|b")[0][1:] == [["a", "none", "2"], ["b", "gift", "3"]]
    told = json.loads(command("report", "policy", "log.csv", "--out", "r.html", "--json")[1])
    assert told["value"] == pytest.approx(2.5, abs=0.02)
    assert [x["value"] for x in told["baselines"]] == pytest.approx([2, 2], abs=0.02)
    assert "allow for season" in (tmp_path / "r.html").read_text()
    assert_exported_alike(fj.load("policy"), pd.DataFrame({"tier": ["a", "b"]}), tmp_path)


def test_a_continuous_confounder_is_taken_out():
    rng = np.random.default_rng(0)
    x, heat = rng.uniform(-1, 1, (2, 2000))
    gift = rng.random(2000) < 0.5 + 0.4 * heat
    rows = {
        "x": x,
        "heat": heat,
        "a": 1 * gift,
        "r": 3 * heat + x * gift + rng.normal(0, 0.2, 2000),
    }
    log = fj.read_log(rows, state="x", adjust="heat", action="a", reward="r")
    values = fj.fit_log(log, model="adaptive").values({"x": [-0.5, 0.5]})
    assert (values[1] - values[0]).tolist() == pytest.approx([-0.5, 0.5], abs=0.1)


def test_a_confounder_that_fixes_the_action_gets_a_warning(fit):
    text = seasons(rare=0).to_csv(index=False)
    assert "all but fixes the action" in fit(text, f"{FLAGS} --adjust season")[2]
    assert "cannot be in both" in fit(text, f"{FLAGS} --adjust tier")[2]
