import json

import gymnasium
import jax
import numpy as np
import pandas as pd
import pytest
import scipy.stats

import fqi_jax as fj
from fqi_jax.cli import main
from tests.logs.public import PUBLIC, needs_public_data

ROLES = {"state": "s", "action": "a", "reward": "r", "episode": "ep"}


def two_steps(seed, episodes=600, edge=0.3, good=0.5, numeric=False):
    """Each step pays 1 with chance 0.4, or 0.4 + `edge` under the action "good"."""
    rng = np.random.default_rng(seed)
    step, is_good = np.tile([0, 1], episodes), rng.random(2 * episodes) < good
    return {
        "ep": np.repeat(np.arange(episodes), 2),
        "s": step + 0.1 * rng.random(len(step)) if numeric else step,
        "a": np.where(is_good, "good", "bad"),
        "r": (rng.random(len(step)) < 0.4 + edge * is_good).astype(int),
    }


def fitted(log, **options):
    return fj.fit_log(fj.read_log(log, **ROLES), discount=0.5, **options)


@pytest.mark.parametrize(("numeric", "resamples"), [(False, None), (False, 60), (True, None)])
def test_a_held_out_estimate_matches_the_exact_value_and_its_error(numeric, resamples):
    held_out = two_steps(1, numeric=numeric)
    policy = fitted(two_steps(0, numeric=numeric), model="linear" if numeric else "auto")
    estimate = fj.evaluate_log(policy, held_out, resamples=resamples)
    assert estimate.low < 1.5 * 0.7 < estimate.high
    exact_half_width = 1.96 * np.sqrt(1.25 * 0.7 * 0.3 / 300)
    assert estimate.high - estimate.value == pytest.approx(exact_half_width, rel=0.25)
    assert estimate.logged_value == pytest.approx((held_out["r"].reshape(-1, 2) @ [1, 0.5]).mean())
    assert (estimate.unsupported, estimate.training_log) == (0, False)
    assert estimate.verdict == "better than the logged policy"
    assert estimate.matching_rows == (held_out["a"] == "good").sum()
    assert estimate.effective_rows == pytest.approx(300 * 1.5**2 / 1.25, rel=0.1)
    assert estimate.doubly_robust_low < 1.5 * 0.7 < estimate.doubly_robust_high
    good, bad = estimate.baselines
    assert (good["action"], good["value"]) == ("good", pytest.approx(estimate.value, abs=0.01))
    assert bad["low"] < 1.5 * 0.4 < bad["high"]
    assert estimate.baseline_verdict.startswith("does not beat always doing 'good'")


@pytest.mark.parametrize("numeric", [False, True])
def test_unsupported_decisions_follow_the_log(numeric):
    held_out = two_steps(1, numeric=numeric)
    held_out["a"][1::2], held_out["r"][1::2] = "bad", 0
    estimate = fj.evaluate_log(lambda _: "good", fj.read_log(held_out, **ROLES), discount=0.5)
    first = held_out["r"][::2][held_out["a"][::2] == "good"].mean()
    assert (estimate.value, estimate.unsupported) == pytest.approx((first, 0.5), abs=0.02)
    assert estimate.verdict.startswith(
        "cannot tell from this log: the log lacks the policy's action"
    )


@pytest.mark.parametrize(("waits", "value"), [(1, 1), (30, 0)])
def test_only_many_rows_show_that_a_loop_never_ends(waits, value):
    rows = [{"ep": 0, "s": 0, "a": "wait", "r": 5}, {"ep": 1, "s": 0, "a": "go", "r": 1}]
    policy = fj.fit_log(fj.read_log(rows, **ROLES), discount=1)
    held_out = [{"ep": ep, "s": 0, "a": "wait", "r": 0} for ep in range(waits)]
    held_out += [{"ep": ep, "s": 0, "a": "go", "r": 1} for ep in range(40)]
    held_out.sort(key=lambda row: row["ep"])
    estimate = fj.evaluate_log(policy, held_out, resamples=2)
    assert (estimate.value, estimate.unsupported) == pytest.approx((value, value), abs=1e-3)


def test_the_logged_value_completes_episodes_that_timed_out():
    log = {"ep": np.arange(40), "s": [0] * 40, "n": [0] * 40, "a": [0] * 40, "r": [1] * 40}
    roles = ROLES | {"next_state": "n", "max_steps": 1}
    estimate = fj.cross_fit(fj.read_log(log, **roles), 2, discount=0.5, resamples=2)
    assert (estimate.value, estimate.logged_value) == pytest.approx((2, 2), abs=1e-3)
    assert estimate.verdict == "no evidence of improvement"


