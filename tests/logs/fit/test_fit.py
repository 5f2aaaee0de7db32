"""From a table to a policy: what rows mean, and what the commands say about bad ones."""

import io
import json
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from tests.problems import advised

ROWS = "--state s --action a --cost c --next-state s2 --terminal done"
STEPS = "--state s --action a --cost c --episode ep --discount 0.5"
ONE_STEP = "--state s --action a --cost c --terminal done"


@pytest.mark.parametrize(
    ("log", "flags", "action", "value"),
    [
        ("s,a,c,s2,done|P,10,3,P,1|P,-1,2,P,1|P,40,5,P,1", ROWS, "-1", 2),  # ids with gaps
        ("s,a,c,s2,done|P,idle,4,,1|Q,fix,0,,1", ROWS, "idle", 4),  # untried in P
        ("s,a,c,s2,done,cut|P,x,1,P,0,1", f"{ROWS} --truncated cut --discount 0.75", "x", 4),
        ("s,a,c,s2,done,cut|P,x,1,P,1,1", f"{ROWS} --truncated cut", "x", 1),  # terminal decides
        ("s,a,c,s2,done|P,x,1,nowhere,0", ROWS, "x", 1),
        ("ep,s,a,c|1,P,x,1|2,P,x,2|3,P,y,1.75", STEPS, "x", 1.5),
        ("ep,s,a,c|1,P,x,1|2,Q,x,4|1,Q,x,4", STEPS, "x", 3),  # interleaved episodes
        ("ep,t,s,a,c|1,10,Q,x,4|1,9,P,x,1", f"{STEPS} --step T", "x", 3),
        ("ep,t,s,a,c|1,2025-02-01,Q,x,4|1,2024-12-31,P,x,1", f"{STEPS} --step t", "x", 3),
        (
            "ep,t,s,a,c|1,2025-01-01T07:00:00Z,Q,x,4|1,2025-01-01T10:00:00+05:00,P,x,1",
            f"{STEPS} --step t",
            "x",
            3,
        ),
        ("ep,t,s,a,c|1,01/02/24,Q,x,4|1,30/01/24,P,x,1", f"{STEPS} --step t", "x", 3),
        (
            "ep,t,s,a,c|1,1/13/2024 1:00 PM,Q,x,4|1,1/13/2024 9:00 AM,P,x,1",
            f"{STEPS} --step t",
            "x",
            3,
        ),
        ("ep,t,s,a,c|1,3-Feb-24,Q,x,4|1,30 January 2024,P,x,1", f"{STEPS} --step t", "x", 3),
        (
            "ep,t,s,a,c|1,1/2/2024,Q,x,4|1,2/1/2024,P,x,1",
            f"{STEPS} --step t --date-format %d/%m/%Y",
            "x",
            3,
        ),
        (
            "s,a,c,n|P,x,0,1|P,x,4,3|P,y,2,5|P,z,0,0",
            "--state s --action a --cost c --weight n",
            "y",
            2,
        ),
        ("ep,s,a,c,d|1,P,x,1,2|1,Q,x,4,|2,P,y,1,1|2,Q,x,4,", f"{STEPS} --duration d", "x", 2),
        ("ep,s,a,c,d|1,P,x,1,0|1,Q,x,4,", f"{STEPS} --duration d", "x", 5),
        ("a,c|x,1|x,2|y,4", "--action a --cost c", "x", 1.5),  # no state
        ("ep,s,a,c|1.1,P,x,1|1.10,Q,x,4", STEPS, "x", 1),  # two episodes
        ("s,a,c,done|P,x,True,1|P,x,false,1|P,y,TRUE,1", ONE_STEP, "x", 0.5),
        ("s,a,c,done|P,x,1,1,|P,y,2,1,", ONE_STEP, "x", 1),  # a separator closes every row
        ("ep,s,a,c|1,P,x,1|1,P,,", STEPS, "x", 1),  # a final observation
        ("ep,s,a,c|1,P,2,1|1,P,NA,NA", f"{STEPS} --max-steps 1", "2", 2),
        ("ep,s,a,c,cut|1,P,x,1,0|1,P,,,1", f"{STEPS} --truncated cut", "x", 2),
        ("ep,s,a,c,cut|1,P,x,1,0|1,P,x,9,1", f"{STEPS} --truncated cut", "x", 2),
        ("ep,s,a,c,end|1,P,x,1,1|1,Q,x,9,1", f"{STEPS} --terminal end", "x", 1),
        ("s,a,c,done|P,x,0,1|P,y,1,1|P,y,1,1", f"{ONE_STEP} --min-count 2", "y", 1),
        ("s,a,c,done|P,x,0,1|P,y,1,1|P,y,1,1", f"{ONE_STEP} --min-count 5", "y", 1),
        ("s,a,c,done|P,x,0,1" + "|P,y,1,1" * 4, f"{ONE_STEP} --pessimism 3", "y", 2.5),
        ("s,a,c,done|P,1,1,TRUE|P,1.0,2,yes", ONE_STEP, "1", 1.5),
        (
            "s,a,r,s2,done|P,leave,5,,1|P,go on,3,Q,0|Q,go on,3,,1",
            ROWS.replace("cost c", "reward r") + " --discount 1",
            "go on",
            6,
        ),
    ],
)
def test_small_logs_give_hand_computed_values(fit, act, log, flags, action, value):
    assert fit(log, flags)[0] == 0
    (_, (_, best, predicted)), _ = act("s|P")
    assert (best, float(predicted)) == (action, pytest.approx(value, abs=1e-3))


