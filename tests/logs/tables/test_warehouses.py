"""Logs in many files, in partitions and in typed columns give the log of one clean table."""

from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import fqi_jax as fj
from fqi_jax.logs.log import read
from fqi_jax.logs.tables import json_rows

pytestmark = [
    pytest.mark.quick,
    pytest.mark.usefixtures("command"),
    pytest.mark.filterwarnings("ignore:.*still running when the log ends"),
]

PLAIN = {"action": "a", "reward": "r"}
STEPS = PLAIN | {"episode": "e", "step": "t", "state": "s"}


def visits(episodes=30, days=12):
    rng = np.random.default_rng(0)
    rows = [(e, t) for e in range(episodes) for t in range(e % 3, rng.integers(4, days + 1))]
    frame = pd.DataFrame(rows, columns=["e", "t"])
    draws = {name: rng.normal(size=len(frame)).round(4) for name in "sr"}
    return frame.assign(a=rng.choice(["x", "y"], len(frame)), **draws)


def paths(log):
    """Each episode's states and rewards, whatever the episodes' order."""
    rows = zip(log.states[0][log.now], log.states[0][log.then], log.cost, log.terminal, strict=True)
    return sorted(pd.Series(list(rows)).groupby(log.episode).agg(list))


def by_day(frame, folder="logs"):
    Path(folder).mkdir()
    for day, rows in frame.groupby("t"):
        rows.to_csv(f"{folder}/day{day}.csv", index=False)
    return folder


def test_episodes_go_on_from_one_day_s_file_to_the_next():
    frame = visits().assign(t=lambda x: x.t - x.e % 3)
    frame["done"] = frame.e != frame.e.shift(-1)
    whole, folder = paths(fj.read_log(frame, **STEPS)), by_day(frame)
    unordered = STEPS | {"step": None}
    for roles in (STEPS, unordered | {"ids": "shared"}, unordered | {"terminal": "done"}):
        assert paths(fj.read_log(folder, **roles)) == whole
    assert fj.read_log(folder, **STEPS, ids="per-file").episodes == len(frame)
    with pytest.warns(fj.FitWarning, match="come back in another file.*ids='shared'"):
        fj.read_log(folder, **unordered)


@pytest.mark.filterwarnings("ignore:column 't' skips a step")
def test_ids_that_start_afresh_stay_apart_and_an_overlap_is_refused():
    frame = visits()
    frame.to_csv("a.csv")
    frame.assign(r=frame.r + 1).to_csv("b.csv")
    assert fj.read_log(["a.csv", "b.csv"], **STEPS).episodes == 60
    frame.assign(t=frame.t + 1000, r=frame.r + 1).to_csv("b.csv")
    with pytest.warns(fj.FitWarning, match="long gap.*ids='per-file'"):
        assert fj.read_log(["a.csv", "b.csv"], **STEPS).episodes == 30
    frame[frame.t <= 3].to_csv("a.csv")
    frame[frame.t >= 3].to_csv("b.csv")
    with pytest.raises(ValueError, match="line 2 of b.csv: '3' is also a step.*ids='shared'"):
        fj.read_log(["a.csv", "b.csv"], **STEPS)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_partitions_are_columns(kind):
    frame = visits(days=5)
    frame["zone"] = np.array(["01", "1", "a/b c", None])[frame.e % 4]
    table = pa.Table.from_pandas(frame)
    ds.write_dataset(
        table, "logs", format=kind, partitioning=["t", "zone"], partitioning_flavor="hive"
    )
    for name in ("_SUCCESS", "metadata.json", "t=1/.part.crc"):
        Path("logs", name).write_text('{"rows": 1}')
    roles = STEPS | {"state": ["s", "zone"], "categorical": "zone"}
    expected = fj.read_log(frame, **roles)
    for source in ("logs", sorted(Path("logs").glob(f"*/*/*.{kind}"))):
        log = fj.read_log(source, **roles)
        assert paths(log) == paths(expected)
        assert log.frame().sort_values("s").values.tolist() == (
            expected.frame().sort_values("s").values.tolist()
        )
    dataset = ds.dataset("logs", format=kind, partitioning="hive", ignore_prefixes=list("._m"))
    assert paths(fj.read_log(dataset, **STEPS)) == paths(expected)