def test_cross_fitting_finds_nothing_in_noise_where_the_training_log_does():
    log = two_steps(0, edge=0)
    log["s"] += 2 * np.random.default_rng(1).integers(30, size=1200)
    with pytest.warns(fj.FitWarning, match="TRAINING LOG"):
        optimistic = fj.evaluate_log(fitted(log), log, resamples=20)
    assert optimistic.low > 1.5 * 0.4
    assert optimistic.verdict == "no evidence of improvement"
    honest = fj.cross_fit(fj.read_log(log, **ROLES), 3, discount=0.5, resamples=20)
    assert honest.low < 1.5 * 0.4 < honest.high
    assert honest.verdict == "no evidence of improvement"


def test_other_folds_and_resamples_compile_nothing_new():
    log = two_steps(0)
    log["s"] += 2 * np.random.default_rng(1).integers(100, size=1200)
    log["ep"] = np.cumsum(np.random.default_rng(2).random(1200) < 0.5)
    log = fj.read_log(log, **ROLES)
    fj.cross_fit(log, 4, discount=0.5, resamples=2)
    with jax.no_tracing():
        fj.cross_fit(log, 4, discount=0.5, resamples=3, seed=1)


def test_episodes_of_a_fixed_length_are_evaluated_by_step():
    train, held_out = (two_steps(seed, 5000, edge=0) | {"s": [0] * 10_000} for seed in (0, 1))
    with pytest.warns(fj.FitWarning, match="`horizon=2`"):
        policy = fj.fit_log(fj.read_log(train, **ROLES), discount=0.9)
    estimate = fj.evaluate_log(policy, held_out)
    assert estimate.low < 1.9 * 0.4 < estimate.high < estimate.low + 0.06
    assert estimate.verdict == "no evidence of improvement"


def test_intervals_cover_at_their_rate():
    def holds(seed):
        log = fj.read_log(two_steps(seed, 150, good=0.3), **ROLES)
        estimate = fj.evaluate_log(lambda _: "good", log, discount=0.5)
        return estimate.low < 1.5 * 0.7 < estimate.high

    assert 0.91 < np.mean([holds(seed) for seed in range(200)]) < 0.99


@pytest.mark.parametrize("clicks", [0, 2])
def test_rare_events_get_the_width_that_their_counts_call_for(clicks):
    action = np.arange(79 * 20) % 20
    log = {"a": action, "r": np.isin(np.arange(len(action)), [1, 2, 3, 4, 5, *[0, 20][:clicks]])}
    estimate = fj.evaluate_log(lambda _: 0, fj.read_log(log, action="a", reward="r"))
    wilson = scipy.stats.binomtest(clicks, 79).proportion_ci(method="wilson")
    assert estimate.value == pytest.approx(clicks / 79)
    assert 0 <= estimate.low <= wilson.low
    assert estimate.high == pytest.approx(wilson.high, rel=0.1)
    assert (estimate.matching_rows, estimate.verdict) == (79, "no evidence of improvement")


def test_a_policy_that_loses_to_a_fixed_action_is_told_so():
    rng = np.random.default_rng(0)
    kind, action = rng.integers(2, size=6000), rng.integers(3, size=6000)
    log = {"s": kind, "a": action, "r": rng.random(6000) < np.array([0.1, 0.45, 0.6])[action]}
    log = fj.read_log(log, state="s", action="a", reward="r")
    estimate = fj.evaluate_log(lambda frame: frame["s"] + 1, log, against=lambda _: 2)
    assert estimate.verdict == "better than the logged policy, but worse than always doing 2"
    paired = estimate.against
    assert paired["difference_low"] < -0.075 < paired["difference_high"]
    assert paired["verdict"] == "worse than the other"
    # They differ only for half of the rows, each seen under either action 1,000 times.
    error = 0.5 * np.sqrt((0.45 * 0.55 + 0.6 * 0.4) / 1000)
    assert paired["difference_high"] - paired["difference"] == pytest.approx(1.96 * error, rel=0.1)


@pytest.mark.parametrize("form", [np.array, lambda x: pd.DataFrame(x, columns=["bad", "good"])])
def test_a_function_may_give_probabilities(form):
    log = fj.read_log(two_steps(0, 5000), **ROLES)
    estimate = fj.evaluate_log(lambda x: form([[0.2, 0.8]] * len(x)), log, discount=0.5)
    assert estimate.low < 1.5 * (0.4 + 0.8 * 0.3) < estimate.high < estimate.low + 0.05
    for words, answer in {"sum to 1": form([[0.2, 0.2]] * 10_000), "none of the": "?"}.items():
        with pytest.raises(ValueError, match=words):
            fj.evaluate_log(lambda _, answer=answer: answer, log)


