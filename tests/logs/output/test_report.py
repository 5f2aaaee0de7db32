"""What people read: the command's text and the report."""

import dataclasses
import html
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from fqi_jax._pytree import replace
from fqi_jax.logs.api import _analysed
from fqi_jax.logs.doubts import doubt
from fqi_jax.logs.output.plot import Line, plot
from fqi_jax.logs.output.report import render, support
from fqi_jax.logs.output.report.short import rule_for
from fqi_jax.logs.output.rounding import percent, rounded
from fqi_jax.logs.output.text import estimate_lines
from tests.logs.estimate.test_estimate import ROLES, fitted, two_steps

BETTER, CANNOT_TELL = "better than the logged policy", "cannot tell from this log"
UNKNOWN = {
    "conclusion": fj.Verdict.CANNOT_TELL,
    "verdict": f"{CANNOT_TELL}: a reason",
    "reason": "a reason",
}
JARGON = "logger|effective rows|doubly robust"


def visible(page):
    body = page.partition("<body>")[2]
    return " ".join(html.unescape(re.sub("</?(span|strong)[^>]*>|(<[^>]*>)", _gap, body)).split())


def _gap(tag):
    return " " * bool(tag[2])


def analyse(*arguments, **options):
    found, estimate = _analysed(*arguments, **options)
    return SimpleNamespace(**found._asdict(), estimate=estimate)


def always_good(states):
    return "good"


def both(found, policy=always_good, **changes):
    """The text and the report, with `changes` to the estimate."""
    estimate = dataclasses.replace(found.estimate, **changes)
    page = render(policy, found, estimate)
    return "\n".join(estimate_lines(estimate, found.log.roles)), visible(page)


def blocked(found):
    gain = found.judgement.improvement.unless(doubt("evidence"))
    return SimpleNamespace(
        **vars(found) | {"judgement": found.judgement._replace(improvement=gain)}
    )


def one_step(chances, rows=1000, policy=always_good, accept=None):
    """In state i, the share `chances[i]` of the rows take the action "good"."""
    good = np.concatenate([np.arange(rows) < chance * rows for chance in chances])
    table = {
        "s": np.repeat(np.arange(len(chances)), rows),
        "a": np.where(good, "good", "bad"),
        "r": np.random.default_rng(0).random(len(good)) + good,
    }
    return analyse(policy, fj.read_log(table, state="s", action="a", reward="r", accept=accept))


@pytest.fixture(scope="module")
def found():
    table = two_steps(0)
    log = fj.read_log(table | {"region": table["ep"] % 2}, **ROLES, by="region")
    return analyse(always_good, log, against=lambda states: "bad")


@pytest.mark.parametrize(
    ("figure", "text"),
    [
        ((0.6778, -0.003246, 1.438), "0.7 [0.0, 1.4]"),
        ((0.6778, 0.003246, 1.438), "0.7 [0.003, 1.4]"),
        ((-0.6778, -1.438, -0.003246), "-0.7 [-1.4, -0.003]"),
        ((0.8089, 0.7946, 0.8228), "0.809 [0.795, 0.823]"),
        ((62.6, 0, 974), "60 [0, 970]"),
        ((1234567.89, 1234560.2, 1234575.1), "1,234,568 [1,234,560, 1,234,575]"),
        ((3.14e-12, 2.04e-12, 4.26e-12), "3.1e-12 [2.0e-12, 4.3e-12]"),
        ((3.14e30, 2.04e30, 4.26e30), "3.1e+30 [2.0e+30, 4.3e+30]"),
        ((2 / 3, 2 / 3 - 1e-12, 2 / 3), "0.6667 [0.6667, 0.6667]"),
        ((2e-16, 1e-16, 3e-16, 150), "0.0 [0.0, 0.0]"),
        ((0, 0, 0), "0 [0, 0]"),
        ((1.23456, -np.inf, np.nan), "1.235 [-inf, nan]"),
    ],
)
def test_figures_are_rounded_by_their_intervals(figure, text):
    assert str(rounded(*figure)) == text


def test_a_small_share_is_not_called_none():
    assert list(map(percent, (0, 0.002, 0.416, 0.998, 1))) == ["0%", "<1%", "42%", ">99%", "100%"]