@pytest.mark.parametrize(
    ("mark", "name"),
    [("_delta_log/0.json", "Delta"), (".hoodie/x", "Hudi"), ("metadata/1.metadata.json", "Ice")],
)
def test_a_table_that_keeps_removed_files_is_refused(mark, name):
    for file in (Path("logs/table", mark), Path("logs/table/data/0.parquet")):
        file.parent.mkdir(parents=True)
        visits().to_parquet(file)
    for folder in ("logs", "logs/table", "logs/table/data"):
        with pytest.raises(ValueError, match=name):
            fj.read_log(folder, **PLAIN)


def as_parquet(table):
    pq.write_table(table, "log.parquet")
    return "log.parquet"


def as_nullable_frame(table):
    return table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)


TYPED = [as_parquet, as_nullable_frame, pl.from_arrow, pa.table]


@pytest.mark.parametrize("make", TYPED)
def test_long_ids_with_nulls_stay_apart(make):
    ids = [2**60, 2**60 + 1, None]
    table = pa.table({"s": ids, "x": [0.5] * 3, "a": ["u"] * 3, "r": [Decimal("1.250")] * 3})
    log = fj.read_log(make(table), **PLAIN, state=["s", "x"])
    assert log.states[0].texts().tolist() == [str(2**60), str(2**60 + 1), ""]
    assert log.cost.tolist() == [-1.25] * 3


@pytest.mark.parametrize("make", TYPED)
@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_a_span_of_time_counts_in_a_named_unit(make, unit):
    spans = pa.array([timedelta(days=1), timedelta(hours=36), None], pa.duration(unit))
    source = make(pa.table({"e": [1] * 3, "d": spans, "a": ["u"] * 3, "r": [1, 2, 4]}))
    log = fj.read_log(source, **PLAIN, episode="e", duration="d", duration_unit="days")
    assert log.duration[:2].tolist() == [1, 1.5]
    with pytest.raises(ValueError, match="duration_unit"):
        fj.read_log(source, **PLAIN, episode="e", duration="d")


def test_a_row_of_nulls_is_left_out_and_later_rows_keep_their_numbers():
    table = pa.table({"a": ["u", "", "u", "v"], "r": [1, None, 2, 5], "p": [1, None, 1, 0]})
    log = fj.read_log(as_parquet(table), **PLAIN)
    assert (log.cost.tolist(), log.left_out) == ([-1, -2, -5], {"empty": 1})
    with pytest.raises(ValueError, match="column 'p', row 4"):
        fj.read_log("log.parquet", **PLAIN, propensity="p")


def test_a_key_that_only_later_lines_have_is_blank_before(monkeypatch):
    monkeypatch.setattr(json_rows, "JSON_ROWS", 1)
    Path("log.jsonl").write_text('{}\n{"a": 0, "x": 0.5, "r": 1}\n{"s": 2.5, "a": 0, "r": 2}')
    np.testing.assert_equal(fj.read_log("log.jsonl", **PLAIN, state="s").states, [[np.nan, 2.5]])


def test_codes_beside_another_column_stay_apart_and_padded_amounts_stay_numbers():
    rows = {"s": ["01", "1"], "id": ["1" * 19, "1" * 18 + "2"], "hour": ["07", "12"]}
    log = fj.read_log(rows | {"a": ["u", "u"], "r": [0, 1]}, **PLAIN, state=list(rows))
    assert [x.texts().tolist() for x in log.states[:2]] == [rows["s"], rows["id"]]
    assert log.states[2].tolist() == [7, 12]


