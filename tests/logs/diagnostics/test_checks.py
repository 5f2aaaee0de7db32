"""Each check of a log finds its kind of fault. A `FitWarning` that no test expects is an error."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from fqi_jax.logs.log import prepare
from tests.logs.diagnostics.kinds import KINDS, SEEDS, drawn, read, roles_of, shuffled, stacked


def warning(frame, **roles):
    with pytest.warns(fj.FitWarning) as caught:
        read(frame, **roles)
    (only,) = caught
    return str(only.message)


@pytest.mark.parametrize("kind", KINDS)
def test_honest_logs_raise_no_doubt(kind):
    for seed in SEEDS:
        for episodes in (8, 60, 1000):
            read(drawn(kind, seed, episodes))
        read(stacked(drawn(kind, seed, 300), drawn(kind, 1000 + seed, 300)))


@pytest.mark.parametrize("kind", ["many cells", "measured", "amounts", "short paths", "patients"])
def test_a_log_held_twice_is_found(kind):
    for seed in SEEDS:
        frame = drawn(kind, seed, 300)
        assert " of 600 " in warning(shuffled(stacked(frame, frame)))


@pytest.mark.parametrize(
    ("kind", "copies"),
    [("measured", 30), ("amounts", 50), ("patients", 10), ("measured paths", 10)],
)
def test_some_copied_episodes_are_found(kind, copies):
    for seed in SEEDS:
        frame = drawn(kind, seed, 1000)
        assert "repeat another" in warning(shuffled(stacked(frame, frame[frame.e < copies])))


def test_the_first_copy_is_named():
    frame = drawn("measured", 0, 100)
    message = warning(stacked(frame, frame[40:70]))
    assert message.startswith("30 of 130 rows")
    assert "row 101 repeats row 41" in message


def read_files(folder, *frames):
    for at, frame in enumerate(frames):
        frame.to_csv(folder / f"{at:02}.csv", index=False)
    return fj.read_log(folder, state="s", action="a", reward="r")


@pytest.mark.parametrize("kind", ["few cells", "rare clicks", "measured"])
def test_a_copied_file_is_named(kind, tmp_path):
    first, second = drawn(kind, 0, 200), drawn(kind, 1, 200)
    with pytest.warns(fj.FitWarning, match="02.csv holds the same rows as .*00.csv"):
        read_files(tmp_path, first, second, first.sample(frac=1, random_state=0).iloc[:, ::-1])


def test_files_that_agree_by_chance_are_no_copies(tmp_path):
    frame = drawn("few cells", 0, 200).drop(columns="e")
    read_files(tmp_path, *(frame[at : at + 3].assign(s=0) for at in range(0, 120, 3)))


def trial(seed, n=300):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"e": range(n), "s": rng.integers(4, size=n), "sx": rng.normal(size=n)})
    return frame.assign(a=rng.integers(3, size=n), r=rng.lognormal(size=n) * (rng.random(n) < 0.4))


LEAKS = {
    "copy": ("action", lambda x: {"s1": x.a}),
    "labels": ("action", lambda x: {"s1": x.a.map({0: "low", 1: "", 2: "high"})}),
    "one-hot": ("action", lambda x: {"s1": x.a == 1, "s2": x.a == 2}),
    "new level": ("action", lambda x: {"s1": x.e, "s2": x.e + (x.a - 1) * (1 + x.e % 5)}),
    "next place": ("action", lambda x: {"s1": (x.s + x.a) % 4}),
    "outcome": ("outcome", lambda x: {"s1": x.r}),
    "other units": ("outcome", lambda x: {"s1": (3 - 100 * x.r).round(2)}),
    "logarithm": ("outcome", lambda x: {"s1": np.log1p(x.r)}),
    "bought": ("outcome", lambda x: {"s1": np.where(x.r > 0, "yes", "no")}),
    "new balance": ("outcome", lambda x: {"s1": x.sx + x.r}),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_state_that_gives_the_row_away_is_named(leak):
    kind, columns = LEAKS[leak]
    for seed in SEEDS:
        message = warning((frame := trial(seed)).assign(**columns(frame)))
        assert f"own {kind}" in message
        assert "'s1'" in message


def test_the_same_column_a_rare_outcome_and_a_part_of_the_action_are_named():
    assert "own action, 'a', in 'A'" in warning(trial(0, 5), state=["s", "A"])
    clicks = trial(0, 20_000).assign(r=lambda x: (x.e % 1000 == 7) + 0)
    assert "own outcome" in warning(clicks.assign(s1=1 - clicks.r))
    assert "own outcome" in warning(drawn("patients", 0, 30).assign(s1=lambda x: x.r))
    parts = trial(0).assign(b=lambda x: x.e % 2, s1=lambda x: x.e % 2 + 5)
    assert "own action, 'b', in 's1'" in warning(parts, action=["a", "b"])


def test_rules_histories_and_costs_of_a_state_are_no_leaks():
    for seed in SEEDS:
        frame = trial(seed).assign(s1=lambda x: x.e % 2)
        read(frame.assign(a=frame.sx > 0))
        read(frame.assign(a=frame.sx > frame.s1))
        read(frame.assign(a=(frame.s > 1) & (frame.s1 == 1)))
        read(frame.assign(a=frame.a + 3 * frame.s1))  # each stage has actions of its own
        wild = frame.assign(s2=frame.e.where(frame.e > 0, 1e9), r=frame.r.where(frame.e > 0, 1e9))
        assert "outweighs the rest" in warning(wild)
        read(frame.assign(e=frame.e // 10, r=-frame.s), state="s")
        sticky = frame.assign(e=frame.e // 30, a=frame.e // 20 % 3)
        read(sticky.assign(s2=sticky.a.shift(), s3=sticky.r.shift(), r=sticky.s.clip(upper=2)))


def logged(seed, chances, n=2000):
    """`chances` gives [n, A] from a normal number that the state does not show."""
    rng = np.random.default_rng(seed)
    table = chances(rng.normal(size=(n, 1)))
    table = table / table.sum(1, keepdims=True)
    action = (rng.random((n, 1)) > table.cumsum(1)[:, :-1]).sum(1)
    frame = pd.DataFrame({"e": range(n), "a": action, "r": rng.integers(2, size=n)})
    return frame.assign(p=table[np.arange(n), action]), table


LOGGERS = {
    "two arms": lambda x: np.where(x > 0, [0.8, 0.2], [0.2, 0.8]),
    "smooth": lambda x: np.exp(x * [0, 1]),
    "five": lambda x: np.exp(x * np.arange(5) / 2),
    "extreme": lambda x: np.exp(x * [0, 8, 16]),
    "nearly greedy": lambda x: np.where(x > 0, [999, 1], [1, 999]),
    "certain": lambda x: np.where(x > 0, [1, 0], [0, 1]),
    "gaps": lambda x: np.where(x > 0, [1, 1, 0, 0], [0, 1, 3, 9]),
    "uniform": lambda x: np.ones((len(x), 30)),
}


@pytest.mark.parametrize("logger", LOGGERS)
def test_honest_propensities_pass(logger):
    for seed in SEEDS:
        for n in (15, 300, 3000):
            frame = logged(seed, LOGGERS[logger], n)[0]
            for p in (frame.p, frame.p.round(2).clip(0.01), frame.p.clip(0.05, 0.95)):
                assert not read(frame.assign(p=p), propensity="p").diagnostics


def test_propensities_pass_with_allowed_actions_counts_and_one_draw_for_many_rows():
    for seed in SEEDS:
        frame, table = logged(seed, LOGGERS["gaps"])
        lists = ["|".join(map(str, np.flatnonzero(row))) for row in table]
        read(frame.assign(ok=lists), propensity="p", allowed="ok")
        counts = frame.groupby(["a", "r", "p"], as_index=False).size()
        read(
            counts.assign(e=counts.index),
            propensity="p",
            weight="size",
            weight_kind="counts",
            state=[],
        )
        few = logged(seed, LOGGERS["two arms"], 12)[0]
        many = few.loc[few.index.repeat(200)].assign(r=np.random.default_rng(seed).random(2400))
        read(many, propensity="p")
        read(many.assign(c=many.e, e=range(2400)), propensity="p", cluster="c")


@pytest.mark.parametrize(
    ("logger", "fault"),
    [
        *itertools.product(["two arms", "smooth", "five"], ["one action's", "the others'", "all"]),
        *itertools.product(["two arms", "smooth"], ["the likeliest's"]),
    ],
)
def test_other_chances_are_found(logger, fault):
    for seed in SEEDS:
        frame, table = logged(seed, LOGGERS[logger])
        wrong = {
            "one action's": table[:, -1],
            "the likeliest's": table.max(1),
            "the others'": 1 - frame.p,
            "all": frame.p / 2,
        }[fault]
        with pytest.warns(fj.FitWarning, match="'p' is not the chance of the action taken"):
            log = read(frame.assign(p=wrong), propensity="p")
        assert [(x.code, x.outcome) for x in log.diagnostics] == [("propensity", "refused")]


def test_the_chance_of_treatment_is_named_as_such():
    frame, table = logged(0, LOGGERS["two arms"], 300)
    frame = frame.assign(a=np.array(["ad", "no"])[frame.a], p=table[:, 0])
    assert "chance of 'ad' in every row" in warning(frame, propensity="p")


def stores(seed, count=8, each=40):
    rng = np.random.default_rng(seed)
    shop = rng.permutation(np.repeat(np.arange(count), each))
    frame = drawn("few cells", seed, len(shop))
    return frame.assign(a=rng.permutation(np.arange(count) % 2)[shop], town=shop)


@pytest.mark.parametrize(("count", "each"), [(4, 30), (8, 40), (100, 5), (2000, 10)])
def test_a_missing_cluster_is_named(count, each):
    for seed in SEEDS:
        frame = stores(seed, count, each)
        assert "'town', so they are taken as the `cluster`" in warning(frame)
    read(frame, cluster="town")
    read(frame, state="town")


def test_clusters_are_found_with_labels_strays_and_long_episodes():
    frame = stores(0)
    assert "'town'" in warning(frame.assign(town="t" + frame.town.astype(str)), by="town")
    assert "'town'" in warning(frame.assign(a=frame.a ^ (frame.e % 50 == 0)))
    assert "'town'" in warning(frame.loc[frame.index.repeat(2)].assign(r=np.arange(640) % 7))


def test_other_columns_are_not_taken_for_clusters():
    for seed in SEEDS:
        frame = drawn("few cells", seed, 400)
        frame = frame.assign(
            rule=2 * frame.a + frame.e % 2, copy=1 - frame.a, id=frame.e, day=frame.e // 40,
            price=frame.a + frame.e % 3 / 4, paid=(2 + frame.a) * (1 + frame.r),
            coupon=np.where(frame.a, frame.e % 5, -1), cell=frame.s * 2 + frame.a,
        )  # fmt: skip
        read(frame, rule="rule")
        paths = drawn("patients", seed, 100)
        read(paths.assign(a=paths.e % 2, patient=paths.e))
        read(frame[["e", "s", "r", "day"]].assign(a=frame.e == 7))


def test_a_doubt_is_raised_once_though_a_horizon_reads_the_log_again():
    frame = drawn("patients", 0, 50).groupby("e").head(2).assign(done=0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        log = read(frame, state=["s", "a"], terminal="done")
        assert len(prepare(log, horizon=2).cost) == 2 * len(log.cost)
    assert len(caught) == 1


def test_the_command_names_the_flag_once(command):
    stores(0).assign(rule=1).to_csv("log.csv", index=False)
    flags = [f"--{role}={name}" for role, name in (roles_of([]) | {"state": "s"}).items()]
    code, _, err = command("fit", "log.csv", *flags, "--out=p")
    assert (code, err.count("taken as the --cluster")) == (0, 1)
