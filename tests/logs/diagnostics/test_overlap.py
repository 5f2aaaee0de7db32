"""A training log's rows are recognised in other logs, and chance twins are not."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from fqi_jax._pytree import replace
from fqi_jax.logs.diagnostics.overlap import Training, overlaps, sketch_of
from tests.logs.diagnostics.kinds import KINDS, SEEDS, drawn, read, roles_of, shuffled, stacked

FIXTURES = Path(__file__).parents[2] / "fixtures"
OWN_EPISODES = ["measured", "amounts", "patients", "measured paths"]


def seen(train, test, fitted=None, **roles):
    with warnings.catch_warnings(action="ignore"):
        old, new = read(train, **fitted or {}), read(test, **roles)
    return overlaps(new, old.roles, Training.of(sketch_of(old)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sizes", [(300, 300), (2000, 100), (100, 2000)])
def test_fresh_logs_with_the_same_ids_are_not_taken_for_it(kind, sizes):
    for seed in SEEDS:
        assert not seen(drawn(kind, seed, sizes[0]), drawn(kind, 1000 + seed, sizes[1]))


@pytest.mark.parametrize("kind", KINDS)
def test_the_log_is_known_in_any_order(kind):
    train = drawn(kind, 0, 300)
    assert seen(train, shuffled(train))


@pytest.mark.parametrize("kind", OWN_EPISODES)
def test_thirty_shared_episodes_are_found(kind):
    for seed in SEEDS:
        train = drawn(kind, seed, 1000)
        shared = shuffled(train).query("e < 30")
        assert seen(train, shuffled(stacked(drawn(kind, 1000 + seed, 1000), shared)))


@pytest.mark.parametrize("kind", [*OWN_EPISODES, "many cells", "same customers"])
def test_a_shuffled_training_set_is_found_inside_a_larger_log(kind):
    for seed in SEEDS:
        train = drawn(kind, seed, 2000)
        assert seen(train, shuffled(stacked(train, drawn(kind, 1000 + seed, 2000))))


@pytest.mark.parametrize("kind", ["few cells", "rare clicks", "long tail"])
def test_a_run_of_common_rows_is_found_by_its_order(kind):
    train = drawn(kind, 0, 10_000)
    assert seen(train, stacked(drawn(kind, 1, 3000), train[4000:6000]))


@pytest.mark.parametrize("kind", ["few cells", "balanced", "short paths", "same segments and arms"])
def test_a_shuffled_part_of_common_rows_is_found_by_its_ids(kind):
    for seed in SEEDS:
        train = drawn(kind, seed, 4000)
        part = train[train.e % 10 == 3].sample(frac=1, random_state=0, ignore_index=True)
        part = train.set_index("e").loc[part.e.unique()].reset_index()
        assert seen(train, part)
        assert kind != "few cells" or not seen(train, part.assign(e=part.e + 1))  # nothing else can


def test_one_long_episode_or_the_ends_of_many_are_found():
    train, fresh = (drawn("measured paths", seed, 200) for seed in (0, 1))
    assert seen(train, stacked(fresh, train[train.e == train.e.mode()[0]]))
    assert seen(train, train[train.groupby("e").cumcount() > 5])


@pytest.mark.parametrize(
    ("fitted", "evaluated"),
    [
        ({"propensity": "p"}, {}),
        ({}, {"propensity": "p"}),
        ({}, {"weight": "p"}),
        ({}, {"state": ["extra", "S"]}),
        ({}, {"categorical": "s"}),
        ({}, {"reward": None, "cost": "r"}),
        ({}, {"reward": "extra"}),
    ],
)
def test_other_options_hide_nothing(fitted, evaluated):
    train, fresh = (
        drawn("few cells", seed, 400).assign(p=0.5, extra=np.arange(400) % 7) for seed in (0, 1)
    )
    assert seen(train, train, fitted, **evaluated)
    assert not seen(train, fresh, fitted, **evaluated)


def test_a_stored_sketch_is_small_and_knows_a_part_of_a_large_log(tmp_path):
    train, fresh = (drawn("measured paths", seed, size) for seed, size in [(0, 10_000), (1, 500)])
    log = read(train)
    fj.save(
        tmp_path / "p",
        replace(fj.load(FIXTURES / "v1-table.fqi"), training=Training.of(sketch_of(log))),
    )
    assert (tmp_path / "p.private").stat().st_size < 500_000
    sketch = fj.load(tmp_path / "p").training
    assert overlaps(read(stacked(fresh, train.query("e < 30"))), log.roles, sketch)
    assert not overlaps(read(fresh), log.roles, sketch)


@pytest.mark.parametrize(
    ("part", "known"), [(np.s_[:], True), (np.s_[5:], True), (np.s_[:9], False)]
)
def test_a_fingerprint_of_the_second_release_still_works(part, known):
    """That release gave these for this log: its sum, and the first of its stretches."""
    stored = [15535355018109297281, 161545552175891927, 1062128161628425476]
    rows = np.arange(100)
    frame = pd.DataFrame({"e": rows, "s": rows % 7, "a": np.array(["x", "y"])[rows % 2]})
    frame = frame.assign(r=rows**2 % 11, extra=rows % 3)[part]
    roles = read(frame).roles
    assert overlaps(read(frame, state=["extra", "s"]), roles, Training.of(stored)) == known


@pytest.mark.parametrize("name", ["v1-table", "v2-adaptive"])
def test_stored_policies_take_no_fresh_log_for_their_own(name):
    policy, rng = fj.load(FIXTURES / f"{name}.fqi"), np.random.default_rng(0)
    columns = {x: rng.random(50) for x in policy.advisor.schema.roles.state} | {
        "a": ["x"] * 50,
        "r": [0] * 50,
    }
    log = fj.read_log(columns, state=policy.advisor.schema.roles.state, action="a", reward="r")
    assert not overlaps(log, policy.advisor.schema.roles, policy.training)


def test_the_hashes_in_stored_sketches_keep_their_meaning():
    frame = pd.DataFrame({"e": [0, 0, 1], "s": [0.5, np.nan, 2], "a": list("xyx"), "r": [1, 0, 3]})
    sketch = sketch_of(read(frame))
    assert (sketch.total, sketch.episodes.whole.tolist()) == (
        8254056526112948996,
        [2336154127, 2539978174],
    )


def test_the_commands_know_the_log_under_another_state(command):
    frame = drawn("few cells", 0, 400).assign(half=np.arange(400) % 2)
    frame.to_csv("log.csv", index=False)
    flags = [f"--{role}={name}" for role, name in (roles_of(frame) | {"state": "s"}).items()]
    assert command("fit", "log.csv", *flags, "--out=p")[0] == 0
    code, out, err = command("evaluate", "p", "log.csv", "--state=s,half")
    assert (code, err.count("TRAINING LOG")) == (0, 1)
    assert "better than the logged" not in out