@pytest.mark.parametrize(
    "ids", [["1.23457E+18"] * 2, ["1,23457E+11"] * 2, np.full(2, 2.0**53), np.float32([2e7, 3e7])]
)
def test_rounded_ids_are_refused(ids):
    rows = {"e": ids, "a": ["u", "v"], "r": [0, 1]}
    for role in ("episode", "cluster"):
        with pytest.raises(ValueError, match="column 'e', row 1: .* has been rounded"):
            fj.read_log(rows, **PLAIN, **{role: "e"})
    assert fj.read_log(rows | {"e": ["1e+05", "2e+05"]}, **PLAIN, episode="e").episodes == 2


@pytest.mark.parametrize("filler", [{"done": 1}, {"done": 0}, {"done": 1, "a": "", "r": np.nan}])
def test_padding_after_the_end_is_left_out_and_counted(filler):
    frame = visits()
    frame["done"] = (frame.e != frame.e.shift(-1)) + 0
    last = frame[frame.done == 1]
    padded = pd.concat([frame, *(last.assign(t=last.t + n, **{"r": 0} | filler) for n in (1, 2))])
    log = fj.read_log(padded, **STEPS, terminal="done")
    assert paths(log) == paths(fj.read_log(frame, **STEPS, terminal="done"))
    assert sum(log.left_out.values()) == 60


