"""Estimates of policies that are far from the logger, against values from simulation."""

import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from fqi_jax.logs.estimate import obstacles
from fqi_jax.logs.estimate.statistic import Statistic

DISCOUNT, STEPS = 0.9, 50


def walks(rng, episodes, chance_of_right):
    """A small step either way, which pays more the further right it starts. Other columns wander,
    so that no leaf of the forest is narrow."""
    s, parts = rng.normal(size=(episodes, 4)), []
    for _ in range(STEPS):
        right = rng.random(episodes) < chance_of_right
        rows = pd.DataFrame(s, columns=[*"xuvw"])
        parts.append(rows.assign(e=range(episodes), a=right * 1, r=np.tanh(s[:, 0] / 2)))
        s = 0.95 * s + rng.normal(0, 0.3, s.shape) + np.outer(0.2 * right - 0.1, [1, 0, 0, 0])
    return pd.concat(parts).sort_values("e", kind="stable")


def test_the_networks_find_a_gain_that_the_forest_falls_short_of():
    rng = np.random.default_rng(0)
    truth = np.mean(
        walks(rng, 20_000, 1).r.to_numpy().reshape(-1, STEPS) @ DISCOUNT ** np.r_[:STEPS]
    )
    table = walks(rng, 400, 0.4).astype({"a": float})
    table.loc[(table.e != table.e.shift(-1)).to_numpy(), ["a", "r"]] = np.nan  # time-outs
    log = fj.read_log(table, episode="e", state=[*"xuvw"], action="a", reward="r")
    found = fj.evaluate_log(lambda _: 1, log, discount=DISCOUNT)
    by_method = {x["method"]: x for x in found.estimators}
    networks = by_method["networks with the forest"]
    assert networks["low"] < truth < networks["high"]
    assert abs(networks["value"] - truth) < abs(by_method["forest"]["value"] - truth)
    assert found.conclusion == "better"


def test_the_spread_of_a_few_fits_counts_with_its_own_freedom():
    alone = Statistic(0.0, np.zeros(100), fits=np.array([-1.0, -1, 1, 1]))
    assert alone.interval(100)[1] == pytest.approx(3.182 * (4 / 3) ** 0.5, rel=1e-3)  # Student's
    beside = Statistic(0.0, np.ones(100), fits=alone.fits)
    assert beside.interval(100)[1] == pytest.approx(1.984 * (100 + 4 / 3) ** 0.5, rel=1e-3)
    # Noise that two estimates share cancels in their gap. The spread of one's fits does not.
    assert (beside - Statistic(0.0, np.ones(100))).interval(100) == alone.interval(100)


@pytest.mark.parametrize(
    ("method", "interval", "disagree"),
    [
        ("networks with the forest", (5, 7), False),
        ("networks with the forest", (1, 3), True),
        ("forest", (1, 3), False),  # it falls short, towards the logger's 0
        ("forest", (7, 8), True),
        ("forest", (-2, -1), True),
    ],
)
def test_estimators_that_disagree_cannot_tell(method, interval, disagree):
    for both in ({"LSTD": (4, 6), method: interval}, {method: interval, "LSTD": (4, 6)}):
        assert bool(obstacles.of_estimators(both, 0)) == disagree


def test_single_decisions_are_not_judged_by_a_model_that_learnt_their_rows():
    """Ten classes, of which the logger mostly guesses one. The policy is always right."""
    rng = np.random.default_rng(0)
    centres, kind = rng.normal(0, 2, (50, 16)), rng.integers(50, size=3000)
    table = pd.DataFrame(centres[kind] + rng.normal(size=(3000, 16))).add_prefix("x")
    label = kind % 10
    action = np.where(rng.random(3000) < 0.3, rng.integers(10, size=3000), 0)
    log = table.assign(a=action, r=1.0 * (action == label), rule=label)
    found = fj.evaluate_log(
        "rule", fj.read_log(log, state=[*table], action="a", reward="r", rule="rule")
    )
    assert found.high == 1 and found.low > 0.9


def short_walks(**columns):
    table = walks(np.random.default_rng(0), 40, 0.5).reset_index(drop=True).assign(**columns)
    return fj.read_log(table, episode="e", state=[*"xuvw"], action="a", reward="r", **{
        role: role for role in ("weight", "propensity") if role in columns
    })  # fmt: skip


def test_episodes_of_no_weight_do_not_disturb_the_networks():
    def estimate(reward):
        log = short_walks(
            weight=lambda x: 1.0 * (x.e > 0), propensity=0.5, a=lambda x: x.a.mask(x.index == 3, 2),
            r=lambda x: x.r.mask(x.index == 5, reward),
        )  # fmt: skip
        found = fj.evaluate_log(lambda _: 1, log, discount=DISCOUNT).estimators
        return next(x for x in found if x["method"].startswith("networks"))

    plain, spoilt = estimate(0.0), estimate(1e6)
    assert plain["low"] < spoilt["value"] < plain["high"]


def test_swapping_two_policies_mirrors_their_difference():
    log, policies = short_walks(), [lambda _: 1, lambda s: 1 * (s.x > 0)]
    one, other = (
        fj.evaluate_log(x, log, against=y, discount=DISCOUNT).against
        for x, y in (policies, policies[::-1])
    )
    assert one["difference_low"] == pytest.approx(-other["difference_high"])
