"""A policy keeps to what the logger does in like states, and the small conservative network."""

import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from fqi_jax.logs.fit import FitConfig, Shortlist
from fqi_jax.logs.fit.support import support_of
from tests.logs.exported import assert_exported_alike


def doses(elsewhere, rows=6000):
    """The usual dose rises with x, and is often one off. Any dose has the chance `elsewhere`.
    More is better in every logged row."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, rows)
    near = (x.astype(int) + rng.choice([-1, 0, 1], rows, p=[0.1, 0.8, 0.1])).clip(0, 4)
    dose = np.where(rng.random(rows) < elsewhere, rng.integers(5, size=rows), near)
    table = {"x": x, "a": dose, "r": dose + rng.normal(0, 0.1, rows)}
    return fj.read_log(table, state="x", action="a", reward="r")


@pytest.mark.parametrize("model", ["auto", "linear"])
def test_a_dose_that_was_never_given_there_is_not_advised_drawn_or_exported(model, tmp_path):
    policy, probe = fj.fit_log(doses(0), model=model), pd.DataFrame({"x": np.arange(5) + 0.5})
    assert policy.act(probe).tolist() == [1, 2, 3, 4, 4]
    assert set(policy.act([[0.5]] * 200, explore=1, seed=0)[0]) == {0, 1}
    assert policy.act([[0.5]], allowed=[0, 0, 0, 1, 1]) == 4  # as nothing else is allowed
    fj.save(tmp_path / "p", policy)
    assert_exported_alike(fj.load(tmp_path / "p"), probe, tmp_path / "p.onnx")


def test_the_targets_keep_to_the_support_too():
    log = doses(0)
    table = {"x": (x := log.states[0]), "a": log.action.codes, "r": -log.cost, "then": x}
    looping = fj.read_log(table, state="x", next_state="then", action="a", reward="r")
    policy = fj.fit_log(looping, "squared", model="adaptive", discount=0.5)
    assert policy.values([[0.5]])[1].item() == pytest.approx(2, abs=0.3)  # not 1 + 4


def test_a_rare_action_is_not_taken_for_one_that_never_occurs():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 5, 4000)
    action = np.where(rng.random(4000) < 0.01, rng.integers(5, size=4000), x.astype(int))
    assert (pd.crosstab(x.astype(int), action) == 0).any(axis=None)
    log = fj.read_log(
        {"x": x, "a": action, "r": rng.random(4000)}, state="x", action="a", reward="r"
    )
    assert support_of(log, x[:, None].astype(np.float32)) is None


@pytest.mark.parametrize("loss", ["log", "squared"])
def test_the_network_finds_known_values_in_the_log_s_units_and_is_exported(loss, tmp_path):
    """Going right costs 100 now, and earns 1,000 a step later."""
    rng = np.random.default_rng(0)
    right = rng.integers(2, size=1000)
    table = {
        "e": np.arange(2000) // 2, "x": np.column_stack([0 * right, 2 * right - 1]).ravel(),
        "a": np.column_stack([right, rng.integers(2, size=1000)]).ravel(),
        "r": np.column_stack([-100 * right, 1000 * right]).ravel(),
    }  # fmt: skip
    log = fj.read_log(table, episode="e", state="x", action="a", reward="r")
    fj.save(tmp_path / "p", fj.fit_log(log, loss, model="neural", discount=0.9, iterations=2000))
    policy = fj.load(tmp_path / "p")
    values = policy.values([[0]]).iloc[0]
    assert values.mean() == pytest.approx(400, abs=30)
    assert 500 < values[1] - values[0] <= 800  # the penalty draws them together
    assert_exported_alike(policy, pd.DataFrame({"x": [0.0]}), tmp_path / "p.onnx")


def test_the_network_comes_first_only_where_a_narrow_log_looks_ahead():
    def first(elsewhere, discount):
        log = doses(elsewhere)
        table = {
            "x": log.states[0],
            "a": log.action.codes,
            "r": -log.cost,
            "e": np.arange(6000) // 5,
        }
        table |= dict(zip("yz", np.random.default_rng(1).random((2, 6000)), strict=True))
        log = fj.read_log(table, state=list("xyz"), action="a", reward="r", episode="e")
        return Shortlist(log, FitConfig(discount=discount)).names[0]

    assert [first(0, 0.9), first(0.1, 0.9), first(0, 0)] == ["neural", "adaptive", "trees"]
