"""A cell keeps its meaning and its label, whatever stands beside it."""

import json
from datetime import date, datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fqi_jax as fj
from fqi_jax.logs.tables import Labels, Request, json_rows, open_table, opened
from fqi_jax.logs.tables.writing import Writer

pytestmark = pytest.mark.quick


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(json_rows, "JSON_ROWS", 2)


def labels(source):
    return open_table(source, Request()).labels("x").texts().tolist()


def json_lines(cells):
    Path("in.jsonl").write_text("\n".join(json.dumps({"x": cell}) for cell in cells))
    return "in.jsonl"


def sheet(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("in.xlsx")
    return "in.xlsx"


def copied(source, suffix):
    out = Path("out" + suffix)
    with opened([source], Request(), []) as (file,):
        writer = Writer(suffix, file.batches(), {})
        with out.open("wb" if suffix == ".parquet" else "w") as target:
            writer.write(target, ((part, []) for part in file.batches()))
    return pq.read_table(out).to_pydict() if suffix == ".parquet" else out.read_text().splitlines()


def test_a_number_among_dates_is_no_date():
    steps = [date(2024, 1, 1), 45293, date(2024, 1, 3)]
    path = sheet(list("teac"), *([step, 1, "x", 1] for step in steps))
    with pytest.raises(ValueError, match="column 't'"):
        fj.read_log(path, episode="e", step="t", action="a", cost="c")


def test_a_boolean_among_numbers_is_no_number():
    with pytest.raises(ValueError, match="row 2: 'True'"):
        fj.read_log({"a": list("xyx"), "c": [1.5, True, 2]}, action="a", cost="c")


def test_a_sheet_s_mixed_cells_pass_through():
    path = sheet(["x", "y"], [datetime(2024, 1, 5), 1.5], [45000, True])
    assert copied(path, ".csv")[1:] == ["2024-01-05,1.5", "45000,True"]
    assert copied(path, ".jsonl")[1] == '{"x": 45000, "y": true}'
    assert copied(path, ".parquet")["y"] == ["1.5", "True"]


def test_an_object_s_label_is_its_own():
    cells = [{"k": "mail"}, {"k": "mail", "pct": 10}, {"k": "mail", "pct": 2.5}, {"k": "mail"}]
    assert labels(json_lines(cells)) == list(map(json.dumps, cells))
    assert "null" not in "".join(copied("in.jsonl", ".csv"))


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (pd.cut([1, 5], [0, 3, 6]), ["(0, 3]", "(3, 6]"]),
        (pd.period_range("2024-01", periods=2, freq="M"), ["2024-01", "2024-02"]),
        ([(1, 2), (2, 2)], ["(1, 2)", "(2, 2)"]),
        (pd.Categorical([1.5, True, None]), ["1.5", "True", ""]),
        (pd.to_timedelta([1, None], "D").as_unit("s"), ["86400 seconds", ""]),
        (pd.to_datetime([1, 2]), [f"1970-01-01 00:00:00.00000000{n}" for n in (1, 2)]),
    ],
)
def test_labels_of_pandas_types(cells, names):
    assert labels(pd.DataFrame({"x": cells})) == names


def test_a_bin_is_one_state():
    frame = pd.DataFrame({"s": pd.cut([1, 2], [0.5, 1.5, 2.5]), "a": "x", "c": 1})
    log = fj.read_log(frame, state="s", categorical="s", action="a", cost="c")
    assert log.states[0].names == ["(0.5, 1.5]", "(1.5, 2.5]"]


def test_a_span_of_time_is_a_number_and_finds_its_label_in_any_unit():
    table = open_table({"x": np.array([2, 1], "m8[D]")}, Request())
    assert table.numbers("x").tolist() == [172_800, 86_400]
    assert table.labels("x").among(["1 days", "172800000000 microseconds"]).tolist() == [1, 0]
    assert Labels.of(["24 hours"]).among(["24 hours", "1 days"]).tolist() == [0]


def test_other_frames():
    frame = pl.DataFrame({"x": pl.Series([1, "a"], dtype=pl.Object)})
    assert labels(frame) == labels(frame.lazy()) == ["1", "a"]
    assert labels(pa.table([["a"], [1], [2]], names=list("xnn"))) == ["a"]


def test_parquet_s_json_has_fields():
    pq.write_table(pa.table({"x": pa.array(['{"k": 1}'], pa.json_())}), "in.parquet")
    assert open_table("in.parquet", Request()).fields("x") == ["x.k"]


def test_long_integers_keep_their_digits():
    cells = [1234567890123456789, 1234567890123456789, 1.5]
    assert copied(json_lines(cells), ".parquet")["x"] == list(map(str, cells))
    assert labels(json_lines([10**400, 1])) == [str(10**400), "1"]
    assert open_table("in.jsonl", Request()).numbers("x").tolist() == [np.inf, 1]


def test_a_time_that_json_lines_cannot_hold():
    pq.write_table(pa.table({"x": pa.array([10**15], pa.timestamp("ms"))}), "in.parquet")
    with pytest.raises(ValueError, match="outside the years 1 to 9999"):
        copied("in.parquet", ".jsonl")