@pytest.mark.parametrize("model", ["linear", "fourier", "mlp"])
def test_huge_constant_and_text_columns_mix(fit, act, command, model):
    rows = [
        f"{x}e200,7,{kind},{a},{int((a == 'up') == (x > 1))},1"
        for x in (1, 2) for kind in "uv" for a in ("up", "down")
    ] * 2  # fmt: skip
    flags = f"--state x,flat,kind --action a --cost c --terminal done --model {model}"
    code, out, _ = fit("|".join(["x,flat,kind,a,c,done", *rows]), flags)
    assert (code, json.loads(out)["categorical"]) == (0, ["kind"])
    table, warning = act("KIND,x,flat|u,1e200,7|v,2e200,7|new,1e200,7")
    assert [row[3] for row in table[1:3]] == ["up", "down"]
    assert table[3][3] == "up"  # a new category falls back on the other columns
    assert "line 4, have a category or a blank that was never seen" in warning
    assert command("export", "policy", "--out=policy.onnx")[0] == 0


def test_a_dead_end_is_not_free_and_gets_a_warning(fit, act):
    code, _, err = fit("s,a,c,s2,done|P,jump,1,nowhere,0|P,walk,1,Q,0|Q,walk,1,,1", ROWS)
    assert code == 0
    assert "1 of 3 rows lead to a state in which no decision was logged" in err
    assert act("s|P")[0][1] == ["P", "walk", "1.99"]


def test_every_row_is_counted(fit):
    log = "ep,s,a,c,cut|1,P,x,1,0|1,Q,,,||,,,,|2,P,x,1,0|2,R,x,1,1"
    summary = json.loads(fit(log, f"{STEPS} --truncated cut")[1])
    assert (summary["rows_used"], summary["rows_into_unseen_states"]) == (2, 1)
    assert list(summary["left_out"].values()) == [1, 1, 1]


CLEAN = "s,a,c,done\n1,é,0.5,1\n2,y,1,1\n"


