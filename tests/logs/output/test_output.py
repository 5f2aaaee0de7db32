"""The commands leave the user's files and columns as they were, and fail with one message."""

import datetime as dt
import errno
import io
import json
import os
import sys
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fqi_jax as fj
from fqi_jax.cli import main
from fqi_jax.logs.tables import files, json_rows, text

pytestmark = pytest.mark.quick

LOG, FLAGS = "s,a,r|P,é,1|P,y,0|Q,y,2", "--state s --action a --reward r"


@pytest.fixture(autouse=True)
def policy(fit):
    assert fit(LOG, f"{FLAGS} --model tabular")[0] == 0


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(files, "BATCH_CELLS", 2)
    monkeypatch.setattr(json_rows, "JSON_ROWS", 1)


def test_no_command_writes_over_a_file_that_it_reads(command, monkeypatch):
    Path("logs/old").mkdir(parents=True)
    kept = Path("log.csv").rename("logs/old/jan.csv")
    os.link(kept, "alias.csv")
    before = kept.read_bytes()
    with kept.open() as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        for words in (("fit", *FLAGS.split()), ("act", "policy"), ("report", "policy")):
            detour = f"new/../{kept}"
            for source, out in (("logs", kept), (kept, "alias.csv"), ("-", kept), (kept, detour)):
                code, _, err = command(*words, str(source), f"--out={out}")
                assert (code, "other than the input" in err) == (2, True)
    with kept.open("a") as appended, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", appended)
        assert main(["act", "policy", "logs"]) == 2
    assert kept.read_bytes() == before


def test_advice_inside_the_folder_that_was_read_gets_a_warning(command):
    Path("days").mkdir()
    Path("days/one.csv").write_text("s\nP\n")
    assert command("act", "policy", "days", "--out=advice.csv") == (0, "", "")
    assert "more rows" in command("act", "policy", "days", "--out=days/advice.csv")[2]


def test_the_users_own_best_action_is_not_taken_for_earlier_advice(command):
    Path("own.csv").write_text("s,best_action,propensity\nP,mine,0.25\n")
    code, out, err = command("act", "policy", "own.csv")
    assert (code, "two columns called 'best_action'" in err) == (0, True)
    assert out.splitlines()[1].startswith("P,mine,0.25,")


def written_lines():
    return Path("out.jsonl").read_bytes().splitlines()


OWN = {
    "s": pa.array(["P", "Q"]).dictionary_encode(),
    "at": pa.array([dt.datetime(2024, 6, 3, 10), None], pa.timestamp("ms", "Europe/Paris")),
    "flag": [True, None],
    "price": [Decimal("12345678901234567.10"), None],
    "tags": [[1, None], []],
    "id": [2**60 + 1, None],
    "note": ["", None],
    "wait": [dt.timedelta(days=1), None],
    "more": [{"b": b"x"}, None],
}


@pytest.mark.usefixtures("small_batches")
def test_parquet_columns_pass_through(command):
    pq.write_table(table := pa.table(OWN), "in.parquet")
    for out in ("out.parquet", "out.jsonl", "out.csv"):
        assert command("act", "policy", "in.parquet", "--out", out) == (0, "", "")
    found = pq.read_table("out.parquet")
    assert found.schema.types[:-2] == pq.read_schema("in.parquet").types
    assert found.to_pydict() == table.to_pydict() | {"best_action": ["é", "y"], "value": [1, 2]}
    first, second = (json.loads(x, parse_float=Decimal) for x in written_lines())
    for name in ("flag", "price", "tags", "id", "note"):
        assert [first[name], second[name]] == OWN[name]
    assert first["at"] == "2024-06-03T12:00:00+02:00"
    assert pd.read_csv("out.csv", dtype=str).id[0] == str(2**60 + 1)


@pytest.mark.usefixtures("small_batches")
def test_json_values_pass_through_though_later_lines_differ(command):
    rows = [
        {"s": "P", "n": 1, "code": "007", "mixed": 1, "box": {"a": None}},
        {"s": "Q", "n": 2.5, "code": None, "mixed": "x", "box": {"b": [1]}, "late": False},
    ]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for out in ("out.jsonl", "out.parquet"):
        assert command("act", "policy", "in.jsonl", "--out", out) == (0, "", "")
    for row, line in zip(rows, written_lines(), strict=True):
        assert line.startswith(json.dumps(row).encode()[:-1] + b', "best_action"')
    found = pq.read_table("out.parquet").to_pydict()
    assert [found[x] for x in ("n", "code", "mixed", "late")] == [
        [1, 2.5], ["007", None], ["1", "x"], [None, False],
    ]  # fmt: skip
    assert found["box"][1] == {"a": None, "b": [1]}


