"""What `auto` tries, and which candidate it takes."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from fqi_jax.logs.doubts import doubt
from fqi_jax.logs.estimate.statistic import Statistic
from fqi_jax.logs.fit import FitConfig, Shortlist
from fqi_jax.logs.fit.candidate import Fitted
from fqi_jax.logs.search import selection
from fqi_jax.logs.search.trials import Trial, halves
from tests.problems import value_iteration

DEFAULTS = FitConfig(discount=0.8)
RNG = np.random.default_rng(0)


def one_step(columns, **roles):
    state = {f"s{i}": column for i, column in enumerate(columns)}
    table = state | {"a": np.arange(2000) % 2, "c": np.arange(2000.0), "g": np.arange(2000) % 41}
    return fj.read_log(table, state=list(state), action="a", cost="c", **roles)


@pytest.mark.parametrize(
    ("columns", "options", "names"),
    [
        ([RNG.integers(300, size=2000)], {}, "tabular clone"),
        ([RNG.integers(10**6, size=2000)], {}, "trees adaptive clone"),
        ([RNG.integers(300, size=2000).astype(str).astype(object) + "x"], {}, "tabular clone"),
        (RNG.choice(["p", "q"], (3, 2000)), {}, "tabular clone"),
        (RNG.choice(["p", "q", "r"], (6, 2000)), {}, "trees adaptive tabular clone"),
        (RNG.choice(["p", "q", "r"], (6, 2000)), {"min_count": 2}, "tabular"),
        (RNG.random((2, 2000)), {"iterations": 5}, "adaptive"),
        (RNG.random((2, 2000)), {"loss": "c51"}, "random-fourier"),
    ],
)
def test_the_shortlist_suits_the_log(columns, options, names):
    assert Shortlist(one_step(columns), DEFAULTS.but(**options)).names == tuple(names.split())


def test_halves_share_no_cluster_and_swap_roles_on_a_small_log():
    (train, test), swapped = halves(one_step(RNG.random((2, 2000)), cluster="g"), 0)
    assert swapped == (test, train)
    assert not set(train.cluster) & set(test.cluster)
    assert sorted([*train.cost, *test.cost]) == list(range(2000))


def test_a_half_may_lack_a_rare_action():
    rng = np.random.default_rng(0)
    state, action = rng.choice(["p", "q"], 400), rng.choice(["b", "c"], 400)
    action[0] = "a"
    log = {
        "s": state,
        "a": action,
        "c": 1.0 * ((action == "b") != (state == "p")) + (action == "a"),
    }
    policy = fj.fit_log(fj.read_log(log, state="s", action="a", cost="c"))
    assert list(policy.act([["p"], ["q"]])) == ["b", "c"]
    assert policy.summary["candidates"][0]["estimate"] == pytest.approx(0, abs=0.02)


def maze(rows=6400, side=16):
    """Certain moves between scrambled cells, which no smooth function can value."""
    rng, cells = np.random.default_rng(0), side**2
    ahead, cost = rng.integers(cells, size=(cells, 2)), rng.random((cells, 2))
    cell, steps = rng.integers(cells, size=rows // 16), []
    for _ in range(17):
        action = rng.integers(2, size=len(cell))
        step = {"x": cell // side, "y": cell % side, "a": action, "c": cost[cell, action]}
        steps.append(pd.DataFrame(step).assign(e=np.arange(len(cell))))
        cell = ahead[cell, action]
    steps[-1] = steps[-1].assign(a=np.nan, c=np.nan)
    exact = value_iteration(cost, np.eye(cells)[ahead], 0.8)
    return pd.concat(steps).sort_values("e", kind="stable").assign(done=0), exact


def test_a_table_wins_where_the_features_fail_and_the_command_says_so(command):
    log, exact = maze()
    log.to_csv("maze.csv", index=False)
    words = "fit maze.csv --episode e --state x,y --action a --cost c --terminal done --out p.fqi"
    code, out, _ = command(*words.split(), "--discount", "0.8", "--json")
    tried = {x["model"]: x for x in json.loads(out)["candidates"]}
    assert (code, [name for name, x in tried.items() if x["chosen"]]) == (0, ["tabular"])
    assert list(tried) == ["adaptive", "multi-step", "near-logger", "tabular", "clone"]
    assert tried["tabular"]["estimate"] == pytest.approx(exact.min(1).mean(), abs=0.15)
    assert tried["adaptive"]["estimate"] > tried["tabular"]["estimate"] + 0.2
    x, y = np.divmod(np.arange(256), 16)
    with pytest.warns(fj.FitWarning, match="5 of 256 states"):  # that no move leads to
        advice = fj.load("p.fqi").act({"x": x, "y": y}).astype(int)
    visits = np.bincount(16 * log.x + log.y, minlength=256)
    assert np.average(exact[np.arange(256), advice] - exact.min(1), weights=visits) < 0.01
    out = command(*words.split(), "--discount", "0.8")[1]
    assert "flatter the winner" in out and "(chosen)" in out and "not known yet" in out


def drift(seed=0, episodes=250):
    """Pushing towards 0 is best. The logger mostly pushes right while `z` is positive."""
    rng, steps = np.random.default_rng(seed), []
    x = rng.normal(size=episodes)
    for _ in range(4):
        z = rng.normal(size=episodes)
        right = np.where(rng.random(episodes) < 0.5, z > 0, rng.random(episodes) < 0.5)
        after = x + right - 0.5 + 0.1 * rng.normal(size=episodes)
        step = {"x": x, "z": z, "a": np.where(right, "right", "left"), "c": abs(after)}
        steps.append(pd.DataFrame(step).assign(e=np.arange(episodes)))
        x = after
    log = pd.concat(steps).sort_values("e", kind="stable")
    return fj.read_log(log, episode="e", state=["x", "z"], action="a", cost="c", horizon=4)


@pytest.mark.parametrize("model", ["auto", "trees", "multi-step", "near-logger", "clone"])
def test_each_candidate_can_be_asked_for_saved_and_evaluated(model, tmp_path):
    fj.save(tmp_path / "p.fqi", fj.fit_log(drift(), model=model, discount=0.8))
    policy = fj.load(tmp_path / "p.fqi")
    assert policy.summary["model"] == model.replace("auto", "adaptive")
    assert ("candidates" in policy.summary) == (model == "auto")
    probe = {"x": [1.2, 1.2, -1.2, -1.2], "z": [1, -1, 1, -1], "steps_left": [2] * 4}
    rights = [True, False] * 2 if model == "clone" else [False, False, True, True]
    assert list(policy.act(probe) == "right") == rights
    if model in ("trees", "near-logger"):
        assert fj.evaluate_log(policy, drift(1)).improvement_low > 0


def trial(estimate, simulated=None, predicted=None, unit=0):
    """In costs, with the logger at 10. Each gap has a standard error of 1."""

    def statistic(value, unit=unit):
        return Statistic(value, np.eye(4)[unit] * 0.5**0.5)

    simulated = estimate if simulated is None else simulated
    shortfall = statistic(simulated - (predicted or 0))
    return Trial(statistic(estimate), statistic(simulated), predicted, shortfall, statistic(10, 3))


@pytest.mark.parametrize(
    ("first", "near", "clone", "caution", "faults", "name", "note"),
    [
        ((5, 5, 5), (1,), (9,), None, [], "adaptive", None),
        ((5, 5, 5), (0.5,), (9,), None, [], "near-logger", None),
        ((5, 5, 5), (0, 4), (9,), None, [], "adaptive", None),  # the paths decide
        ((5, 5, 5), (9,), (5, 0), None, [], "clone", None),
        ((5, 5, 5), (3.5,), (9,), 2, [], "near-logger", None),
        ((5, 5, 5), (7,), (9,), None, ["adaptive"], "near-logger", "warned that it broke, so"),
        ((5, 5, 5), (7,), (9,), None, ["adaptive", "near-logger"], "clone", "it broke, so"),
        ((0, 9, -10), (8,), (9,), None, [], "near-logger", "predicts -10, where .* about 9, so"),
        ((0, 9, -10), (8, 8, -5), (3,), None, [], "clone", "predicts -10"),
        ((0, 9, -10), (8, 8, -15), (9,), None, [], "near-logger", "predicts -1[05]"),
        ((13, 11, 10), (13, 11), (9,), None, [], "clone", "trails the logger by 3 on"),
        ((0, 9, -10), (8,), (9,), 0, [], "adaptive", "do not trust its values"),
        ((9, 9, 8), (8,), (9,), None, [], "adaptive", None),  # the shortfall is within noise
    ],
)
def test_the_rule(monkeypatch, first, near, clone, caution, faults, name, note):
    trials = {"adaptive": trial(*first), "near-logger": trial(*near, unit=1)}
    trials["clone"] = trial(*clone, unit=2)
    shortlist = Shortlist(drift(), DEFAULTS.but(caution=caution))
    shortlist.names = tuple(trials)
    monkeypatch.setattr(selection, "_tried", lambda *_: trials)
    broke = [doubt("fit-status", finding="it broke")]
    monkeypatch.setattr(shortlist, "fit", lambda x: Fitted(None, {}, broke * (x in faults)))
    choice = selection.choose(shortlist)
    assert choice.name == name
    assert bool(choice.diagnostics) == bool(note)
    assert all(re.search(note, x.message) for x in choice.diagnostics)


@pytest.mark.parametrize(
    ("first", "lstd", "networks", "kept"),
    [
        ("neural", None, -1, True),
        ("neural", None, 1, False),
        ("neural", -10, 1, False),
        ("near-logger", None, 1, True),
        ("near-logger", None, 5, False),
        ("adaptive", None, -10, False),
        ("adaptive", 1, 5, True),
        ("adaptive", 5, -10, False),
    ],
)
def test_unbiased_estimators_have_the_last_word(monkeypatch, first, lstd, networks, kept):
    """It promises a gain of 20, of which the forest shows 2."""
    vouched = trial(8, 8, -10)._replace(
        by_lstd=lambda: lstd and trial(lstd).value, by_networks=lambda: trial(networks).value
    )
    trials = {first: vouched, "clone": trial(9, unit=2)}
    shortlist = Shortlist(drift(), DEFAULTS, tuple(trials))
    monkeypatch.setattr(selection, "_tried", lambda *_: trials)
    monkeypatch.setattr(shortlist, "fit", lambda x: Fitted(None, {}, []))
    choice = selection.choose(shortlist)
    assert choice.name == (first if kept else "clone")
    assert [x.code for x in choice.diagnostics] == ([] if kept else ["fallback"])
