"""What a log can say beyond states and costs, and how its policy is put to work."""

import json
from pathlib import Path

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import fqi_jax as fj
from tests.logs.exported import assert_exported_alike
from tests.problems import advised

PLAIN = "--state s --action a --reward r"
GROWTH = "e,s,a,r,cut|1,low,sow,0,0|1,high,reap,5,1|2,low,reap,2,0|2,low,reap,2,1|"
GROWTH += "3,low,reap,2,0|3,low,sow,0,1"


@pytest.mark.filterwarnings("ignore:3 of 6 decisions")
def test_a_horizon_makes_the_steps_left_part_of_the_state(fit, act, command):
    assert fit(GROWTH, f"{PLAIN} --episode e --horizon 2 --discount 1 --truncated cut")[::2] == (
        0,
        "",
    )
    assert [row[2:] for row in act("s,steps_left|low,2|low,1")[0][1:]] == [
        ["sow", "5"],
        ["reap", "2"],
    ]
    Path("late.csv").write_text("s,steps_left\nlow,3\n")
    assert "from 1 to 2" in command("act", "policy", "late.csv")[2]
    for cut in (None, "cut"):
        log = fj.read_log("log.csv", state="s", action="a", reward="r", episode="e", truncated=cut)
        assert advised(fj.fit_log(log, horizon=2, discount=1), [["low", 2]])[1] == [5]


def stages(count=40):
    """Each stage has its own actions. Those of the first would be best in the second."""
    first, second = (
        np.resize(["rest", "run"], count),
        np.resize(["pill", "pill", "op", "op"], count),
    )
    x, e = np.linspace(0, 1, count), np.arange(count)
    early = {"stage": 1, "ok": "rest|run", "a": first, "r": 10 + (first == "run")}
    late = {"stage": 2, "ok": '["pill", "op"]', "a": second, "r": 2 + (second == "op")}
    return pd.concat(pd.DataFrame(part | {"x": x, "e": e}) for part in (early, late))


STAGES = {"state": ["stage", "x"], "action": "a", "reward": "r", "episode": "e", "step": "stage"}


@pytest.mark.parametrize(("model", "state"), [("linear", ["stage", "x"]), ("tabular", ["stage"])])
def test_only_allowed_actions_are_backed_up_and_chosen(model, state):
    log = fj.read_log(stages(), **STAGES | {"state": state}, allowed="ok")
    policy, rows = fj.fit_log(log, model=model, discount=1), {"stage": [1, 2], "x": [0.5, 0.5]}
    assert policy.act(rows).tolist() == ["run", "op"]  # the stage tells what is allowed
    assert advised(policy, rows)[1] == pytest.approx([14, 3], abs=0.05)
    assert policy.act(rows | {"ok": ["rest", ["pill", "new"]]}).tolist() == ["rest", "pill"]
    assert policy.values(rows).notna().sum(axis=1).tolist() == [2, 2]
    with pytest.raises(ValueError, match="row 2: 'new' allows none"):
        policy.act(rows | {"ok": ["run", "new"]})


def test_a_next_state_takes_its_allowed_actions_from_its_own_rows():
    rows = [
        ("P", "go", "go", 0, "Q", 0),
        ("Q", "low", "low", 1, "", 1),
        ("R", "go", "go", 9, "", 1),
    ]
    frame = pd.DataFrame(rows, columns=["s", "a", "ok", "r", "n", "end"]).iloc[::-1]
    roles = {"state": "s", "action": "a", "reward": "r", "next_state": "n", "terminal": "end"}
    log = fj.read_log(frame, **roles, allowed="ok")
    assert log.allowed.texts()[log.then[~log.terminal]].tolist() == ["low"]


def test_durations_discount_a_feature_model_too():
    rows = {"s": ["P", "P"], "n": ["P", "P"], "a": ["slow", "quick"], "c": [3, 2], "d": [2, 1]}
    log = fj.read_log(rows, state="s", next_state="n", action="a", cost="c", duration="d")
    for model in ("tabular", "linear"):
        values = fj.fit_log(log, model=model, discount=0.6).values(["P"]).loc[0]
        best = 3 / (1 - 0.6**2)
        assert values.to_dict() == pytest.approx({"slow": best, "quick": 2 + 0.6 * best}, rel=2e-3)


