"""Small trees that are chosen for their value."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from fqi_jax.logs.policy.rule import Rule
from fqi_jax.logs.search.rule_search import _Search, best_rule
from tests.logs.exported import assert_exported_alike

FLAGS = "--state kind,x --action a --reward r --model rule"


def least_total(columns, scores, depth):
    best = scores.sum(0).min()
    for at, cut in itertools.product(range(len(columns) * bool(depth)), range(2)):
        sides = columns[at] <= cut, columns[at] > cut
        best = min(best, sum(least_total(columns[:, x], scores[x], depth - 1) for x in sides))
    return best


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("seed", range(4))
def test_the_search_finds_the_best_tree_of_two_levels(seed, depth):
    columns = np.indices((3, 3, 3), float).reshape(3, -1)
    scores, masks = np.random.default_rng(seed).normal(size=(27, 3)), np.ones((27, 3), bool)
    action = best_rule([*columns], scores, np.ones(27), masks, depth, noisy=False)(columns, masks)
    assert scores[np.arange(27), action].sum() == pytest.approx(least_total(columns, scores, depth))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_rule_asks_no_question_that_changes_nothing(sign, monkeypatch):
    x, masks = sign * np.arange(4.0), np.ones((4, 2), bool)
    scores = np.column_stack([np.zeros(4), [1, -1, -1, -1]])

    def needless(search, *_):
        asks, leaf = search.axes[0].questions, Rule()
        inner = Rule((), 1, asks[1 - sign], leaf, leaf)
        return 0, Rule((), 1, asks[1], *(inner, leaf)[::sign])

    monkeypatch.setattr(_Search, "tree", needless)
    rule = best_rule([x], scores, np.ones(4), masks, 2, noisy=False)
    assert (len([*rule.leaves()]), rule([x], masks).tolist()) == (2, [0, 1, 1, 1])


def stakes(seed, rows=1200):
    """The best action follows `x` in most rows, where little is at stake. It matters by `kind`."""
    rng = np.random.default_rng(seed)
    kind, x = rng.choice(["<b>", "plain"], rows, p=[0.15, 0.85]), rng.uniform(-1, 1, rows)
    a = rng.integers(2, size=rows)
    gain = np.where(kind == "<b>", -8, 0.3 + 0.5 * np.sign(x))
    noisy = a * gain + rng.normal(0, 0.2, rows)
    return pd.DataFrame({"kind": kind, "x": x, "a": np.take(["skip", "send"], a), "r": noisy})


def test_a_rule_asks_what_is_worth_most_and_is_shown_beside_the_full_policy(fit, command, tmp_path):
    code, out, err = fit(stakes(0).to_csv(index=False), f"{FLAGS} --depth 1 --folds 2")
    told, policy = json.loads(out), fj.load("policy")
    assert (code, err, told["model"]) == (0, "", "rule")
    assert told["rule"] in (
        "if kind is <b>: skip\nelse: send",
        "if kind is plain: send\nelse: skip",
    )
    assert told["value"] == pytest.approx(0.85 * 0.3, abs=0.05)
    stakes(1).to_csv("new.csv", index=False)
    assert command("report", "policy", "new.csv", "--out", "r.html")[0] == 0
    page = (tmp_path / "r.html").read_text()
    lost = page.split("the rule gives up ")[1].split()[0]
    assert float(lost) == pytest.approx(0.85 * 0.5 * 0.2, abs=0.03) and "is <b>" not in page
    assert_exported_alike(policy, stakes(2), tmp_path)


def test_a_rule_finds_an_interaction_that_no_first_split_shows(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(-1, 1, (1200, 3)), columns=[*"xyz"])
    table.loc[table.x < 0, "x"] = np.nan
    a, best = rng.integers(2, size=1200), 1 * (table.x.isna() == (table.y > 0))
    log = fj.read_log(table.assign(a=a, r=1 * (a == best)), state=[*"xyz"], action="a", reward="r")
    policy = fj.fit_log(log, model="rule", depth=2)
    assert (policy.act(table) == best).mean() > 0.97 and "z is" not in policy.rule_text
    assert_exported_alike(policy, table, tmp_path)


def test_a_rule_looks_ahead_and_keeps_to_what_is_allowed(tmp_path):
    rows = [(1, "low", "sow", 0), (1, "high", "reap", 5), (2, "low", "reap", 2)]
    table = pd.DataFrame(rows, columns=[*"esar"]).assign(ok="sow|reap")
    log = fj.read_log(table, episode="e", state="s", action="a", reward="r", allowed="ok")
    policy, states = fj.fit_log(log, model="rule", caution=0), pd.DataFrame({"s": ["low"] * 2})
    masks = np.array([[True, True], np.equal(policy.advisor.labels, "reap")])
    assert policy.act(states, masks).tolist() == ["sow", "reap"]
    assert_exported_alike(policy, states, tmp_path, masks)


@pytest.mark.parametrize(
    ("flags", "message"),
    [(f"{FLAGS} --depth 7", "from 1 to 6"), ("--action a --reward r --depth 2", "--model rule")],
)
def test_a_bad_depth_is_refused(fit, flags, message):
    code, _, err = fit(stakes(0, 20).to_csv(index=False), flags)
    assert code == 2 and message in err


def test_act_warns_where_a_rule_gives_an_action_that_was_never_tried(fit, act):
    log = "s,a,r|P,x,9|P,y,0|P,z,0|Q,x,0|Q,y,9|Q,z,0|R,z,0"
    fit(log, "--state s --action a --reward r --model rule --depth 1 --caution 0")
    rows, warning = act("s|P|Q|R")
    assert [row[2] for row in rows[1:]] == ["9", "9", ""] and "not logged in such a" in warning
