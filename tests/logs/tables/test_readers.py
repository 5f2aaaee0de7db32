"""Files and frames as people have them give the clean file's log."""

import io
import json
import sys
from datetime import date

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from xopen import xopen

import fqi_jax as fj
from fqi_jax.logs.tables import table, text as lines

pytestmark = pytest.mark.quick

CLEAN = "s,x,a,c\nP,0.25,é,1500.5\nQ,-2,y,1\n"
ROLES = {"state": ["s", "x"], "action": "a", "cost": "c"}
COLUMNS = {"s": ["P", "Q"], "x": [0.25, -2], "a": ["é", "y"], "c": [1500.5, 1]}


def as_columns(log):
    states = log.frame().iloc[log.now].to_dict("list")
    return states | {"a": log.action.texts().tolist(), "c": log.cost.tolist()}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(name, content, encoding="utf-8"):
    with xopen(name, "wb", threads=0) as file:
        file.write(content.encode(encoding))
    return name


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("y", '"y"'),
        "\n\n" + CLEAN.replace("\n", ",\n") + ",,,,\n  \n",
        CLEAN.replace(",c", ",c,,").replace(",1\n", ",1,,\n"),
        's,x,a,c,n,,\r\nP,0.25,é,1500.5,"a\r\nb",\r\n\r\nQ,-2,y,1,\r\n',
        CLEAN + "\xa0,\xa0,\xa0,\xa0\n\xa0\n",
        CLEAN.replace("s,x", '"S","x"').replace("1500.5", '"1,500.5"'),
        "Sales, by month\n,,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        "s;x;a;c\nP;0,25;é;1.500,5\nQ;\u22122;y;1\n",
        's,x,a,c,one|two|three|four|five|six\nP,0.25,é,1500.5,\nQ,-2,y,1,"a\nb"\n',
    ],
)
def test_text_as_people_save_it(text):
    assert as_columns(fj.read_log(written("log.csv", text), **ROLES)) == COLUMNS


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("1500.5", "1500.5,"), "line 3 has 4 cells, but the rows above it have 5"),
        ("sep=¦\n" + CLEAN.replace(",", "¦"), "separator '¦', which is not ASCII"),
        ('"Sales, by month\n' + CLEAN, "line 1 has a quote that is not closed"),
    ],
)
def test_a_refusal_names_its_cause(text, words):
    with pytest.raises(ValueError, match=words):
        fj.read_log(written("log.csv", text), **ROLES)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_compressed_files_whole_and_cut_short(suffix, tmp_path):
    path = tmp_path / written(f"log[1]*.csv.{suffix}", CLEAN)
    assert as_columns(fj.read_log(path, **ROLES)) == COLUMNS
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="cannot be read"):
        fj.read_log(path, **ROLES)


@pytest.mark.parametrize("name", ["log.parquet", "log.jsonl", "log.json"])
def test_typed_files(name):
    array = "(ARRAY true)" * name.endswith("json")
    duckdb.sql(f"COPY (FROM '{written('clean.csv', CLEAN)}') TO '{name}' {array}")
    assert as_columns(fj.read_log(name, **ROLES)) == COLUMNS


def test_a_workbook_with_a_title_and_dates():
    book = openpyxl.Workbook()
    rows = [["Q", -2, "y", 1, date(2024, 2, 1), 7], ["P", 0.25, "é", 1500.5, date(2024, 1, 2), 7]]
    for row in (["Title"], [], [*COLUMNS, "t", "e"], *rows):
        book.active.append(row)
    book.save("log.xlsx")
    assert as_columns(fj.read_log("log.xlsx", **ROLES, step="t", episode="e")) == COLUMNS
    with pytest.raises(ValueError, match="line 4: 'Q'"):
        fj.read_log("log.xlsx", action="a", cost="s")


@pytest.mark.parametrize(
    "text", [CLEAN, pd.DataFrame(COLUMNS).to_json(orient="records", lines=True)]
)
def test_standard_input(monkeypatch, text):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert as_columns(fj.read_log("-", **ROLES)) == COLUMNS


def test_options_settle_what_a_file_leaves_open():
    for encoding in ("cp1252", "utf-16"):
        log = fj.read_log(written("log.csv", CLEAN, encoding), **ROLES, encoding=encoding)
        assert as_columns(log) == COLUMNS
    path = written("log.csv", "a;c\nx;1,500\n")
    costs = [fj.read_log(path, action="a", cost="c", decimal=mark).cost[0] for mark in ",."]
    assert costs == [1.5, 1500]