def test_an_action_of_several_columns(fit, act, command):
    log = "s,via,size,r|P,a+b,1,1|P,a+b,2,2|P,c,1,4|P,c,2.0,3"
    for flags in ("--action via,size", "--action via --action size"):
        assert fit(log, f"--state s --reward r {flags}")[::2] == (0, "")
        assert act("s|P")[0] == [["s", "best_via", "best_size", "value"], ["P", "c", "1", "4"]]
    assert fj.load("policy").actions == [("a+b", 1), ("a+b", 2), ("c", 1), ("c", 2)]
    fit('a,b,"a,b",r|1,2,x,1', "--action a,b --reward r")
    assert fj.load("policy").actions == ["x"]
    assert (
        "Each row is one decision"
        in command("fit", "log.csv", "--action=a", "--reward=r", "--out=p")[1]
    )


def test_a_repeated_flag_drops_nothing_silently(fit):
    log = "s,t,a,r|P,Q,x,1"
    assert (
        "--discount is given twice" in fit(log, f"{PLAIN} --state t --discount 1 --discount 0")[2]
    )
    assert fj.load("policy").advisor.schema.roles.state == ("s", "t")
    with pytest.raises(SystemExit, match="2"):
        fit(log, f"{PLAIN} --reward t")


def test_a_blank_is_a_state_of_its_own(fit, act):
    rows = [
        f"{x},{a},{int((a == 'test') == (x in ('', 'NA')))}"
        for x in ("", "NA", 0.1, 0.9)
        for a in ("test", "treat")
    ]
    for model in ("tabular", "linear"):
        summary = json.loads(fit("|".join(["s,a,r", *rows]), f"{PLAIN} --model {model}")[1])
        assert summary["rows_used"] == 8
        table, warning = act('s|""|0.1||0.9|')
        assert ([row[1] for row in table[1:]], warning) == (["test", "treat", "test", "treat"], "")


SEGMENTS = "s,t,a,r|P,u,x,1|P,u,x,1|P,u,x,1|Q,u,x,5|P,u,y,3|Q,v,x,9"


def test_a_table_falls_back_on_its_other_columns(fit, act):
    fit(SEGMENTS, f"{PLAIN} --state t")
    table, warning = act("s,t|new,u|new,new|P,v", "--values")
    assert [row[2:-1] for row in table[1:]] == [
        ["y", "3", "1.8", "3"],
        ["x", "", "", ""],
        ["x", "", "", ""],
    ]
    assert "fall back on their other columns" in warning


def test_a_state_far_outside_the_log_gets_a_warning(fit, act):
    fit("s,a,r|18.5,x,1|35.5,y,2", f"{PLAIN} --model linear")
    assert act("s|37")[1] == ""
    assert "line 3, lie outside the log, where 's' runs from about 18 to 36" in act("s|20|3500")[1]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_number_may_pass_a_thin_tail_and_an_age_may_outlast_the_log(sign):
    episode, step = np.divmod(np.arange(1000), 10)
    action = np.where(np.arange(1000) % 3, "wait", "service")
    columns = {"age": 20 + episode % 20 + step, "size": 20 + episode % 20 + 30 * (episode == 0)}
    table = {"e": episode, "a": action, "r": 1.0 * (action == "service")}
    table |= {name: sign * x for name, x in columns.items()}
    log = fj.read_log(table, episode="e", state=list(columns), action="a", reward="r", max_steps=10)
    policy = fj.fit_log(log, model="adaptive", discount=0.5)

    def advice(ages, sizes):
        return set(policy.act({"age": sign * np.array(ages), "size": sign * np.array(sizes)}))

    assert advice([56, 30], [30, 62]) == {"service"}  # the ranges are 20 to 48, and 20 to 50
    with pytest.warns(fj.FitWarning, match="lie outside the log"):
        assert advice([62, 14, 30, 30], [30, 30, 70, 14]) == {"wait"}


