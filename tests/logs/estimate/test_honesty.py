"""Logs on which an evaluator can be falsely sure. Each test repeats its kind over seeds."""

import json

import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from fqi_jax.logs.estimate.evidence import Evidence
from fqi_jax.logs.estimate.target import TargetPolicy
from tests.logs.public import PUBLIC, needs_public_data

ROLES = {"state": "s", "action": "a", "reward": "r", "episode": "ep"}


def in_steps(**columns):
    """From arrays [episodes, steps]."""
    episodes, steps = columns["a"].shape
    flat = {name: np.broadcast_to(x, (episodes, steps)).ravel() for name, x in columns.items()}
    return flat | {"ep": np.arange(episodes).repeat(steps)}


def coin_flips(seed, delayed):
    """Action 1 pays 1. If `delayed`, it also costs 2 in the last row, which no state shows."""
    action = np.random.default_rng(seed).integers(2, size=(1000, 20))
    reward = action.astype(float)
    reward[:, -1] -= 2 * delayed * action.sum(1)
    return fj.read_log(in_steps(s=np.arange(20), a=action, r=reward), **ROLES)


@pytest.mark.parametrize("seed", range(5))
def test_the_logged_returns_expose_a_state_without_its_history(seed):
    fooled, sound = (fj.evaluate_log(lambda _: 1, coin_flips(seed, x), discount=1) for x in (1, 0))
    assert (fooled.obstacle, fooled.baselines) == ("history", [])
    assert fooled.verdict.startswith("cannot tell") and "history" in fooled.verdict
    assert (sound.value, sound.verdict) == (pytest.approx(20), "better than the logged policy")


def test_the_doubly_robust_interval_keeps_the_noise_of_a_late_outcome():
    def holds(seed):
        rng = np.random.default_rng(seed)
        action, reward = rng.integers(2, size=(300, 15)), np.zeros((300, 15))
        reward[:, -1] = action[:, -1] + 5 * rng.normal(size=300)
        log = fj.read_log(in_steps(s=np.arange(15), a=action, r=reward), **ROLES)
        found = fj.evaluate_log(lambda _: 1, log, discount=1)
        return found.doubly_robust_low < 1 < found.doubly_robust_high

    assert np.mean([holds(seed) for seed in range(60)]) >= 0.9


def test_the_luckiest_of_many_equal_actions_seldom_wins():
    def verdict(seed):
        rng = np.random.default_rng(seed)
        log = {"a": np.arange(3000) % 50, "r": rng.normal(size=3000)}
        found = fj.evaluate_log(lambda _: 0, fj.read_log(log, action="a", reward="r"))
        assert len(found.baselines) == 50
        return found.baseline_verdict.startswith("is worse"), found.baselines[0]["low"] > 0

    assert (np.mean([verdict(seed) for seed in range(15)], 0) <= 0.15).all()


def schools(seed, count, effect=0.0):
    rng = np.random.default_rng(seed)
    school, treated = np.arange(count).repeat(30), rng.permutation(count) % 2
    score = (effect * treated + rng.normal(size=count))[school] + rng.normal(size=len(school))
    log = {"school": school, "a": treated[school], "r": score}
    return fj.read_log(log, action="a", reward="r", cluster="school")


@pytest.mark.parametrize("count", [8, 40])
def test_a_sham_programme_in_a_trial_by_school_is_seldom_called_better(count):
    found = [fj.evaluate_log(lambda _: 1, schools(seed, count)) for seed in range(100)]
    assert np.mean([x.verdict.startswith("better") for x in found]) <= 0.05
    assert 0.9 <= np.mean([x.low < 0 < x.high for x in found]) < 1
    assert fj.evaluate_log(lambda _: 1, schools(0, 2 * count, effect=5)).verdict.startswith(
        "better"
    )