def test_rows_after_the_end_that_have_outcomes_are_episodes():
    frame = visits()
    frame["done"] = frame.e != frame.e.shift(-1)
    shared = frame.assign(e=frame.e // 3, t=range(len(frame)))
    assert fj.read_log(shared, **STEPS, terminal="done").episodes == 30
    repeated = pd.concat([frame, frame[frame.done].assign(t=lambda x: x.t + 1)])
    with pytest.warns(fj.FitWarning, match="30 rows after the end"):
        fj.read_log(repeated, **STEPS, terminal="done")


@pytest.mark.parametrize("name", ["log.parquet", "log.csv", "log.jsonl"])
def test_a_large_log_is_the_same_in_compact_types(name, monkeypatch):
    frame = visits(800).assign(clock=lambda x: 1e9 + x.s, tenths=lambda x: x.t / 10, unused=0.5)
    frame.to_parquet("log.parquet")
    frame.to_csv("log.csv")
    frame.to_json("log.jsonl", orient="records", lines=True)
    monkeypatch.setattr(read, "LARGE", 1000)
    columns = ["s", "t", "clock", "tenths"]
    log = fj.read_log(name, **STEPS | {"state": columns}, accept="last-stage")
    assert [x.dtype.itemsize for x in log.states] == [4, 4, 8, 8]
    for column, found in zip(columns, log.states, strict=True):
        np.testing.assert_allclose(found[log.now], frame[column], rtol=1e-7)


@pytest.mark.parametrize("name", ["b.orc", "log.csv.1", "b.psv", "_b.csv", "part-0"])
def test_no_file_that_may_be_a_log_is_left_out_in_silence(name):
    Path("logs").mkdir()
    for file in ("licenses_sold.csv", "LICENSE", "README.md", "policy.fqi", "_SUCCESS", name):
        Path("logs", file).write_text("a,r\nx,1\n")
    with pytest.warns(fj.FitWarning, match=f"{name} is left out") as caught:
        assert len(fj.read_log("logs", **PLAIN).cost) == len(caught) == 1


@pytest.mark.parametrize(
    "ids", [[b"\0\t", b"\0\n", b"\0 "], [b"\xff", b"\\xff", b" "], [[2**62], [2**62 + 1], [None]]]
)
def test_binary_and_nested_ids_stay_apart(ids):
    table = pa.table({"s": ids, "a": ["x"] * 3, "r": [1, 2, 3]})
    for source in (as_parquet(table), table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert len(fj.read_log(source, state="s", **PLAIN).states[0].names) == 3


def test_spans_of_time_as_objects_count_and_a_mix_with_numbers_is_refused():
    rows = {"e": [1, 1], "a": ["x", "x"], "r": [1, 2], "d": [timedelta(hours=6), None]}
    roles = PLAIN | {"episode": "e", "duration": "d", "duration_unit": "days"}
    pd.DataFrame(rows).to_parquet("a.parquet")
    assert fj.read_log(rows, **roles).duration[0] == 0.25
    pd.DataFrame(rows | {"e": 2, "d": 1}).to_csv("b.csv")
    with pytest.raises(ValueError, match="b.csv: column 'd' holds numbers, but spans"):
        fj.read_log(["a.parquet", "b.csv"], **roles)


def test_a_state_that_a_spreadsheet_has_rounded_is_doubted():
    with pytest.warns(fj.FitWarning, match="1.23457E.18: if they are ids"):
        fj.read_log({"s": ["1.23457E+18", ""], "a": ["x", "y"], "r": [1, 2]}, state="s", **PLAIN)


@pytest.mark.parametrize("zone", ["CET+1", "CST", "PM IST"])
def test_a_zone_that_has_only_a_name_is_refused(zone):
    rows = {"t": ["01-MAR-2024 09:30 UTC", f"01-MAR-2024 10:00 {zone}"], "r": [1, 2]}
    with pytest.raises(ValueError, match="row 2"):
        fj.read_log(rows | {"a": ["x", "x"]}, step="t", **PLAIN)


def test_stray_quotes_join_no_rows_that_have_no_numbers():
    Path("log.csv").write_text('a,r,note\nx,yes,"big\ny,no,fine\nx,yes,5"\n')
    with pytest.raises(ValueError, match="line 2 has a quote"):
        fj.read_log("log.csv", **PLAIN)


@pytest.mark.parametrize("make", TYPED)
def test_a_span_of_time_in_a_state_counts_in_seconds(make):
    spans = pa.array([timedelta(hours=n) for n in range(50)])
    log = fj.read_log(
        make(pa.table({"s": spans, "a": ["u"] * 50, "r": [1] * 50})), **PLAIN, state="s"
    )
    assert log.states[0].tolist() == [3600 * n for n in range(50)]


def test_no_partition_comes_from_above_the_folder_that_is_named():
    Path("run=7/logs/day=1").mkdir(parents=True)
    Path("run=7/logs/day=1/0.csv").write_text("a,r\nx,1\n")
    for source in ("run=7/logs", "run=7/logs/day=1", "run=7/logs/day=1/0.csv"):
        assert fj.read_log(source, **PLAIN, state="day").states[0] == [1]
        with pytest.raises(ValueError, match="no column 'run'"):
            fj.read_log(source, **PLAIN, state="run")


@pytest.mark.parametrize(
    "states",
    [
        np.float32([0.1, 0.7]),
        np.float32([1 / 3, 2 / 3]),
        pd.to_datetime(["2024-01-01", "2024-01-02"]),
        pd.to_datetime(["2024-01-01 00:00", "2024-01-01 05:30"]).tz_localize("Europe/Paris"),
    ],
)
def test_a_typed_state_matches_its_own_csv(states):
    frame = pd.DataFrame({"s": states, "a": ["x", "y"], "r": 1})
    (
        frame.to_parquet("log.parquet"),
        frame.to_csv("log.csv"),
        pl.from_pandas(frame).write_csv("b.csv"),
    )
    sources = "log.parquet", "log.csv", "b.csv"
    for source in sources:
        policy = fj.fit_log(fj.read_log(source, **PLAIN, state="s"), model="tabular")
        assert [policy.act(other).tolist() for other in sources] == [["x", "y"]] * 3


@pytest.mark.parametrize("name", ["", "log.parquet.gzip", "log.dta"])
def test_ordered_categories_are_steps_in_a_frame_in_parquet_and_in_stata(name):
    step = pd.Categorical(["late", "first", "mid"], ["first", "mid", "late"], ordered=True)
    frame = pd.DataFrame({"e": 1, "t": step, "s": 0.5, "a": "x", "r": [3, 1, 2]})
    frame.to_parquet("log.parquet.gzip", compression="gzip"), frame.to_stata("log.dta")
    assert fj.read_log(name or frame, **STEPS).cost.tolist() == [-1, -2, -3]