def test_the_report_keeps_labels_as_text(command):
    def write(name, seed):
        log = pd.DataFrame(two_steps(seed, 2000)).rename(columns={"s": "<i>s"})
        flip = (log["<i>s"] == 1) & (log["a"] == "good")
        log.loc[flip, "r"] = 0
        log.replace({"good": "<script>go</script>"}).to_csv(name, index=False)

    write("train.csv", 0), write("held.csv", 1)
    flags = "--state=<i>s --action=a --reward=r --episode=ep --out=policy"
    assert command("fit", "train.csv", *flags.split())[0] == 0
    assert len(repr(fj.load("policy"))) < 300
    code, out, _ = command("report", "policy", "held.csv", "--out=page.html", "--json")
    page, estimate = Path("page.html").read_text("utf-8"), json.loads(out)
    assert (code, "<script" in page, "<i>" in page, "http:" in page) == (0, False, False, False)
    text = visible(page)
    assert "does better than past practice. It beats always choosing “bad”" in text
    assert "If <i>s is at most 0.5: <script>go</script> (50% of rows)" in text
    assert "If <i>s is over 0.5: bad" in text
    value = rounded(estimate["value"], estimate["low"], estimate["high"]).value
    assert f"in 100% of rows. Its own value is {value} (" in text
    assert float(value) != estimate["value"]
    assert not re.search(JARGON, text.partition("For analysts")[0])


def test_cannot_tell_shows_only_the_logged_value_and_what_would_help(found):
    figure = {"value": 777.0, "low": 776.0, "high": 778.0}
    fields = ("improvement", "doubly_robust")
    changes = figure | {
        **{name + end: 777.0 for name in fields for end in ("", "_low", "_high")},
        "effective_rows": 777.0,
        "baselines": [found.estimate.baselines[0] | figure],
        "estimators": [figure | {"method": "forest"}],
        "against": found.estimate.against | figure,
    }
    assert all(x.count("777") >= 7 for x in both(found, **changes))
    text, page = both(
        blocked(found), **changes | {"baselines": []}, **UNKNOWN, baseline_verdict="",
        obstacle="rows", off_support=0.31,
        remedy="name the <b>schools with `cluster`, or add `history=2`",
    )  # fmt: skip
    x = found.estimate
    for said in text, page:
        assert "777" not in said
        assert rounded(x.logged_value, x.logged_low, x.logged_high).value in said
        assert "the <b>schools with --cluster, or add --history 2" in said
        assert re.search("31% of .* decisions .*unlike any in the log", said)
    assert not re.search(f"{JARGON}|Its own value|stands out as thin", page)


def test_a_lone_episode_has_a_return_but_no_interval():
    log = fj.read_log(two_steps(0, episodes=1) | {"a": ["good"] * 2, "r": [1, 2]}, **ROLES)
    with pytest.warns(fj.FitWarning, match="episodes"):
        text, page = both(analyse(always_good, log, discount=1))
    assert "3.000 (discounted reward)" in text
    assert "came to 3.000. " in page


def test_another_policy_that_the_log_cannot_judge_has_no_figures(found):
    other = dict.fromkeys(found.estimate.against, 777.0) | UNKNOWN | {"differs": 0.5}
    for said in both(found, against=other):
        assert "777" not in said
        assert "a reason" in said.lower()


def test_groups_have_figures_only_where_the_log_can_tell(found):
    keys = "group", "episodes", "improvement", "low", "high", "verdict", "conclusion"
    groups = [
        ("<b>north", 1200, 0.31234, 0.1111, 0.5222, BETTER, fj.Verdict.BETTER),
        ("", 7, 777.0, 776.0, 778.0, f"{CANNOT_TELL}: too few", fj.Verdict.CANNOT_TELL),
    ]
    text, page = both(found, groups=[dict(zip(keys, x, strict=True)) for x in groups])
    assert text.splitlines()[-3:] == [
        "region    Episodes  Improvement        Verdict",
        f"<b>north     1,200  0.31 [0.11, 0.52]  {BETTER}",
        f"(blank)          7  -                  {CANNOT_TELL}: too few",
    ]
    assert "by region <b>north 1,200 episodes: better 0.31 (0.11 to 0.52) (blank) 7 ep" in page
    assert "777" not in page