def test_folds_and_resamples_go_by_cluster():
    log = schools(0, 40)
    plain, resampled = (fj.evaluate_log(lambda _: 1, log, resamples=n) for n in (None, 200))
    assert resampled.high - resampled.low == pytest.approx(plain.high - plain.low, rel=0.25)
    folded = fj.cross_fit(log, 2)
    assert folded.logged_high - folded.logged_low > plain.logged_high - plain.logged_low
    with pytest.raises(ValueError, match="41 folds need as many clusters"):
        fj.cross_fit(log, 41)
    assert fj.evaluate_log(lambda _: 1, schools(0, 4)).obstacle == "episodes"
    with pytest.raises(ValueError, match="not the cluster in which its episode began"):
        fj.read_log({"ep": [1, 1], "s": [0, 1], "a": [0, 1], "r": [0, 1], "c": ["x", "y"]},
                    **ROLES, cluster="c")  # fmt: skip


def test_sampling_weights_count_once_whatever_their_scale():
    def estimate(seed, scale):
        rng = np.random.default_rng(seed)
        weight = rng.choice([1, 3], 200)
        log = {"a": np.arange(200) % 2, "r": weight + rng.normal(size=200), "w": scale * weight}
        log = fj.read_log(log, action="a", reward="r", weight="w", weight_kind="sampling")
        return fj.evaluate_log(lambda _: 1, log)

    found = [estimate(seed, 100) for seed in range(100)]
    assert 0.9 <= np.mean([x.low < 2.5 < x.high for x in found]) < 1
    assert estimate(0, 0.015).high == pytest.approx(found[0].high)


def test_whole_weights_are_said_to_be_a_survey_s_beside_json_too(command):
    rows = {"a": np.arange(40) % 2, "r": np.arange(40) % 3, "w": 250, "rule": 1}
    pd.DataFrame(rows).to_csv("log.csv", index=False)
    flags = [
        "evaluate",
        "log.csv",
        "--rule=rule",
        "--action=a",
        "--reward=r",
        "--weight=w",
        "--json",
    ]
    assert "--weight-kind counts" in command(*flags)[2]
    assert "--weight-kind" not in command(*flags, "--weight-kind=sampling")[2]


def test_each_group_gets_its_own_gain(command):
    rng = np.random.default_rng(0)
    group, action = (
        rng.choice(["north", "south", "tiny"], 4000, p=[0.6, 0.397, 0.003]),
        rng.integers(2, size=4000),
    )
    reward = action * np.where(group == "north", 1, -1) + rng.normal(size=4000)
    pd.DataFrame({"g": group, "a": action, "r": reward, "rule": 1}).to_csv("log.csv", index=False)
    flags = "evaluate log.csv --rule rule --state g --action a --reward r --json --by"
    north, south, tiny = json.loads(command(*flags.split(), "g")[1])["groups"]
    assert north["low"] < 0.5 < north["high"] < north["low"] + 0.2
    assert south["low"] < -0.5 < south["high"] and south["episodes"] == (group == "south").sum()
    assert north["verdict"].startswith("better") and "worse than" in south["verdict"]
    assert tiny["verdict"].startswith("cannot tell")
    code, _, message = command(*flags.split(), "r")
    assert code == 2 and "the limit is 50" in message


@pytest.mark.parametrize("in_state", [False, True])
def test_a_group_is_judged_by_its_own_rows_though_the_state_lacks_it(in_state):
    rng = np.random.default_rng(1)
    group, action = rng.integers(2, size=(2, 4000))
    log = {"g": group, "a": action, "r": action * (2 * group - 1) + rng.normal(size=4000)}
    log = fj.read_log(log, state="g" if in_state else None, action="a", reward="r", by="g")
    harmed, helped = fj.evaluate_log(lambda _: 1, log).groups
    assert harmed["low"] < -0.5 < harmed["high"] < 0 < helped["low"] < 0.5 < helped["high"]


def test_a_group_keeps_the_whole_logs_labels_actions_and_kind_of_weights():
    rng = np.random.default_rng(0)
    group, action = np.arange(2000) % 2, rng.choice(["A", "B"], 2000)
    log = {
        "g": group, "s": np.where(group, "other", "1"), "w": np.where(group, 62.5, 100),
        "a": np.where(group & (rng.random(2000) < 0.3), "C", action),
        "r": (action == "A") + rng.normal(size=2000),
    }  # fmt: skip
    log = fj.read_log(log, state="s", action="a", reward="r", weight="w", by="g", categorical="s")
    found = fj.evaluate_log(
        lambda f: np.where((f.s == "1").to_numpy()[:, None], [1.0, 0, 0], [0, 1, 0]), log
    )
    first = found.groups[0]
    assert first["low"] < 0.5 < first["high"]
    assert 0.1 < first["high"] - first["low"] < 0.3