def test_repeated_columns_and_those_of_later_files_are_kept(command):
    Path("today").mkdir()
    Path("today/1.csv").write_text("s,n,n\nP,1,2\n")
    Path("today/2.csv").write_text("extra,S\n3,Q\n")
    printed = command("act", "policy", "today")[1]
    assert printed == "s,n,n,extra,best_action,value\nP,1,2,,é,1\nQ,,,3,y,2\n"
    assert "written as 'n_2'" in command("act", "policy", "today", "--out=out.parquet")[2]
    assert pq.read_table("out.parquet")["n_2"].to_pylist() == ["2", None]


def test_batches_give_the_advice_and_the_warnings_of_the_whole(fit, command, monkeypatch):
    fit("x;a;r|0,5;u;1|1500;v;2", "--state x --action a --reward r --model tabular")
    Path("in.csv").write_text("x;n\n0,5;1\n7;2\n;\n1.500;3\n8;4\n1.500;5\n")
    whole = command("act", "policy", "in.csv", "--values")
    assert "2 of 5 states, first at line 3" in whole[2] and "\n1.500,5,v,2," in whole[1]
    monkeypatch.setattr(text, "BLOCK", 9)
    assert command("act", "policy", "in.csv", "--values") == whole


def test_output_is_utf_8_whatever_the_console(monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n")
    monkeypatch.setattr(sys, "stdout", console)
    assert main(["act", "policy", "log.csv"]) == 0
    assert "\nP,é,1,é,1\n" in console.buffer.getvalue().decode()


@pytest.mark.parametrize("out", ["out.parquet", "out.csv"])
def test_a_full_disk_is_one_message_and_spares_the_old_file(command, monkeypatch, out):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "no room")

    def open_drafts(path, *more, plain=Path.open, **options):
        return Full() if path.suffix == ".part" else plain(path, *more, **options)

    Path(out).write_text("precious")
    monkeypatch.setattr(Path, "open", open_drafts)
    code, _, err = command("act", "policy", "log.csv", "--out", out)
    assert (code, err.count("\n"), f"cannot write {out}" in err) == (2, 1, True)
    assert Path(out).read_text() == "precious" and not list(Path().glob(".*.part"))


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("RESOURCE_EXHAUSTED: 9 GB")])
def test_running_out_of_memory_is_one_message(fit, monkeypatch, error):
    def exhausted(*_, **__):
        raise error

    monkeypatch.setattr(fj, "fit_log", exhausted)
    code, _, err = fit(LOG, FLAGS)
    assert (code, err.count("\n"), "out of memory" in err) == (2, 1, True)


def test_a_flag_may_stand_between_the_paths(command):
    Path("held.csv").write_text("s,a,r,p\nP,é,1,0.5\nP,y,3,0.5\n")
    between = command("evaluate", "policy", "--propensity", "p", "held.csv")
    assert between == command("evaluate", "policy", "held.csv", "--propensity", "p")
    assert between[0] == 0
    with pytest.raises(SystemExit, match="2"):
        command("evaluate", "policy", "held.csv", "--propensty", "p")


def test_a_sheet_s_times_and_the_mixed_types_of_a_folder_can_be_read_back(fit, command):
    fit("s,a,r|P,x,1", "--state s --action a --reward r")
    frame = pd.DataFrame({"s": "P", "t": pd.to_datetime(["2024-01-01 00:00", "2024-01-01 05:00"])})
    frame.to_excel("states.xlsx", index=False)
    assert command("act", "policy", "states.xlsx", "--out=out.parquet")[0] == 0
    assert pd.read_parquet("out.parquet").t.tolist() == frame.t.tolist()
    Path("folder").mkdir()
    frame.assign(k=pd.array([1, 2], "Int64")).to_parquet("folder/1.parquet")
    frame.assign(k=0.5).to_parquet("folder/2.parquet")
    assert command("act", "policy", "folder", "--out=out.parquet")[0] == 0
    assert pd.read_parquet("out.parquet").k.tolist() == [1, 2, 0.5, 0.5]
