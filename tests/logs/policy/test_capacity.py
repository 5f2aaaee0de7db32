"""`act --at-most`."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from fqi_jax.logs.policy import capacity

CARE = "s,a,r|lo,none,5|lo,visit,6|mid,none,0|mid,visit,2|hi,none,1|hi,visit,4|no,none,1|no,visit,0"
FLAGS = "--state s --action a --reward r --caution 0"


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        (0, "none none none none"),
        (1, "none none visit none"),
        (2, "none visit visit none"),
        (9, "visit visit visit none"),
    ],
)
def test_places_go_to_the_greatest_gains_and_not_the_greatest_values(fit, act, places, expected):
    fit(CARE, FLAGS)
    rows = act("s|lo|mid|hi|no", "--at-most", f"visit={places}")[0][1:]
    assert [row[1] for row in rows] == expected.split()
    assert all(f"|{','.join(row)}" in CARE for row in rows)  # the value is that action's


def test_the_limit_is_on_all_files_together(fit, command):
    fit(CARE, FLAGS)
    Path("today").mkdir()
    for name, state in (("a", "mid"), ("b", "hi")):
        Path(f"today/{name}.csv").write_text(f"s\n{state}\n")
    out = command("act", "policy", "today", "--at-most", "visit=1")[1]
    assert out.split()[1:] == ["mid,none,0", "hi,visit,4"]


@pytest.mark.parametrize("seed", range(5))
def test_several_limits_reach_the_best_total_of_any_assignment(seed):
    rng, rows = np.random.default_rng(seed), np.arange(7)
    worth = rng.random((7, 3)) + np.array([[0.5, 0.5, 0]])
    table = pd.DataFrame([(f"s{s}", a, worth[s, a]) for s, a in np.ndindex(7, 3)], columns=[*"sar"])
    policy = fj.fit_log(fj.read_log(table, state="s", action="a", reward="r"), model="tabular")
    masks = (rng.random((7, 3)) < 0.8) | (np.arange(3) == 2)[None]
    best = max(
        worth[rows, x].sum()
        for x in itertools.product(range(3), repeat=7)
        if x.count(0) <= 1 and x.count(1) <= 2 and masks[rows, x].all()
    )
    action = policy.act({"s": [f"s{s}" for s in rows]}, masks, at_most={0: 1, 1: 2})
    assert worth[rows, action].sum() == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--at-most call=1", "the policy's actions are 'none', 'visit'"),
        ("--at-most visit=1 --at-most none=1", "leaves 2 places"),
        ("--at-most visit=1 --at-most visit=2", "twice"),
        ("--at-most visit=1 --explore 0.1", "draws actions at random"),
    ],
)
def test_a_limit_that_cannot_be_kept_is_refused(fit, command, flags, message):
    fit(CARE, FLAGS)
    code, _, err = command("act", "policy", "log.csv", "--out", "out.csv", *flags.split())
    assert code == 2 and message in err and not Path("out.csv").exists()


@pytest.mark.filterwarnings("ignore:the policy spends only")
def test_a_row_that_loses_its_place_does_not_get_what_the_budget_ruled_out():
    rows = {"a": ["none", "mail", "visit"], "r": [0, 2, 3], "paid": [0, 1, 50]}
    log = fj.read_log(rows, action="a", reward="r", spend="paid")
    policy = fj.fit_log(log, model="tabular", budget=1)
    assert policy.act({"id": [1, 2]}, at_most={"mail": 1}).tolist() == ["mail", "none"]


@pytest.mark.parametrize("distinct", [40, 1200])
def test_a_sample_s_prices_lead_to_the_total_of_the_whole_program(distinct, monkeypatch):
    rng = np.random.default_rng(0)
    losses = rng.random((distinct, 4))[rng.integers(distinct, size=1200)] + [[0, 0, 0.2, 1]]
    losses[rng.random(1200) < 0.1, 1], limits = np.inf, np.array([50, 300, 400])
    shipped = capacity._program(losses, np.ones(1200), limits)[0]
    monkeypatch.setattr(capacity, "EXACT_ROWS", 30)
    chosen = capacity._transported(losses, limits)
    assert (np.bincount(chosen)[:3] <= limits).all()
    assert losses[np.arange(1200), chosen].sum() == pytest.approx(losses[shipped > 0.5].sum())