def test_episodes_of_no_weight_are_no_evidence():
    log = {"a": np.arange(200) % 2, "r": np.arange(200) % 2, "w": 1 * (np.arange(200) < 15)}
    with pytest.warns(fj.FitWarning, match="20 episodes, not 15"):
        found = fj.evaluate_log(lambda _: 1, fj.read_log(log, action="a", reward="r", weight="w"))
    assert found.obstacle == "episodes"


def walk(seed, up):
    """A position that is pulled back to 0 and moved by the action. Height is rewarded."""
    rng = np.random.default_rng(seed)
    action = np.where(rng.random((100, 40)) < up, 1, -1)
    place = np.zeros((100, 41))
    for step in range(40):
        place[:, step + 1] = 0.9 * place[:, step] + action[:, step] + 0.1 * rng.normal(size=100)
    reward = place[:, :-1] + 0.3 * rng.normal(size=action.shape)
    log = in_steps(s=place[:, :-1], n=place[:, 1:], a=action, r=reward)
    return fj.read_log(log, **ROLES, next_state="n", max_steps=40)


def test_a_policy_that_leaves_the_log_cannot_be_judged():
    """Going up for ever leads to 10. One logger hardly passes 0, and the other is often there."""
    lost, found = (fj.evaluate_log(lambda _: 1, walk(0, up), discount=0.9) for up in (0.25, 0.8))
    assert (lost.obstacle, lost.off_support > 0.3) == ("support", True)
    assert (found.obstacle, found.off_support < 0.05) == ("", True)
    assert found.low < 10 * (1 / 0.1 - 1 / (1 - 0.81)) < found.high
    assert [x["method"].split()[0] for x in found.estimators] == ["LSTD", "networks", "forest"]


def test_simulated_paths_keep_the_time_and_end_when_the_episodes_do():
    """The week matters so little that the nearest rows are often from another."""
    rng, week = np.random.default_rng(0), np.arange(20)
    noise = {name: rng.normal(size=(60, 20)) for name in "xy"}
    reward = noise["x"] + noise["y"] + rng.normal(size=(60, 20))
    columns = in_steps(week=week, **noise, a=rng.integers(2, size=(60, 20)), r=reward)
    log = fj.read_log(columns, **ROLES | {"state": ["week", "x", "y"]})
    asked = []

    def ask(states, source):
        asked.append(set(states.states[0]))
        return TargetPolicy(np.zeros((len(source), 1), int), np.ones((len(source), 1)))

    paths = Evidence(log, 1, 0).paths.simulated(ask)
    assert asked == [{x} for x in week] and not paths.rest.any()


def test_returns_that_never_end_cannot_be_judged():
    assert fj.evaluate_log(lambda _: 1, walk(0, 0.8), discount=1).obstacle == "endless"


def test_a_function_may_know_only_the_logged_states():
    log = walk(0, 0.8)
    known, anywhere = (
        fj.evaluate_log(lambda _, x=x: x, log, discount=0.9) for x in (np.ones(log.size, int), 1)
    )
    assert (known.value, known.off_support) == (anywhere.value, anywhere.off_support)


def test_the_forest_keeps_apart_like_states_that_allow_different_actions():
    """The likeliest action is always A. The other is worth 1 or -1, equally often."""
    rng, shape = np.random.default_rng(0), (1500, 2)
    other, x, y = rng.choice(["B", "C"], shape), *rng.integers(12, size=(2, *shape))
    action = np.where(rng.random(shape) < 0.5, "A", other)
    log = in_steps(
        x=x,
        y=y + np.array([0, 12]),
        a=action,
        r=1.0 * (action == "B") - (action == "C"),
        legal=np.char.add("A|", other),
    )
    log = fj.read_log(log, **ROLES | {"state": ["x", "y"]}, allowed="legal")

    def policy(frame):
        return {"A": 0.6, **{x: 0.4 * frame.legal.str.endswith(x) for x in "BC"}}

    forest = fj.evaluate_log(policy, log, discount=0.9).estimators[0]
    assert (forest["method"], forest["value"]) == ("forest", pytest.approx(0, abs=0.04))