@pytest.mark.parametrize(
    ("text", "roles", "cost"),
    [
        ("a;c;s\nx;1.500;0,5", {"state": "s"}, 1500),  # another numeric column shows the mark
        ("a;c;s\nx;1.500;0.5", {"state": "s"}, 1.5),
        ("a;c\nx;1.500\nx;1.250.000", {}, 1500),
        ('a,c,s\nx,1.500,"1,2"', {}, 1.5),
        ('a,c,s\nx,1.500,"1,2"', {"state": "s", "categorical": "s"}, 1.5),
        ('a,c,s\nx,1.500,"1,2"', {"state": "s"}, None),
        ("a;c;s\nx;1.500;0,5", {}, None),
        ("a\tc\nx\t1.500\nx\t980", {}, None),
        ("a,c\nx,Yes\nx,no\nx,1", {}, 1),
    ],
)
def test_only_the_numbers_that_are_used_settle_their_spelling(text, roles, cost):
    if cost is None:
        with pytest.raises(ValueError, match=r"line 2: '1.500' may have .* `decimal`"):
            fj.read_log(written("log.csv", text), action="a", cost="c", **roles)
    else:
        assert fj.read_log(written("log.csv", text), action="a", cost="c", **roles).cost[0] == cost


@pytest.mark.parametrize(
    "zone", [" GMT+0200", " UTC+02:00", " GMT+2", "UTC+130", " GMT+0200 (Eastern European Time)"]
)
def test_a_zone_east_of_greenwich_is_ahead(zone):
    for day in ("Mon Jun 03 2024", "2024-06-03", "23/06/2024"):
        steps = [f"{day} 09:00:00 GMT+0000", f"{day} 10:00:00{zone}", f"{day} 08:00:00 UTC-03:00"]
        rows = {"t": steps, "e": [1] * 3, "a": ["x"] * 3, "c": [2, 1, 3]}
        log = fj.read_log(rows, episode="e", step="t", action="a", cost="c")
        assert log.cost.tolist() == [1, 2, 3]


def test_stray_quotes_join_no_rows_and_a_long_cell_is_read():
    roles = {"action": "a", "cost": "c"}
    with pytest.raises(ValueError, match="line 2 has a quote .* up to line 4"):
        fj.read_log(written("log.tsv", 'n\ta\tc\n"big\tx\t1\nb\tx\t2\n12"\ty\t3\n'), **roles)
    with pytest.raises(ValueError, match="up to line 3"):
        fj.read_log(written("log.csv", 'n,a,c\n"big,x,1\n12",y,3\n'), **roles)
    assert fj.read_log(written("log.csv", 'a,c,n\nx,1,"Hi\nwell, yes, no"'), **roles).cost == [1]
    text = 'n\ta\tc\n"two\nlines"\tx\t1\n5" pipe\tx\t2\n' + "z" * 200_000 + "\ty\t4\n"
    assert fj.read_log(written("log.tsv", text), **roles).cost.tolist() == [1, 2, 4]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block", [24, 31, 40, 10_000])