def confounded(seed, rows=4000):
    """The logger mostly shows the banner to the eager, whom the log does not mark."""
    rng = np.random.default_rng(seed)
    eager = rng.random(rows) < 0.5
    banner = rng.random(rows) < np.where(eager, 0.9, 0.1)
    click = rng.random(rows) < 0.3 + 0.4 * eager - 0.15 * banner
    chance = np.where(banner == eager, 0.9, 0.1)
    return {
        "a": np.where(banner, "banner", "plain"),
        "p": chance,
        "r": click,
        "rule": ["banner"] * rows,
    }


def test_propensities_correct_the_fit_and_the_estimate(command):
    roles = {"action": "a", "reward": "r"}
    assert fj.fit_log(fj.read_log(confounded(0), **roles)).act([{"x": 0}]) == ["banner"]
    policy = fj.fit_log(fj.read_log(confounded(0), **roles, propensity="p"))
    assert policy.values([{"x": 0}]).loc[0].tolist() == pytest.approx([0.35, 0.5], abs=0.04)
    fj.save("policy", policy)
    pd.DataFrame(confounded(1)).to_csv("log.csv", index=False)
    flags = "--rule rule log.csv --action a --reward r --propensity p --against policy --json"
    found = json.loads(command("evaluate", *flags.split())[1])
    assert found["low"] < 0.35 < found["high"] < found["logged_value"]
    assert found["doubly_robust_low"] < 0.35 < found["doubly_robust_high"]
    assert found["against"]["low"] < 0.5 < found["against"]["high"]
    assert [line["action"] for line in found["baselines"]] == ["plain", "banner"]


def test_a_state_that_leaves_something_out_cannot_tell():
    """The second step pays for a first action that the state does not remember."""
    log = two_steps(0, 5000, edge=0)
    log["r"][1::2] = log["a"][::2] == "bad"
    log["r"][::2] = 0
    estimate = fj.evaluate_log(lambda _: "good", fj.read_log(log, **ROLES), discount=1)
    assert (estimate.value, estimate.doubly_robust) == pytest.approx((0.5, 0), abs=0.03)
    assert "estimates disagree" in estimate.verdict


def test_weights_count_as_rows():
    counted = {"a": list("xxyy"), "r": [1, 0, 1, 0], "n": [10, 90, 30, 70]}
    every = {name: np.repeat(counted[name], counted["n"]) for name in "ar"}
    short, long = (
        fj.evaluate_log(lambda _: "y", fj.read_log(log, action="a", reward="r", **weights))
        for log, weights in ((counted, {"weight": "n", "weight_kind": "counts"}), (every, {}))
    )
    for name in ("value", "low", "high", "improvement_low", "effective_rows", "agreement"):
        assert getattr(short, name) == pytest.approx(getattr(long, name))
    assert short.verdict == long.verdict == "better than the logged policy"


def test_one_long_episode_is_cut_into_blocks():
    log = two_steps(0, 2000) | {"ep": [1] * 4000}
    log = fj.read_log(log, **ROLES, max_steps=4000)
    with pytest.warns(fj.FitWarning, match="cut into blocks"):
        estimates = (
            fj.evaluate_log(lambda _: "good", log, discount=0.5),
            fj.cross_fit(log, 2, discount=0.5),
        )
    for estimate in estimates:
        assert estimate.low < 2 * 0.7 < estimate.high < estimate.low + 0.2
        assert (estimate.episodes, estimate.verdict) == (1, "better than the logged policy")