@pytest.mark.parametrize(
    ("log", "flags", "words"),
    [
        ("s,a,c,done|0.5,x,1,1||,x,,1", ONE_STEP, "column 'c', line 4: the value is missing"),
        ("s,a,c,done|0.5,x,1,1|oops,x,1,1", ONE_STEP, "column 's', line 3: 'oops'"),
        ("s;a;c;done|P;x;7;1|P;x;1,500;1", ONE_STEP, "line 3: '1,500' may have a decimal comma"),
        ("s,a,c,done|0,5,x,1,1", ONE_STEP, "line 2 has 5 cells"),
        ("s,a,c,done" + "|0,x,1,1" * 3 + "|?,x,1,1|oops,x,1,1", ONE_STEP, "line 5: '?'"),
        ("s,a,c,done|1.5 kg,x,1,1|2.25 kg,x,1,1", ONE_STEP, "line 2: '1.5 kg'"),
        ('s,a,c,done|P,"Plan" A,1,1', ONE_STEP, "line 2 has a quote"),
        ("s,a,c,w|P,x,1,-2", "--action a --cost c --weight w", "column 'w', line 2"),
        ("s,a,c,p|P,x,1,0", "--action a --cost c --propensity p", "column 'p', line 2"),
        ("s,a,c,ok|P,x,1,y", "--action a --cost c --allowed ok", "lacks the action that was"),
        ("ep,s,a,c|1,P,x,1|1,P,x,1", f"{STEPS} --horizon 1", "an episode has 2 decisions"),
        ("ep,t,s,a,c|1,1/2/2024,P,x,1|1,2/1/2024,Q,x,1", f"{STEPS} --step t", "--date-format"),
        ("ep,t,s,a,c|1,24/01/30,P,x,1|1,24/02/01,Q,x,1", f"{STEPS} --step t", "--date-format"),
        ("ep,t,s,a,c|1,Dec-23,P,x,1|1,Jan-24,Q,x,1", f"{STEPS} --step t", "--date-format"),
        (CLEAN, f"{ONE_STEP} --out log.csv/policy", "cannot write log.csv/policy"),
        ("s,a,c,done,note|P,x,1,1,|P,y,0,1,1,", ONE_STEP, "line 3 has 6 cells"),
        ("s,a,c,done|P,x,1,1,,9", ONE_STEP, "line 2 has 6 cells"),
        (CLEAN, f"{ONE_STEP} --seed {10**30}", "seed"),
        ("s,a,c,done|P,x,1,1|P,x", ONE_STEP, "line 3 has 2 cells"),
        ('s,a,c,done,note|P,x,1,1,"a|b"|P,x,inf,1,', ONE_STEP, "column 'c', line 4"),
        ('s,a,c,done,note|P,x,1,1,"open|P,y,0,1,', ONE_STEP, "quote"),
        ("s,a,c,done|P,x,1,maybe", ONE_STEP, "column 'done', line 2: 'maybe'"),
        ("s,a,c,done|P,x,1,0", ONE_STEP, "--next-state"),
        ("s,a,c,done|P,,1,1", ONE_STEP, "column 'a', line 2"),
        ("s,a,c,c,done|P,x,1,1,1", ONE_STEP, "2 columns called 'c'"),
        ("s,a,cost,done|P,x,1,1", ONE_STEP, "no column 'c'"),
        ("s,a,c,done", ONE_STEP, "no rows"),
        ("", ONE_STEP, "empty"),
        (
            CLEAN.encode("cp1252"),
            ONE_STEP,
            "line 2 is not UTF-8: name its encoding with --encoding",
        ),
        ("ep,s,a,c|1,P,,1|1,P,x,1", STEPS, "column 'a', line 2"),
        ("ep,t,s,a,c|1,0,P,x,1|1,0,P,x,1", f"{STEPS} --step t", "line 3: '0' is repeated"),
        ("s,a,c,done|0.5,x,1,1", f"{ONE_STEP} --pessimism 1", "need a table"),
        (CLEAN, f"{ONE_STEP} --discount 1.5", "discount"),
        (CLEAN, f"{ONE_STEP} --loss cubic", "unknown loss"),
        (CLEAN, f"{ONE_STEP} --folds 3", "3 folds"),
        ("s,a,c,done" + "".join(f"|P,{i},0,1" for i in range(1001)), ONE_STEP, "limit is 1,000"),
        ("s,a,c,done" + "".join(f"|id{i},x,1,1" for i in range(100)), ONE_STEP, "looks like an id"),
    ],
    ids=lambda x: str(x)[:30],
)
@pytest.mark.quick
def test_bad_input_is_named_and_the_old_policy_survives(fit, tmp_path, log, flags, words):
    (tmp_path / "policy").write_text("precious")
    code, out, err = fit(log, flags)
    assert (code, out, err.count("error"), "Traceback" in err) == (2, "", 1, False)
    assert words in err
    assert (tmp_path / "policy").read_text() == "precious"


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("ep,s,a,c|1,P,stop,1|2,P,stop.,1", "both 'stop' and 'stop.'"),
        ("ep,s,a,c|1,P,x,1|2,\uff30,x,1", "both 'P' and '\uff30'"),
        ("ep,s,a,c|1,P,0.5,1|2,P,0.50,1", "both '0.5' and '0.50'"),
        ("ep,s,a,c|1,P,x,1|2,NA,x,1", "column 's' has 'NA'"),
        ("ep,s,a,c|1,P,x,1|2,P,null,1", "column 'a' has 'null'"),
        ("ep,s,a,c|1,P,x,1|NA,P,x,1", "column 'ep' has 'NA'"),
        ("ep,s,a,c|1,P,x,1|2,P,x,1|1,Q,x,1", "returns to an earlier id in line 4"),
        ("ep,s,a,c|1,P,x,1|1,P,x,1|2,P,x,1|2,P,x,1", "add --horizon 2"),
        ("ep,s,a,c" + "".join(f"|{i},P,{i}.5,1" for i in range(40)), "looks continuous, with 40"),
        (
            "ep,s,a,c" + "".join(f"|{i},id{i},x,1" for i in range(40)),
            "40 states are seen only once",
        ),
        ("ep,s,a,c|1,P,x,0|1,Q,,5", "counts towards its episode's last decision"),
        ("ep,s,a,c|1,P,x,1|1,P,x,0|1,P,x,0|2,P,x,0", "1 of 4 decisions are left out"),
    ],
)
def test_doubtful_cells_get_a_warning(fit, log, words):
    code, _, err = fit(log, f"{STEPS} --max-steps 3")
    assert code == 0
    assert words in err