def test_explored_actions_come_with_their_true_propensities(fit, act):
    fit("s,a,r|P,x,1|P,y,2|P,z,0", PLAIN)
    table = act("s,ok" + "|P," * 3000 + "|P,x" * 5, "--explore=0.3", "--seed=0", "--allowed=ok")[0]
    frame = pd.DataFrame(table[1:], columns=table[0]).astype({"propensity": float})
    assert frame[3000:][["best_action", "propensity"]].drop_duplicates().values.tolist() == [
        ["x", 1]
    ]
    stated = frame[:3000].groupby("best_action").propensity
    assert stated.first().to_dict() == pytest.approx({"x": 0.1, "y": 0.8, "z": 0.1})
    np.testing.assert_allclose(stated.size() / 3000, stated.first(), atol=0.02)
    policy = fj.load("policy")
    first, second = (policy.act(["P"] * 99, explore=1)[0] for _ in range(2))
    assert (first != second).any()


@pytest.mark.quick
@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.jsonl"])
def test_act_writes_exact_labels_and_reads_its_own_output(fit, command, name):
    fit("s,a,r|=P,-10%,1|=P,+5%,0", PLAIN)
    Path("states.csv").write_text("s\n=P\n")
    printed = command("act", "policy", "states.csv", "--values")[1]
    assert printed == "s,best_action,value,value_+5%,value_-10%\n'=P,'-10%,1,0,1\n"
    assert command("act", "policy", "states.csv", "--values", "--out", name) == (0, "", "")
    if name != "out.csv":
        assert duckdb.sql(f"FROM '{name}'").fetchall() == [("=P", "-10%", 1, 0, 1)]
    assert command("act", "policy", name, "--values") == (0, printed, "")


@pytest.mark.filterwarnings("ignore::fqi_jax.FitWarning")
@pytest.mark.parametrize(
    ("model", "loss"),
    [
        pytest.param("tabular", "log", marks=pytest.mark.quick),
        ("linear", "hl_gauss"),
        ("fourier", "squared_unclipped"),
        ("random-fourier", "log"),
    ],
)
def test_an_exported_policy_agrees_with_act(tmp_path, model, loss):
    rng = np.random.default_rng(0)

    def frame(kinds, sizes):
        columns = {"kind": kinds, "values": sizes, "a": ["x", "é", "z"], "r": [-1.0, 0.5, 2]}
        return pd.DataFrame({name: rng.choice(x, 200) for name, x in columns.items()}).assign(ok="")

    train = frame(["u", ""], [0.5, 1.5, 4, np.nan])
    log = fj.read_log(train, state=["kind", "values"], action="a", reward="r", allowed="ok")
    masks = (rng.random((200, 3)) < 0.6) | np.eye(3, dtype=bool)[rng.integers(3, size=200)]
    policy = fj.fit_log(log, loss, model=model, iterations=1)
    assert_exported_alike(policy, frame(["u", "", "new"], [0.5, 2, 4, np.nan]), tmp_path, masks)


def test_a_policy_with_no_state_is_exported(tmp_path):
    frame = stages()
    assert_exported_alike(fj.fit_log(fj.read_log(frame, action="a", reward="r")), frame, tmp_path)


def test_act_takes_a_folder_and_its_own_decimal_commas(fit, command, tmp_path):
    flags = "--state x --action a --reward r --model tabular"
    assert fit("x;a;r|-1,5;u;1|-1,5;v;0|2,5;v;1", flags)[0] == 0
    (folder := tmp_path / "today").mkdir()
    for name, cell in (("a.csv", "-1,5"), ("b.csv", "2,5"), ("c.txt", "2,5")):
        (folder / name).write_text(f"x;id\n{cell};1\n")
    _, out, err = command("act", "policy", "today")
    assert [line.split(",")[-2] for line in out.splitlines()] == ["best_action", "u", "v"]
    assert "c.txt is left out" in err
    (tmp_path / "advice.csv").write_text(out)
    assert command("act", "policy", "advice.csv")[1] == out


def test_a_mask_that_is_also_the_state_is_exported(tmp_path):
    rows = {"legal": ["x|y", "x|y", "x"], "a": ["x", "y", "x"], "r": [0, 1, 0]}
    log = fj.read_log(rows, state="legal", allowed="legal", action="a", reward="r")
    fj.export_onnx(tmp_path / "policy.onnx", fj.fit_log(log))
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    feed = {"legal": np.array(["x|y"], object), "legal_mask": np.ones((1, 2), bool)}
    assert session.run(None, feed)[0].tolist() == ["y"]
    labels, values = session.run(None, feed | {"legal_mask": np.zeros((1, 2), bool)})
    assert labels.tolist() == [""] and np.isnan(values).all()
