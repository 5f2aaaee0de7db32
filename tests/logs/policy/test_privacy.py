"""What can be had from a default policy, its ONNX and its report, by someone who tries."""

import json
import re
import stat
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import safetensors.numpy

import fqi_jax as fj
from fqi_jax.logs.diagnostics import content

FLAGS = "--state age,kg,ward,town --action a --reward r --episode email"


def patients(seed=0, rows=400):
    """Row 0 stands out in every column. Four patients are from a town where `b` works wonders."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({
        "email": [f"user{seed}-{n}@example.org" for n in range(rows)],
        "age": rng.integers(20, 80, rows), "kg": rng.normal(80, 9, rows).round(2),
        "ward": rng.choice(["east", "west"], rows), "a": np.resize(["a", "b"], rows),
        "town": np.where(np.arange(rows) < 4, "Smallville", "City"),
    })  # fmt: skip
    frame["r"] = (frame.a == "b") * (frame.age - 50) / 10 + rng.normal(0, 1, rows).round(3)
    frame.loc[0, ["age", "kg", "ward", "r"]] = 103, 171.37, "NA", 4321.75
    return frame


def numbers_and_text(path):
    arrays = safetensors.numpy.load_file(path)
    outline = arrays.pop("outline").tobytes().decode()
    found = [*(x.ravel() for x in arrays.values()), re.findall(r"-?\d+\.?\d*(?:e-?\d+)?", outline)]
    return np.concatenate([np.asarray(x, float) for x in found]), outline


@pytest.mark.parametrize("model", ["auto", "rule", "fourier"])
def test_no_row_id_or_lone_label_is_in_a_policy_its_onnx_or_its_report(fit, command, model):
    assert "4321.75 at line 2" in fit(patients().to_csv(index=False), FLAGS)[2]
    code, _, err = fit(None, f"{FLAGS} --model {model} --accept outliers")
    assert code == 0 and "'NA'" in err  # the owner is told
    patients(1).to_csv("new.csv", index=False)
    assert command("export", "policy", "--out=p.onnx")[0] == 0
    assert command("report", "policy", "new.csv", "--out=r.html", "--accept=outliers")[0] == 0
    numbers, outline = numbers_and_text("policy")
    for text in outline, Path("p.onnx").read_text("latin-1"), Path("r.html").read_text():
        assert not re.search(
            r"example\.org|Smallville|\bNA\b.{0,3}(which|and|or)|4,?321\.7|171\.37", text
        )
    assert "NA" not in fj.load("policy").advisor.scorer.encoder.columns[2]

    tensors = map(onnx.numpy_helper.to_array, onnx.load("p.onnx").graph.initializer)
    numbers = np.concatenate([numbers, *(x.ravel() for x in tensors if x.dtype != object)])
    scales = fj.load("policy").advisor.scorer.encoder.columns
    for extreme, (centre, spread) in zip(
        (103, 171.37, -4321.75), (*scales[:2], (0, 1)), strict=True
    ):
        assert not np.isclose(numbers, (extreme - centre) / spread, 1e-6, 0).any()
    spans = fj.load("policy").advisor.spans
    assert spans[0][1] > 103 and spans[1][1] > 171.37

    # With the hashes, a guess at a row could be confirmed.
    with pytest.warns(fj.FitWarning):
        log = fj.read_log("log.csv", state=["age", "kg", "ward", "town"], action="a", reward="r")
    hashes = content.own_rows(log).whole >> 32
    assert not np.isin(hashes, numbers).any()
    assert np.isin(hashes, numbers_and_text("policy.private")[0]).all()
    assert stat.S_IMODE(Path("policy.private").stat().st_mode) == 0o600


@pytest.mark.parametrize("repeats", [1, 6])
def test_an_id_is_refused_as_a_table_s_state_unless_the_user_insists(fit, repeats):
    text = patients()[1:].loc[lambda x: x.index.repeat(repeats)].to_csv(index=False)
    flags = "--state email --episode email --action a --reward r"
    code, _, err = fit(text, flags)
    assert code == 2 and "looks like an id" in err and not Path("policy").exists()
    assert "its file shows those rows" in fit(text, f"{flags} --model tabular")[2]


def test_without_its_private_file_a_policy_knows_only_the_whole_log_and_says_so(fit, command):
    rows = patients()[1:]
    fit(rows.to_csv(index=False), "--state ward --action a --reward r")
    rows[:200].to_csv("part.csv", index=False)

    def codes(log):
        told = json.loads(command("evaluate", "policy", log, "--json")[1])
        return [x["code"] for x in told["diagnostics"]]

    assert codes("part.csv") == ["training-log"]
    stale = Path("policy.private").read_bytes()
    Path("policy.private").unlink()
    assert (codes("log.csv"), codes("part.csv")) == (["training-log"], ["no-private-file"])
    fit(rows[200:].to_csv(index=False), "--state ward --action a --reward r")
    Path("policy.private").write_bytes(stale)
    assert codes("part.csv") == ["no-private-file"]


def test_saving_an_older_policy_again_takes_its_hashes_out(tmp_path):
    older = fj.load(Path(__file__).parents[2] / "fixtures/v2-trees.fqi")
    fj.save(tmp_path / "p", older)
    hashes = np.asarray(older.training.sketch.rows.whole)
    assert not np.isin(hashes, numbers_and_text(tmp_path / "p")[0]).any()
    assert np.array_equal(fj.load(tmp_path / "p").training.sketch.rows.whole, hashes)


@pytest.mark.filterwarnings("ignore:episodes end after")
def test_one_patient_s_weight_is_hidden_though_it_is_in_many_rows():
    rows = patients()[:120].loc[lambda x: x.index.repeat(6)]
    rows["r"] = np.random.default_rng(0).normal(size=len(rows))
    log = fj.read_log(rows, state="kg", action="a", reward="r", episode="email")
    advisor = fj.fit_log(log, model="adaptive", discount=0.5).advisor
    centre, spread = advisor.scorer.encoder.columns[0]
    knots = np.asarray(advisor.scorer.policy.params.scores.knots) * spread + centre
    assert knots.max() < 110 and advisor.spans[0][1] == 180


def test_a_default_table_of_single_decisions_drops_a_state_that_one_row_has(fit):
    rows = patients()[1:].assign(ward=lambda x: x.ward.mask(x.index == 7, "RARE"))
    rows.loc[7, "r"] = 9.125
    fit(rows.to_csv(index=False), "--state ward --action a --reward r")
    numbers, outline = numbers_and_text("policy")
    assert "RARE" not in outline and not np.isclose(np.abs(numbers), 9.125).any()


def test_no_command_writes_over_a_private_file_that_it_reads(fit, command):
    text, flags = patients()[1:].to_csv(index=False), "--state ward --action a --reward r"
    assert fit(text, flags, "policy.private")[0] == 2 and Path("policy.private").read_text() == text
    assert fit(text, flags)[0] == 0
    assert command("export", "policy", "--out=policy.private")[0] == 2