@pytest.mark.quick
def test_the_commands_report_and_recognise_part_of_the_training_log(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(two_steps(0))
    frame.to_csv("log.csv", index=False)
    frame[400:800].to_json("part.jsonl", orient="records", lines=True)
    flags = [f"--{role}={name}" for role, name in ROLES.items()]
    assert main(["fit", "log.csv", *flags, "--out=p", "--folds=2", "--resamples=10"]) == 0
    assert "better than the logged policy" in capsys.readouterr().out
    assert main(["evaluate", "p", "part.jsonl", "--json", "--resamples=10"]) == 0
    out, err = capsys.readouterr()
    report = json.loads(out)
    assert report["logged_value"] < report["low"] < report["value"] < report["high"]
    assert "TRAINING LOG" in err


def test_pessimism_beats_the_clinicians_on_icu_sepsis():
    pytest.importorskip("icu_sepsis")
    from experiments import sepsis

    logs = (fj.read_log(sepsis.clinicians_log(seed), **sepsis.ROLES) for seed in range(5))
    policies = (fj.fit_log(log, discount=1, pessimism=0.1) for log in logs)
    assert np.mean([sepsis.exact_survival(policy) for policy in policies]) >= 0.8


@needs_public_data
@pytest.mark.filterwarnings("ignore:.*lie outside the log")
def test_acrobot_reaches_the_goal_within_113_steps():
    log = fj.read_log(
        PUBLIC / "data/acrobot/acrobot_dataset.csv",
        state=[f"state_feature_{i}" for i in range(6)], action="action", reward="reward",
        episode="episode_id", step="transition_number", max_steps=500,
    )  # fmt: skip
    assert (len(log.cost), log.terminal.sum()) == (9804, 17)
    with pytest.warns(fj.FitWarning, match="the near-logger fit is taken"):
        policy, env = fj.fit_log(log), gymnasium.make_vec("Acrobot-v1", 100)
    obs, going, steps = env.reset(seed=0)[0], np.ones(100, bool), 0
    while going.any():
        obs, _, terminal, timed_out, _ = env.step(policy.act(obs))
        steps, going = steps + going.mean(), going & ~terminal & ~timed_out
    assert steps <= 113


@pytest.mark.parametrize("actions", [2, 6])
def test_the_logger_is_estimated_among_the_allowed_actions(actions):
    """The best allowed action earns its number. With six actions, the masks are many."""
    rng = np.random.default_rng(0)
    masks = (rng.random((20_000, actions)) < 0.5) | (np.arange(actions) == 0)
    taken = np.where(masks, rng.random(masks.shape), -1).argmax(1)
    legal = ["|".join(map(str, np.flatnonzero(mask))) for mask in masks]
    log = fj.read_log(
        {"a": taken, "r": taken, "legal": legal}, action="a", reward="r", allowed="legal"
    )
    estimate = fj.evaluate_log(lambda s: [cell[-1] for cell in s.legal], log)
    assert estimate.low < (masks * np.arange(actions)).max(1).mean() < estimate.high
    assert estimate.high - estimate.low < 0.1


def test_the_loggers_own_actions_are_no_improvement():
    rows = {"a": ["x"] * 900 + ["y"] * 100, "r": [0] * 900 + [1] * 100}
    estimate = fj.evaluate_log("a", fj.read_log(rows, action="a", reward="r", rule="a"))
    assert estimate.value == pytest.approx(0.1)
    assert estimate.verdict == "no evidence of improvement"


def test_scattered_training_rows_are_recognised_and_other_counts_are_not():
    def rows(seed):
        rng = np.random.default_rng(seed)
        return pd.DataFrame({"a": rng.integers(2, size=200), "r": rng.random(200).round(3), "n": 1})

    policy = fj.fit_log(
        fj.read_log(rows(0), action="a", reward="r", weight="n", weight_kind="counts")
    )
    with pytest.warns(fj.FitWarning, match="TRAINING LOG"):
        assert fj.evaluate_log(policy, rows(0).sample(120, random_state=0)).training_log
    assert not fj.evaluate_log(policy, pd.concat(map(rows, range(1, 9)))).training_log
    recounted = fj.evaluate_log(policy, rows(0).assign(n=3))
    assert not recounted.training_log
    assert recounted.matching_rows == round(600 * recounted.agreement)


def test_a_horizon_may_come_with_the_other_policy_and_late_starts_are_named():
    def rows(seed):
        rng, steps = np.random.default_rng(seed), np.arange(400)
        columns = {"e": steps // 2, "t": steps % 2, "s": steps % 2}
        return pd.DataFrame(columns | {"a": rng.integers(2, size=400), "r": rng.random(400)})

    roles = {"episode": "e", "step": "t", "state": "s", "action": "a", "reward": "r"}
    plain, timed = (fj.fit_log(fj.read_log(rows(0), **roles), horizon=h) for h in (None, 2))
    assert fj.evaluate_log(plain, rows(1), against=timed).against["difference"] == pytest.approx(0)
    with pytest.warns(fj.FitWarning, match="starts late in 1 episodes"):
        fj.read_log(rows(0)[1:], horizon=2, **roles)