def test_a_notebook_gets_a_summary_a_frame_and_the_plot(found):
    x = found.estimate
    assert repr(found.log).splitlines()[:2] == ["Log: 1,200 rows in 600 episodes", "  state: s"]
    assert repr(x).startswith(
        f"Estimate: {BETTER}\n  This policy: {rounded(x.value, x.low, x.high)}"
    )
    assert x.frame().index.tolist() == [
        "This policy", "Past practice", "The other policy", "Always good", "Always bad",
    ]  # fmt: skip
    assert x.frame().loc["Past practice"].tolist() == [x.logged_value, x.logged_low, x.logged_high]
    assert x._repr_html_().count("<circle") == 5
    unknown = dataclasses.replace(x, conclusion=fj.Verdict.CANNOT_TELL)
    assert unknown.frame().index.tolist() == ["Past practice"]


def test_overlap_sorts_rows_by_the_chance_of_the_policys_action():
    chances = [0.9, 0.9, 0.9, 0.3, 0.3, 0.1, 0.02, 0]
    shares = support.overlap(one_step(chances))
    assert list(shares.values()) == pytest.approx(np.array([3, 2, 1, 1, 1]) / 8)
    mixed = one_step([0.9], policy=lambda states: {"good": 0.5, "bad": 0.3, "new": 0.2})
    assert list(support.overlap(mixed).values()) == pytest.approx([0.5, 0, 0.3, 0, 0.2])


def test_a_thin_part_matches_less_than_the_whole():
    assert support.thin_parts(one_step([0.5, 0.5, 0.02, 0.01])) == [("s is over 1", 30, 2000)]
    assert support.thin_parts(one_step([0.04, 0.04, 0.04, 0.05])) == []


def test_a_log_with_no_matching_row_is_thin_throughout():
    page = both(
        one_step([0, 1], accept="state-leak", policy=lambda x: np.where(x.s == 0, "good", "bad"))
    )[1]
    assert "thin throughout" in page
    assert "No large part" not in page
    assert "No large part" in both(one_step([0.5, 0.5]))[1]


@pytest.mark.parametrize(
    ("column", "labels", "rules"),
    [
        ([3.1, 3.8, 4.1, 4.4, 4.6, 5.2], [0, 0, 1, 1, 2, 2],
         ["at most 4", "over 4 and x is at most 4.5", "over 4.5"]),
        ([1, 2, 3, 4, np.nan], [0, 0, 1, 1, 1], ["at most 2", "over 2 (or blank)"]),
        ([1, 2, np.nan], [0, 0, 1], ["blank", "not blank"]),
    ],
)  # fmt: skip
def test_a_rule_names_no_needless_condition(column, labels, rules):
    rows, taken = 10 * len(column), np.tile(labels, 10)
    table = {"x": column * 10, "a": ["go"] * rows, "r": np.arange(rows)}
    log = fj.read_log(table, state="x", action="a", reward="r")
    rule = rule_for(log, lambda x: taken[x, None] != np.arange(3), 3)
    assert [x.where(["x"]) for x in rule.leaves()] == [f"x is {x}" for x in rules]


def test_columns_are_ranked_as_by_the_fit(found):
    policy = fitted(two_steps(1))
    policy = replace(policy, summary=policy.summary | {"columns_that_matter": {"z": 0.7, "s": 0.3}})
    assert "z 70% s 30%" in both(found, policy)[1]


def test_the_report_does_not_vouch_for_a_held_out_log(found):
    policy = fitted(two_steps(1))
    assert "That could not be checked" in both(found)[1]
    assert "the check can miss some" in both(found, policy)[1]
    assert "That is not so here" in both(found, policy, training_log=True)[1]


@pytest.mark.parametrize(
    ("low", "high"),
    [(0.778, 0.823), (-1_250_000, -1_249_000), (1e-5, 9e-5), (-3e12, 2e12), (5, 5), (0, 0)],
)
def test_ticks_have_room_on_a_phone(low, high):
    pixels, character = 358, 9
    ticks = plot([Line("", "", (low, low, high))], low)["ticks"]
    edges = [
        at * pixels / 100 + side * len(text) * character / 2
        for text, at in ticks
        for side in (-1, 1)
    ]
    assert len({text for text, _ in ticks}) == len(ticks) > 1
    assert (np.diff([0, *edges, pixels]) > 0).all()
