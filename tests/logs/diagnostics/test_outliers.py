"""A `FitWarning` that no test expects is an error."""

import numpy as np
import pytest

import fqi_jax as fj

ROWS = 2000


def read(reward, role="reward"):
    rng = np.random.default_rng(99)
    rows = {"s": rng.random(len(reward)), "a": rng.integers(2, size=len(reward)), "r": reward}
    return fj.read_log(rows, state="s", action="a", **{role: "r"})


NEAR_ONE = {
    "measured": lambda rng: rng.normal(1, 0.3, ROWS),
    "0 or 1": lambda rng: (rng.random(ROWS) < 0.7) + 0.0,
    "all 1": lambda rng: np.ones(ROWS),
    "mostly 0": lambda rng: (rng.random(ROWS) < 0.02) + 0.0,
}


@pytest.mark.parametrize("role", ["reward", "cost"])
@pytest.mark.parametrize("value", [9999, -9999])
@pytest.mark.parametrize("kind", NEAR_ONE)
def test_one_wild_value_is_named(kind, value, role):
    reward = NEAR_ONE[kind](np.random.default_rng(1))
    reward[1233] = value
    with pytest.warns(fj.FitWarning, match=f"'r' is {value} at row 1234, while all others"):
        read(reward, role)


def test_several_are_named_by_their_lines(fit):
    rows = [f"{'xy'[i % 2]},{9999 if i in (7, 50, 51, 900) else 1 + i / 1e4}" for i in range(ROWS)]
    warning = fit("|".join(["a,r", "", *rows]), "--action a --reward r --model tabular")[2]
    assert "9999 at line 10, 9999 at line 53, 9999 at line 54, and as extreme in 1 more" in warning


HONEST = {
    "one click": lambda rng, n: (np.arange(n) == 5) + 0.0,
    "rare clicks": lambda rng, n: (rng.random(n) < 0.003) + 0.0,
    "rare failures": lambda rng, n: (rng.random(n) > 0.003) + 0.0,
    "revenue": lambda rng, n: rng.lognormal(3, 1.5, n),
    "rare revenue": lambda rng, n: rng.lognormal(3, 1.5, n) * (rng.random(n) < 0.02),
    "very rare revenue": lambda rng, n: rng.lognormal(3, 1.5, n) * (rng.random(n) < 0.003),
    "pareto": lambda rng, n: rng.pareto(1.5, n),
    "rare sales, less the cost of mail": lambda rng, n: 80 * (rng.random(n) < 0.003) - 0.5,
}


@pytest.mark.parametrize("kind", HONEST)
def test_rare_and_heavy_tailed_rewards_raise_no_doubt(kind):
    for seed in range(8):
        for rows in (300, ROWS):
            assert len(read(HONEST[kind](np.random.default_rng(seed), rows)).cost) == rows


def long_episodes(length, share):
    """Each step costs about 1, and this `share` of the episodes end with a bonus."""
    rng, step = np.random.default_rng(0), np.arange(4000)
    won = (step % length == length - 1) & (step // length < share * len(step) / length)
    reward = rng.normal(-1, 0.1, len(step)) + 1000 * won
    return {"e": step // length, "s": rng.random(len(step)), "a": step % 2, "r": reward}


@pytest.mark.parametrize(("length", "share"), [(10, 0.5), (50, 0.05), (400, 1), (400, 0.1)])
def test_a_bonus_at_the_end_raises_no_doubt(length, share):
    log = fj.read_log(long_episodes(length, share), episode="e", state="s", action="a", reward="r")
    assert log.cost.min() < -900


@pytest.mark.parametrize("row", [100, 401])
def test_a_wild_value_is_named_in_an_episode(row):
    rows = long_episodes(2, 0) if row == 401 else long_episodes(400, 0)
    rows["r"][row] = 9999
    with pytest.warns(fj.FitWarning, match=f"9999 at row {row + 1},"):
        fj.read_log(rows, episode="e", state="s", action="a", reward="r")