def test_a_row_keeps_its_line_in_any_block(ending, block, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", block)
    rows = ["a,c,note", *['x,1, "one, two" ', "", 'y,2,"a\n\n""b""\nc"', ",", 'x,3,5 " pipe'] * 4]
    text = "\n".join([*rows, ""]).replace("\n", ending)
    assert (
        fj.read_log(written("log.csv", text), action="a", cost="c").cost.tolist() == [1, 2, 3] * 4
    )
    for row, words in {
        "x,?,": "line 34: '\\?'",
        "x,1": "line 34 has 2",
        'x,1,"': "line 34 has a q",
    }.items():
        with pytest.raises(ValueError, match=words):
            fj.read_log(written("log.csv", text + row + ending + "x,1,"), action="a", cost="c")


def test_a_header_cell_may_have_a_line_break(command):
    written("log.csv", '"last\nvisit",a,c\nP,x,1\n')
    for name in ("last\nvisit", "last visit"):
        assert (
            command("fit", "log.csv", "--state", name, "--action=a", "--cost=c", "--out=p")[0] == 0
        )


NESTED = [
    {"s": {"at": [0.5, 1.5], "kind": "u"}, "a": "x", "c": 1.0},
    {"s": {"at": [2.5, 3.5], "kind": None}, "a": "y", "c": 2.0},
]


def nested_file(name):
    if name == "log.csv":  # as Python prints it
        pd.DataFrame(NESTED).to_csv(name, index=False)
        return name
    written("log.jsonl", "\n".join(map(json.dumps, NESTED)))
    duckdb.sql("COPY (FROM 'log.jsonl') TO 'log.parquet'")
    return name


@pytest.mark.parametrize(
    "make",
    [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist, "log.csv", "log.jsonl", "log.parquet"],
)
def test_nested_cells_become_columns(make):
    source = nested_file(make) if isinstance(make, str) else make(NESTED)
    found = as_columns(fj.read_log(source, state="s", action="a", cost="c"))
    assert (found["s.at.0"], found["s.at.1"]) == ([0.5, 2.5], [1.5, 3.5])
    assert found["s.kind"][0] == "u" and pd.isna(found["s.kind"][1])
    assert fj.read_log(source, state="s.at", action="a", cost="c").names == ("s.at.0", "s.at.1")
    assert fj.read_log(source, state="s.at.1", action="a", cost="c").states[0].tolist() == [
        1.5,
        3.5,
    ]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_keep_their_blanks_and_dates(make):
    columns = COLUMNS | {"n": [None, 3], "t": [date(2024, 2, 1), date(2024, 1, 2)], "e": [1, 1]}
    assert as_columns(fj.read_log(make(columns), **ROLES)) == COLUMNS
    log = fj.read_log(make(columns), **ROLES | {"state": "n"}, step="t", episode="e")
    np.testing.assert_array_equal(log.states[0][log.now], [3, np.nan])


def test_nested_next_states_pair_up_by_name():
    rows = [{"s": {"x": 1.5, "y": 2.5}, "n": {"y": 4.5, "x": 3.5}, "a": 0, "c": 1}]
    log = fj.read_log(rows, state="s", next_state="n", action="a", cost="c")
    assert [column[log.then[0]] for column in log.states] == [3.5, 4.5]


def test_an_episode_id_belongs_to_its_file(tmp_path):
    (tmp_path / "logs").mkdir()
    files = (
        written("logs/1.csv", "e,s,a,c\n1,P,x,1\n"),
        written("logs/2.csv.gz", "c;a;S;e\n2,5;x;Q;1\n"),
    )
    written("logs/README.txt", "not a log")
    roles = {"episode": "e", "state": "s", "action": "a", "cost": "c"}
    for source in (files, "logs"):
        with pytest.warns(fj.FitWarning, match="ids='shared'"):
            log = fj.read_log(source, **roles)
        assert (log.episodes, log.cost.tolist(), log.terminal.all()) == (2, [1, 2.5], True)
    for words, text in {
        "3.csv has no column 's'": "e,a,c\n1,x,1",
        "line 2 of logs/3": "e,s,a,c\n1,P,x,?",
    }.items():
        written("logs/3.csv", text)
        with pytest.raises(ValueError, match=words):
            fj.read_log("logs", **roles, ids="per-file")


def test_limits_cover_what_a_small_file_can_unfold_into(monkeypatch):
    wide = written("wide.jsonl", json.dumps({"s": [0.5] * 10_001, "a": 0, "c": 1}))
    with pytest.raises(ValueError, match="the limit is 10,000"):
        fj.read_log(wide, state="s", action="a", cost="c")
    with pytest.raises(ValueError, match="line 1 is over the limit"):
        fj.read_log(written("long.csv.gz", "a" * 2**22), action="a", cost="c")
    with pytest.raises(ValueError, match="expands past the limit of 200 times"):
        fj.read_log(written("bomb.csv.gz", ("a" * 2**20 + "\n") * 70), action="a", cost="c")
    monkeypatch.setattr(table, "MAX_CELLS", 100)
    with pytest.raises(ValueError, match="more cells than the limit"):
        fj.read_log(written("tall.csv.gz", "a,c\n" + "x,1\n" * 51), action="a", cost="c")


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_minari_keys_stay_apart_and_its_mask_is_taken(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from gymnasium import spaces
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen = {"a": np.float32([[1], [2]]), "a_0": np.array([5, 6])}
    episode = EpisodeBuffer(
        observations=seen, actions=[2], rewards=[1.0], terminations=[True], truncations=[False],
        infos={"action_mask": np.array([[1, 0, 1], [1, 1, 1]])},
    )  # fmt: skip
    space = spaces.Dict({"a": spaces.Box(0, 9, (1,)), "a_0": spaces.Discrete(9)})
    minari.create_dataset_from_buffers(
        "masked-v0", [episode], observation_space=space, action_space=spaces.Discrete(3)
    )
    log = fj.read_log("masked-v0")
    assert log.frame().to_dict("list") == {"observation.a.0": [1], "observation.a_0": [5]}
    assert log.allowed.texts().tolist() == ["0|2"]
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for source in ("masked-v0", minari.load_dataset("masked-v0")):
        assert fj.read_log(source).frame().equals(log.frame())
    with pytest.raises(FileNotFoundError, match="minari download other-v0"):
        fj.read_log("other-v0")
