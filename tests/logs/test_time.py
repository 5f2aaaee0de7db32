"""Logs that are extracts from something that still runs, and logs of vector environments."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from fqi_jax.logs.nuisance.regression import splits

pytestmark = pytest.mark.filterwarnings("ignore::fqi_jax.FitWarning")
ONE_STEP = {"action": "a", "reward": "r"}
PANEL = ONE_STEP | {"episode": "id", "step": "t"}
GYM = PANEL | {"state": "s", "next_state": "then", "terminal": "done", "truncated": "cut"}
LAKE = ["SSSSFF", "SSSSFH", "SSSSFF", "SSSSFG"]  # no first step ends an episode


def codes(found):
    return {x.code for x in found.diagnostics}


def days(chance_of_new, worth, seed=0, count=30, each=200):
    """Both arguments are functions of the day. `worth` also gets whether the action is new."""
    rng, day = np.random.default_rng(seed), np.repeat(np.arange(count), each)
    new = rng.random(len(day)) < chance_of_new(day)
    dates = (pd.Timestamp("2026-02-01") + pd.to_timedelta(day, "D")).strftime("%d/%m/%Y")
    reward = 1 * (rng.random(len(day)) < worth(day, new))
    return pd.DataFrame(
        {"date": dates, "a": np.where(new, "new", "old"), "r": reward, "rule": "new"}
    )


def judged(table, **options):
    return fj.evaluate_log("rule", fj.read_log(table, rule="rule", **ONE_STEP | options))


def test_the_calendar_is_the_step_or_the_only_full_column_of_dates():
    def calendar(table, **roles):
        return fj.read_log(table, **ONE_STEP | roles).summary().get("time")

    table = days(lambda _: 0.5, lambda *_: 0.5, each=4).assign(
        id=np.arange(120) % 4, t=np.arange(120) // 4
    )
    assert calendar(table) == calendar(table.assign(paid=table.date.where(table.r > 0))) == "date"
    dates = pd.to_datetime(table.date, dayfirst=True)
    week, key = dates.dt.strftime("%G-W%V"), dates.dt.strftime("%Y%m%d")
    assert calendar(pd.concat([week.rename("week"), table, key.rename("key")], axis=1)) == "date"
    assert calendar(table.drop(columns="date").set_index(dates.dt.to_period("D"))) == "date"
    assert calendar(table.assign(opened=table.date.to_numpy()[::-1])) is None
    assert calendar(table.assign(opened=table.date), time="opened") == "opened"
    plain = table.drop(columns="date")
    assert (calendar(plain, **PANEL), calendar(plain[plain.t >= plain.id], **PANEL)) == (None, "t")
    with pytest.raises(ValueError, match="`wait` needs `time`"):
        calendar(plain, wait=3)
    with pytest.raises(ValueError, match="could be read in two ways"):
        calendar(table[:40], wait=3)


def test_a_ramp_during_a_rise_does_not_reverse_the_verdict(tmp_path):
    table = days(lambda day: 0.1 + day / 50, lambda day, new: 0.2 + day / 50 - 0.06 * new)
    found = judged(table)
    assert found.conclusion is fj.Verdict.WORSE and found.low < 0.43 < found.high
    assert judged(table.drop(columns="date")).conclusion is fj.Verdict.BETTER
    fj.save(tmp_path / "p", fj.fit_log(fj.read_log(table, **ONE_STEP)))
    assert fj.load(tmp_path / "p").act(table[:1]) == "old"
    assert fj.evaluate_log(fj.load(tmp_path / "p"), table).training_log


def timed(table, each):
    """With each row at some second of its day."""
    day = np.arange(len(table)) // each + np.random.default_rng(99).random(len(table))
    return table.assign(date=pd.Timestamp("2026-02-01") + pd.to_timedelta(day, "D").round("s"))


@pytest.mark.parametrize("to_the_second", [False, True])
@pytest.mark.parametrize(
    ("is_good", "usually", "then"),
    [(lambda day: day % 7 > 4, 0.2, 0.7), (lambda day: day % 7 > 4, 0.08, 0.92),
     (lambda day: day % 25 < 3, 0.3, 0.8)],
)  # fmt: skip
def test_an_action_gains_nothing_by_being_commoner_on_good_days(
    is_good, usually, then, to_the_second
):
    table = days(
        lambda day: np.where(is_good(day), then, usually), lambda day, _: 0.2 + 0.6 * is_good(day),
        count=70, each=100,
    )  # fmt: skip
    found = judged(timed(table, 100) if to_the_second else table)
    assert "shares" in codes(found) and found.improvement_low < 0 < found.improvement_high
    assert judged(table.drop(columns="date")).improvement > found.improvement_high


def test_a_few_odd_days_in_a_year_are_adjusted_for_and_steady_shares_seldom():
    def adjusted(seed, usually, then):
        table = days(
            lambda day: np.where(day // 4 == 10 + 7 * seed, then, usually), lambda *_: 0.5,
            seed, count=365, each=20,
        )  # fmt: skip
        return "shares" in codes(fj.read_log(timed(table, 20), **ONE_STEP))

    assert all(adjusted(seed, 0.5, 0.95) for seed in range(10))
    assert sum(adjusted(seed, share, share) for seed in range(10) for share in (0.02, 0.5)) <= 2


def test_an_action_gains_nothing_by_being_commoner_in_good_hours():
    table = timed(days(lambda _: 0.5, lambda *_: 0.5, count=400, each=10), 10)
    evening, chance = table.date.dt.hour >= 18, np.random.default_rng(1).random((2, 4000))
    new, reward = chance < 0.3 + 0.4 * evening.to_numpy()
    found = judged(table.assign(a=np.where(new, "new", "old"), r=1 * reward))
    assert "shares" in codes(found) and found.improvement_low < 0 < found.improvement_high


def test_days_are_the_evidence_though_their_rows_are_timed_to_the_second():
    def verdict(seed):
        coin, luck = np.random.default_rng(100 + seed).random((2, 60))
        table = days(lambda day: coin[day] < 0.5, lambda day, _: luck[day], seed, 60, 100)
        return judged(timed(table, 100)).conclusion

    assert [verdict(seed) for seed in range(20)].count(fj.Verdict.UNCLEAR) >= 17


@pytest.mark.parametrize(
    "spelled",
    [lambda x: x.strftime("%d-%b-%y"), lambda x: x.strftime("%G-W%V"),
     lambda x: x.strftime("%Y%m%d"), lambda x: x.strftime("%Y%m%d").astype(int),
     lambda x: x.to_period("Q").astype(str), None],
)  # fmt: skip
def test_a_calendar_is_found_however_its_dates_are_written(spelled):
    dates = pd.to_datetime(["2024-01-01", "2024-04-01", "2024-07-01"]).repeat(4)
    table = pd.DataFrame({"a": np.arange(12) % 2, "r": np.arange(12)}, dates.rename("date"))
    if spelled:
        table = table.reset_index().assign(date=spelled(dates))
    log = fj.read_log(table, **ONE_STEP)
    assert log.calendar.column == "date" and np.unique(np.diff(log.time)).tolist() == [0, 91]


def test_a_switch_for_everyone_at_once_is_not_told_from_a_trend():
    found = judged(days(lambda day: day >= 15, lambda day, _: 0.2 + day / 50))
    assert found.obstacle == "determined" and "'date' fixes the action" in found.reason


def test_drift_withholds_the_verdict_and_a_half_life_follows_it(command):
    table = days(lambda _: 0.5, lambda day, new: np.where(new, np.where(day < 23, 0.6, 0.2), 0.4))
    found = judged(table)
    assert found.obstacle == "drift"
    assert [found.periods[at]["improvement"] for at in (0, -1)] == pytest.approx(
        [0.1, -0.1], abs=0.05
    )
    log = fj.read_log(table, **ONE_STEP)
    assert [fj.fit_log(log, half_life=x).act(table[:1])[0] for x in (None, 2)] == ["new", "old"]
    table.to_csv("log.csv", index=False)
    command("report", "log.csv", "--rule=rule", "--action=a", "--reward=r", "--out=r.html")
    assert "The gain by date" in Path("r.html").read_text()
    assert not judged(days(lambda _: 0.5, lambda _, new: 0.4 + 0.1 * new)).obstacle


def test_outcomes_that_come_late_need_a_wait():
    table = days(lambda _: 0.5, lambda day, new: np.where(new, 0.3, 0.5 * (day < 14)))
    assert judged(table).obstacle == "late-outcomes"
    found = judged(table, wait="16")
    assert found.episodes == 14 * 200 and found.conclusion is fj.Verdict.WORSE


def customers(seed=0, count=3000, months=6, leaving=0.2):
    """They join in any month, and pay 1 until they leave."""
    rng = np.random.default_rng(seed)
    joined, stay = rng.integers(months, size=count), rng.geometric(leaving, count)
    rows = [(i, joined[i] + k, k + 1 == stay[i]) for i in range(count) for k in range(stay[i])]
    table = pd.DataFrame(rows, columns=["id", "t", "done"]).query(f"t < {months}")
    return table.assign(a=rng.integers(2, size=len(table)), r=1.0)


@pytest.mark.parametrize("terminal", [None, "done"])
def test_an_extract_s_end_is_no_ending(terminal):
    log = fj.read_log(customers(), **PANEL, terminal=terminal)
    found = fj.evaluate_log(lambda _: 1, log, discount=0.95)
    assert found.logged_low < 1 / (1 - 0.95 * 0.8) < found.logged_high < found.logged_low + 0.5
    assert found.per_step is None


def test_a_last_period_that_is_only_partly_in_ends_nobody():
    log = fj.read_log(customers().query("t < 5 or id % 3 == 0"), **PANEL)
    found = fj.evaluate_log(lambda _: 1, log, discount=0.95)
    assert found.logged_low < 1 / (1 - 0.95 * 0.8) < found.logged_high < found.logged_low + 0.6


def test_mistyped_years_do_not_move_an_extract_s_end():
    table = customers().reset_index(drop=True)
    slips = table.index[table.t == 5][:8]
    log = fj.read_log(table.assign(t=table.t.mask(table.index.isin(slips), 17)), **PANEL)
    assert log.terminal.sum() == fj.read_log(table, **PANEL).terminal.sum()
    assert log.time.max() == 4


@pytest.mark.parametrize("ramp", [0, 0.8])
def test_growth_during_an_extract_is_no_gain(ramp):
    def gain(seed):
        rng, (unit, week) = np.random.default_rng(seed), np.indices((200, 10)).reshape(2, -1)
        new = rng.random(2000) < 0.5 + ramp * (week / 9 - 0.5)
        table = pd.DataFrame({"id": unit, "t": week, "a": 1 * new, "r": rng.normal(week / 5)})
        log = fj.read_log(table, **PANEL, time="t")
        return fj.evaluate_log(lambda _: 1, log, discount=0.9).improvement

    assert abs(np.mean([gain(seed) for seed in range(8)])) < 0.3


def test_a_dated_trial_that_pays_only_at_its_end_is_not_cut_off():
    table = pd.DataFrame({"id": np.arange(80) // 2, "t": ["2026-01-05", "2026-02-05"] * 40})
    log = fj.read_log(table.assign(a=table.id % 2, r=table.index % 2 * table.id), **PANEL)
    assert log.terminal.sum() == 40


def test_visits_that_one_action_spaces_out_give_it_no_gain():
    rng, rows = np.random.default_rng(0), []
    for i in range(4000):
        actions = rng.integers(2, size=rng.geometric(0.25))
        dates = rng.integers(120) + np.cumsum(np.append(0, np.where(actions, 28, 7)))
        rows += [(i, t, a) for t, a in zip(dates, actions, strict=False) if t < 120]
    table = pd.DataFrame([*rows, (-1, 900, 0)], columns=["id", "t", "a"]).assign(r=1.0)  # a slip
    found = fj.evaluate_log(lambda _: 1, fj.read_log(table, **PANEL), discount=0.9)
    assert found.improvement_low < 0 < found.improvement_high
    assert found.logged_low < 1 / (1 - 0.9 * 0.75) < found.logged_high


def test_a_cohort_whose_state_shows_its_stage_is_not_cut_off():
    table = pd.DataFrame({"id": np.arange(90) // 3, "stage": np.arange(90) % 3, "r": 1.0})
    table = table.assign(a=table.id % 2)
    table["t"] = np.array(["2026-01-05", "2026-02-05", "2026-03-05"])[table.stage]
    for options in {"state": "stage"}, {"horizon": 3}:
        assert fj.read_log(table, **PANEL | options).terminal.sum() == 30
    assert codes(fj.read_log(table, **PANEL)) >= {"cut-off"}
    # A month would look the same, unless some episodes reach the last stage sooner.
    assert "last-stage" in codes(fj.read_log(table, **PANEL, state="stage"))
    for waves in 2, 3:
        log = fj.read_log(table.assign(t=table.stage + table.id % waves), **PANEL, state="stage")
        assert log.terminal.sum() == 30 and "last-stage" not in codes(log)


@pytest.mark.parametrize("ending", [{"state": "stage"}, {"horizon": 3}, {"reward": "final"}])
def test_the_drop_outs_of_a_later_cohort_do_not_hide_the_last_stage(ending):
    person, stage = np.indices((200, 3)).reshape(2, -1)
    table = pd.DataFrame({"id": person, "stage": stage, "t": stage + person % 2, "r": 1.0 + stage})
    table = table.assign(a=person // 2 % 2, final=stage // 2).query("stage < 2 or id % 5")
    log = fj.read_log(table, **PANEL | ending)
    assert (len(log.cost), log.terminal.sum()) == (560, 200)
    assert not codes(log) & {"cut-off", "last-stage"}


def test_dates_that_the_actions_go_with_are_never_ignored(tmp_path):
    table = days(lambda day: 0.1 + day / 50, lambda day, new: 0.2 + day / 50 - 0.06 * new)
    other = table.date.sample(frac=1, random_state=0).to_numpy()
    flawed = (table.assign(date=table.date.mask(table.index == 9, x)) for x in (None, "NULL"))
    counted = (table.assign(date=x + table.index // 200) for x in (46_054, 1_769_904_000))
    for unclear in table.assign(joined=other), *flawed, *counted:
        unclear.to_csv(tmp_path / "log.csv", index=False)
        assert judged(tmp_path / "log.csv").obstacle == "unnamed-time"
    assert judged(table.assign(date_of_birth=other)).conclusion is fj.Verdict.WORSE


def test_a_gain_that_reverses_along_an_unclear_calendar_is_not_called_better():
    def with_a_blank_date(late_gain):
        table = days(lambda _: 0.5, lambda day, new: 0.4 + new * np.where(day < 22, 0.2, late_gain))
        return judged(table.assign(date=table.date.mask(table.index == 9)))

    assert with_a_blank_date(-0.2).obstacle == "unnamed-time"
    assert with_a_blank_date(0.2).conclusion is fj.Verdict.BETTER


@pytest.mark.parametrize(
    ("name", "step"),
    [("lifetime_value", 1), ("candidate", 1), ("spend_to_date", 1), ("response_time_ms", 4)],
)
def test_numbers_of_the_size_of_dates_are_no_calendar(name, step):
    table = days(lambda day: 0.1 + day / 50, lambda *_: 0.5).drop(columns="date")
    assert "unnamed-time" not in codes(judged(table.assign(**{name: 40_000 + step * table.index})))


@pytest.mark.parametrize("first", [3, 1997])
def test_a_handful_of_rows_on_another_day_is_no_fold(first):
    table = days(lambda _: 0.5, lambda _, new: 0.2 + 0.5 * new, count=1, each=2000)
    table["date"] = np.where(table.index < first, "2026-01-01", "2026-01-02")
    log = fj.read_log(table, **ONE_STEP)
    assert min(side.sum() for pair in splits(log, 5, 0) for side in pair) == 400


def test_one_bad_date_does_not_end_the_episodes_that_still_run():
    table = customers(count=300).reset_index(drop=True)
    table["date"] = ("2026-0" + (table.t + 1).astype(str) + "-01").mask(table.index == 9, "?")
    assert "unnamed-time" in codes(fj.read_log(table, **ONE_STEP, episode="id"))


def stores(seed, effect=0.0, count=40, weeks=60):
    rng = np.random.default_rng(seed)
    store, week = np.indices((count, weeks)).reshape(2, -1)
    coin, shock = rng.integers(2, size=weeks)[week], rng.normal(0, 1, weeks)[week]
    reward = 10 + effect * coin + shock + rng.normal(0, 1, len(week))
    return pd.DataFrame({"id": store, "t": week, "a": coin, "r": reward}).query("t >= id % 3")


def test_shocks_that_all_stores_share_make_the_weeks_the_evidence():
    def verdicts(effect):
        logs = (fj.read_log(stores(seed, effect), **PANEL) for seed in range(30))
        return [fj.evaluate_log(lambda _: 1, log) for log in logs]

    assert sum(x.conclusion is fj.Verdict.BETTER for x in verdicts(0)) <= 2
    found = verdicts(1)
    assert sum(x.conclusion is fj.Verdict.BETTER for x in found) >= 24
    assert sum(x.per_step["low"] < 11 < x.per_step["high"] for x in found) >= 26
    named = fj.read_log(stores(0, 1).assign(week=lambda x: x.t), **PANEL, cluster="week")
    assert fj.evaluate_log(lambda _: 1, named).low == pytest.approx(found[0].low)


@pytest.mark.parametrize(
    "table", [stores(0), customers(months=40, leaving=0.6), stores(0, weeks=4)]
)
def test_no_fold_learns_from_its_future(table):
    log = fj.read_log(table, **PANEL)
    pairs = splits(log, 3, 0)
    assert len(pairs) == min(3, table.t.max() - 1)
    for train, held in pairs:
        assert log.time[train].max() < log.time[held].min()
    assert np.isfinite(fj.cross_fit(log, 3, discount=0.9).logged_value)


def test_a_cohort_that_goes_through_its_stages_together_is_split_by_episode():
    table = pd.DataFrame({"id": np.arange(800) // 8, "t": np.arange(800) % 8})
    table = table.assign(a=np.random.default_rng(0).integers(2, size=800), r=lambda x: x.a)
    found = fj.cross_fit(fj.read_log(table, **PANEL, time="t", horizon=8), 2, discount=1)
    assert found.conclusion is fj.Verdict.BETTER and found.value == pytest.approx(8, abs=0.01)


def test_a_drop_out_s_first_step_is_evidence():
    rows = []
    for i in range(400):
        arm, worse = "xy"[i % 2], i // 2 % 10 < (7, 4)[i % 2]
        score = None if worse and i // 20 % 4 else 1 + 8 * (not worse)
        rows += (i, "start", arm, None), (i, "worse" if worse else "well", "wait", score)
    table = pd.DataFrame(rows, columns=["id", "s", "a", "y"])
    policy = fj.fit_log(fj.read_log(table, episode="id", state="s", action="a", outcome="y"))
    assert policy.values([["start"]]).iloc[0][["x", "y"]].tolist() == pytest.approx([3.4, 5.8])


@pytest.mark.parametrize("recurring", [True, False])
def test_blank_rewards_that_the_state_explains_leave_the_value_as_it_was(recurring):
    rng = np.random.default_rng(0)
    state = rng.integers(2, size=4000) + (not recurring) * rng.normal(0, 0.1, 4000)
    table = pd.DataFrame({"s": state, "a": rng.choice(["new", "old"], 4000), "rule": "new"})
    table["r"] = 10 * state + rng.normal(size=4000)
    found = judged(table.assign(r=table.r.mask(rng.random(4000) < 0.4 * state)), state="s")
    assert codes(found) == {"blank-rewards"} and found.low < 5 < found.high < found.low + 0.5
    lopsided = table.assign(r=table.r.mask((table.a == "new") & (table.r < 0)))
    assert judged(lopsided, state="s").obstacle == "dropout"
    with pytest.raises(ValueError, match="the value is missing"):  # it may well mean 0
        judged(table.assign(r=table.r.mask(table.s < 0.5)), state="s")


def played(name, mode, steps=400, count=4, **options):
    """The rows as a loop over a vector environment logs them; and the true transitions."""
    envs = gymnasium.vector.SyncVectorEnv(
        [lambda: gymnasium.make(name, **options)] * count, autoreset_mode=mode
    )
    envs.action_space.seed(0)
    obs, rows, true, ended = envs.reset(seed=0)[0], [], [], np.zeros(count, bool)
    for t in range(steps):
        then, reward, done, cut, info = envs.step(action := envs.action_space.sample())
        for i in range(count):
            rows.append(
                (i, t, obs[i].tolist(), action[i], reward[i], then[i].tolist(), done[i], cut[i])
            )
            final = info["final_obs"][i] if mode == "SameStep" and cut[i] else then[i]
            if not (mode == "NextStep" and ended[i]):
                true.append((*np.ravel(obs[i]), *np.ravel(obs[i] if done[i] else final)))
        obs, ended = then, done | cut
        if mode == "Disabled" and ended.any():
            obs = envs.reset(options={"reset_mask": ended})[0]
    return pd.DataFrame(rows, columns=["id", "t", "s", "a", "r", "then", "done", "cut"]), true


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize(("name", "limit"), [("CartPole-v1", 20), ("FrozenLake-v1", 10)])
def test_only_true_transitions_come_from_a_vector_environment(name, limit, mode):
    table, true = played(name, mode, max_episode_steps=limit)
    log = fj.read_log(table, **GYM)
    found = np.column_stack([x[at] for at in (log.now, log.then) for x in log.states])
    assert set(map(tuple, found.astype(np.float32))) <= set(map(tuple, np.float32(true)))
    assert len(found) == len(true) if mode != "SameStep" else len(found) > 0.95 * len(true)
    assert not [x for x in log.diagnostics if x.outcome in ("withheld", "refused")]
    unnamed = fj.read_log(table.drop(columns=["id", "t"]), **GYM | {"episode": None, "step": None})
    assert "turns" in codes(unnamed) and unnamed.episodes == log.episodes


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_resets_to_random_starts_are_told_from_steps_that_earn_nothing(mode):
    table, true = played("FrozenLake-v1", mode, max_episode_steps=4, desc=LAKE)
    log = fj.read_log(table, **GYM)
    found = np.column_stack([log.states[0][log.now], log.states[0][log.then]])
    assert set(map(tuple, found)) <= set(true)
    assert ("reset-rows" in codes(log)) == (mode == "NextStep")


def test_a_chance_visit_to_the_first_state_is_no_reset():
    for seed in range(12):
        rng, rows, state = np.random.default_rng(seed), [], 25
        for step in range(600):  # a walk on a ring, which starts anywhere after every 20 steps
            move, cut = rng.choice([-1, 1]), step % 20 == 19
            then = rng.integers(50) if cut else (state + move) % 50
            rows.append((f"s{state}", move, 1.0 * (step % 20 == 9), f"s{then}", False, cut))
            state = then
        table = pd.DataFrame(rows, columns=["s", "a", "r", "then", "done", "cut"])
        found = codes(fj.read_log(table, **GYM | {"episode": None, "step": None}))
        assert "reset-observation" in found and "reset-rows" not in found


def test_reset_rows_are_found_with_no_next_state():
    table, true = played("CartPole-v1", "NextStep")
    log = fj.read_log(table, **GYM | {"next_state": None})
    assert log.cost.max() == -1 and len(log.cost) >= len(true) - 4


@pytest.mark.parametrize("next_state", ["then", None])
def test_a_mask_is_named_as_continues(next_state):
    table = played("FrozenLake-v1", "Disabled")[0]
    table = table.assign(
        id=table.id * 1000 + table.groupby("id").done.cumsum() - table.done, mask=0.9 * ~table.done
    )
    roles = GYM | {"next_state": next_state, "terminal": None, "truncated": None}
    plain = fj.read_log(table, **roles | {"terminal": "done"})
    assert (fj.read_log(table, **roles, continues="mask").terminal == plain.terminal).all()
    with pytest.raises(ValueError, match="name it as `continues`"):
        fj.read_log(table.assign(mask=~table.done), **roles | {"terminal": "mask"})


def test_a_refit_keeps_the_levels_and_evaluate_says_how_much_advice_differs(command):
    rng, flags = np.random.default_rng(0), ["--state=s", "--action=a", "--reward=r"]
    for name, best, rows in ("may", 2, 1000), ("june", 8, 1000), ("few", 5, 10):
        price, state = rng.uniform(0, 10 + best / 8, rows).round(2), rng.integers(2, size=rows)
        reward = -np.abs(price - np.where(state, best, 5))
        pd.DataFrame({"s": state, "a": price, "r": reward}).to_csv(f"{name}.csv", index=False)
    command("fit", "may.csv", *flags, "--amounts", "--out=may")
    command("fit", "june.csv", *flags, "--levels-of=may", "--out=june")
    assert fj.load("june").actions == fj.load("may").actions
    told = json.loads(command("evaluate", "june", "few.csv", "--against=may", "--json")[1])
    assert told["conclusion"] == "cannot_tell" and told["against"]["differs"] == state.mean()
    assert "more episodes, with the policy served at `explore=0.2`" in told["remedy"]


@pytest.mark.parametrize("roles", [{"step": "day"}, {"time": "day"}, {}])
def test_a_dated_log_with_no_actions_names_their_column(roles):
    days = pd.date_range("2026-03-01", periods=20).strftime("%Y-%m-%d")
    table = pd.DataFrame({"id": 1, "day": days, "offer": "", "r": 1.0})
    with pytest.raises(ValueError, match="column 'offer', .*missing"):
        fj.read_log(table, episode="id", action="offer", reward="r", **roles)