@pytest.mark.parametrize(
    ("roles", "options", "in_python", "as_flags"),
    [
        ({"max_steps": 3}, {}, "`max_steps` needs `episode`", "--max-steps needs --episode"),
        ({}, {"model": "linear", "min_count": 2}, "`min_count` and", "--min-count and"),
        ({"state": "s,t,u,v,w,x,y,z"}, {"model": "fourier"}, "`model='ran", "use --model random-"),
    ],
)
def test_messages_name_arguments_in_python_and_flags_in_a_shell(
    fit, roles, options, in_python, as_flags
):
    frame = pd.DataFrame(dict.fromkeys("stuvwxyzac", range(7)) | {"done": 1})
    roles = {"state": "s", "action": "a", "cost": "c", "terminal": "done"} | roles
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (roles | options).items()]
    assert as_flags in fit(frame.to_csv(), " ".join(flags))[2]
    with pytest.raises(ValueError, match=in_python):
        fj.fit_log(fj.read_log(frame, **roles | {"state": roles["state"].split(",")}), **options)


@pytest.mark.quick
def test_json_lines_may_be_wide_and_faults_name_their_line(fit):
    row = json.dumps({"s": "P", "a": "x", "c": 1, "done": 1} | {f"k{i}": i for i in range(250)})
    assert fit(row, ONE_STEP, "log.jsonl")[0] == 0
    stray = json.dumps({"s": "P", "a": "x", "c": "oops", "done": 1})
    assert "column 'c', line 4" in fit(f"{row}||{{}}|{stray}", ONE_STEP, "log.jsonl")[2]
    assert "line 3 is not JSON" in fit(f"{row}|{row}|{row[:9]}|{row}", ONE_STEP, "log.jsonl")[2]


def test_act_says_that_it_skips_empty_rows(fit, act):
    fit(CLEAN, ONE_STEP)
    table, warning = act('s|1|""|2')
    assert len(table) == 3
    assert "empty rows" in warning


def test_the_summary_counts_in_the_singular(fit, command):
    fit("s,a,c,done|P,x,1,1", ONE_STEP)
    out = command("fit", "log.csv", "--out=policy", *ONE_STEP.split())[1]
    assert "Used 1 row in 1 episode;" in out


@pytest.mark.quick
def test_python_rows_keep_their_names_and_types():
    frame = pd.DataFrame({"a": [False, True], "t": list("QP"), "s": list("PQ"), "c": 1, "end": 1})
    roles = {"state": pd.Index(["s", "t"]), "action": "a", "cost": "c", "terminal": "end"}
    policy = fj.fit_log(fj.read_log(frame, **roles))
    records = [{"s": "P", "t": "Q"}, {"c": 0, "t": "P", "s": "Q"}]
    relation = duckdb.sql("FROM (VALUES ('Q', 'P'), ('P', 'Q')) AS rows(t, s)")
    for rows in (frame, frame.to_records(), records, relation):
        assert policy.act(rows).tolist() == [False, True]
    assert policy.act(frame.loc[0, ["t", "s"]]).tolist() == [False]
    numbered = frame.set_axis(range(5), axis=1)
    assert fj.read_log(numbered, state=1, action=0, cost=3, terminal=4).episodes == 2
    for words, call in {
        "rows of s, t": lambda: policy.act([["P", "Q"], ["P"]]),
        "one length": lambda: policy.act({"s": ["P"], "t": []}),
        "mask": lambda: policy.act(frame, allowed=[1, 2]),
        "read_log": lambda: fj.cross_fit(frame),
    }.items():
        with pytest.raises(ValueError, match=words):
            call()