def test_where_states_recur_their_own_rows_give_the_exact_value():
    """A grid of 900 cells whose far corner pays 1, with too few rows for `auto` to take a table."""
    rng = np.random.default_rng(0)
    place, action = rng.integers(30, size=(2, 12_000)), rng.integers(2, size=12_000)
    after = np.minimum(place + (action == np.arange(2)[:, None]), 29)
    done = (after == 29).all(0)
    log = dict(zip("xyuv", [*place, *after], strict=True))
    log |= {"a": action, "r": 1 * done, "done": done, "ep": np.arange(12_000)}
    log = fj.read_log(
        log, state=["x", "y"], next_state=["u", "v"], action="a", reward="r", episode="ep",
        terminal="done",
    )  # fmt: skip
    found = fj.evaluate_log(lambda s: 1 * (s.y < s.x), log, discount=0.95)
    exact = (0.95 ** np.maximum(57 - place.sum(0), 0)).mean()
    assert found.estimators[0]["method"] == "forest"
    assert found.value == pytest.approx(exact, abs=0.005)
    assert 0 <= found.low < exact < found.high <= 1


@pytest.mark.parametrize("kind", ["grams", "labels"])
def test_states_that_are_strange_to_the_policy_are_named(kind):
    def rows(seed, strange):
        rng = np.random.default_rng(seed)
        weight, action = rng.normal(70, 5, 600).round(), rng.integers(2, size=600)
        state = weight * (1000 if strange else 1)
        if kind == "labels":
            state = np.char.add("new" if strange else "old", (weight > 70).astype(str))
        return {"s": state, "a": action, "r": action + 0.1 * rng.normal(size=600)}

    log = fj.read_log(rows(0, False), state="s", action="a", reward="r")
    policy = fj.fit_log(log, model="linear" if kind == "grams" else "auto")
    with pytest.warns(fj.FitWarning, match="600 of the log's 600 states"):
        found = fj.evaluate_log(policy, rows(1, True))
    assert (found.obstacle, found.unsupported) == ("strange", 1)


@pytest.mark.filterwarnings("ignore::fqi_jax.FitWarning")
def test_a_state_that_fixes_the_action_cannot_tell():
    rng = np.random.default_rng(0)
    dose, change = rng.uniform(10, 100, 1000), rng.choice([-1, 0, 1], 1000)
    log = {"old": dose, "new": dose + change, "a": change, "r": change + rng.normal(size=1000)}
    log = fj.read_log(log, state=["old", "new"], action="a", reward="r", accept="state-leak")
    assert fj.evaluate_log(lambda _: 1, log).obstacle == "determined"


def test_no_interval_leaves_the_possible_returns():
    rng = np.random.default_rng(0)
    action, reward = rng.integers(4, size=(25, 4)), np.zeros((25, 4))
    reward[:, -1] = rng.choice([-1, 1], 25, p=[0.2, 0.8])
    log = fj.read_log(in_steps(s=np.arange(4), a=action, r=reward), **ROLES)
    found = fj.evaluate_log(lambda _: 0, log, discount=1)
    assert found.high == found.doubly_robust_high == 1
    assert min(found.low, found.doubly_robust_low) >= -1
    assert found.improvement_high <= 1 - found.logged_low


@needs_public_data
def test_the_interval_for_the_buses_holds_the_cost_on_their_estimated_chain():
    log = fj.read_log(
        PUBLIC / "data/buses/buses.csv.gz", episode="bus", step="month", state="miles",
        next_state="next_miles", truncated="cut", action="action", cost="cost",
    )  # fmt: skip
    with pytest.warns(fj.FitWarning, match="TRAINING LOG"):
        found = fj.evaluate_log(fj.fit_log(log), log)
    assert found.low < 12.7 < found.high < found.low + 10