@pytest.mark.parametrize(
    "step",
    [
        ["2025-01-01T07:00:00Z", "2025-01-01T10:00:00+05:00"],
        pd.to_datetime(["2025-01-02", "2025-01-01"], utc=True),
        pd.to_datetime(["2025-01-02", "2025-01-01"]),
        pd.to_timedelta([10, 9], "D"),
    ],
)
@pytest.mark.quick
def test_times_order_a_frame(step):
    frame = pd.DataFrame({"ep": 1, "t": step, "s": "P", "a": "x", "c": [2, 1]})
    log = fj.read_log(frame, state="s", action="a", cost="c", episode="ep", step="t")
    assert log.cost.tolist() == [1, 2]


def test_codes_that_differ_by_a_trailing_zero_stay_apart(fit, act):
    fit("s,a,c,done|250.1,x,1,1|250.10,y,2,1|3.5,z,3,1", f"{ONE_STEP} --categorical s")
    assert [row[1] for row in act("s|250.10|250.1|3.50")[0][1:]] == ["y", "x", "z"]


def test_identifiers_and_forced_categories_stay_labels(fit, act):
    fit("s,a,c,done|07,x,1,1|7,y,2,1|9007199254740993,x,3,1|9007199254740992,y,4,1", ONE_STEP)
    assert [row[2] for row in act("s|07|7|9007199254740993")[0][1:]] == ["1", "2", "3"]
    assert fit("s,a,c,done|1,x,1,1|end,y,2,1", f"{ONE_STEP} --categorical s")[0] == 0


def test_names_and_labels_stay_text(fit, act):
    name = "s';drop/**/table--"
    fit(f"{name},a,c,done|=1+1,@now,1,1|Q,-1,2,1", ONE_STEP.replace("state s", f"state {name}"))
    assert act(f'"{name}"|=1+1|Q')[0][1:] == [["'=1+1", "'@now", "1"], ["Q", "-1", "2"]]


def test_python_takes_frames_and_masks_and_a_new_process_agrees(tmp_path):
    frame = pd.DataFrame({"s": list("PPPQ"), "a": [5, 7, 7, 9], "c": [0, 1, 1, 2], "done": True})
    policy = fj.fit_log(fj.read_log(frame, state="s", action="a", cost="c", terminal="done"))
    assert policy.act(frame).tolist() == [5, 5, 5, 9]
    assert policy.act([["P"]], allowed=[False, True, True]).tolist() == [7]
    with pytest.warns(fj.FitWarning, match="never seen"):
        assert policy.act([{"s": "Z"}]).tolist() == [7]
    with pytest.warns(fj.FitWarning, match="never seen"):
        assert policy.act({"s": ["Z"]}, allowed=[[False, False, True]]).tolist() == [9]

    rng = np.random.default_rng(0)
    log = {"x": rng.normal(size=200), "y": 1e9 + rng.random(200), "a": rng.choice(list("LR"), 200)}
    log |= {"c": (log["x"] > 0) == (log["a"] == "L"), "ep": np.arange(200) // 2}
    log["c"] = log["c"].astype(float)
    roles = {"state": ["x", "y"], "action": "a", "cost": "c", "episode": "ep"}
    with pytest.warns(fj.FitWarning, match="horizon=2"):
        policy = fj.fit_log(fj.read_log(log, **roles), discount=0.5)
    fj.save(tmp_path / "policy", policy)
    pd.DataFrame(log).to_csv(tmp_path / "log.csv", index=False)
    arguments = [sys.executable, "-m", "fqi_jax", "act", tmp_path / "policy", tmp_path / "log.csv"]
    printed = pd.read_csv(io.BytesIO(subprocess.check_output(arguments)))
    assert printed["best_action"].tolist() == policy.act(log).tolist()
    np.testing.assert_allclose(printed["value"], advised(policy, log)[1], rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.quick
def test_a_minari_data_set(command, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from gymnasium.spaces import Discrete
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [
        EpisodeBuffer(observations=np.array(states), actions=[0], rewards=[reward],
                      terminations=[ends], truncations=[not ends], infos={})
        for states, reward, ends in (([0, 1], 1.0, False), ([1, 0], 4.0, True))
    ]  # fmt: skip
    spaces = {"observation_space": Discrete(2), "action_space": Discrete(2)}
    minari.create_dataset_from_buffers("tiny-v0", episodes, **spaces)
    assert command("fit", "tiny-v0", "--discount=0.5", "--out=policy")[0] == 0
    np.testing.assert_allclose(advised(fj.load("policy"), [0, 1])[1], [3, 4])
