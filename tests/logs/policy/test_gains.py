"""What `act --values` shows of caution, and that ONNX copies each candidate that has it."""

import functools
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import fqi_jax as fj
from fqi_jax._pytree import replace

LABELS = ["a", "b", "c"]
CASES = [
    ("adaptive", "x,z"), ("trees", "x,z"), ("multi-step", "x,z"), ("clone", "x,z"),
    ("near-logger", "x,z"), ("trees", "kind"), ("clone", "kind"), ("tabular", "kind"),
]  # fmt: skip


def states(rng, count):
    """With a blank in a few, and a mask that allows something."""
    x, masks = rng.random(count), rng.random((count, 3)) < 0.7
    masks[np.arange(count), rng.integers(3, size=count)] = True
    frame = pd.DataFrame({
        "x": x, "z": np.where(rng.random(count) < 0.05, np.nan, rng.normal(size=count)),
        "kind": np.char.mod("k%d", x * 10), "ok": ["|".join(np.array(LABELS)[m]) for m in masks],
    })  # fmt: skip
    return frame, masks


def mean_reward(frame):
    """[N, A]. The stripes are what trees find and smooth features do not."""
    stripes = (frame["x"] * 10).astype(int) % 2
    return np.stack([0 * stripes, 2 * stripes - 1, 0 * stripes + 0.05], 1)


@functools.cache
def fitted(model, state, masked=False):
    """Short episodes. The logger's usual action is the first that is allowed."""
    rng = np.random.default_rng(0)
    frame, masks = states(rng, 1500)
    masks |= not masked
    action = np.where(rng.random((len(frame), 1)) < 0.4, masks, masks * rng.random(masks.shape))
    action = action.argmax(1)
    reward = mean_reward(frame)[np.arange(len(frame)), action] + rng.normal(0, 0.5, len(frame))
    frame = frame.assign(
        e=(rng.random(len(frame)) < 0.4).cumsum(), a=np.array(LABELS)[action], r=reward
    )
    roles = {"state": state.split(","), "allowed": "ok" if masked else None}
    log = fj.read_log(frame, episode="e", action="a", reward="r", **roles)
    return fj.fit_log(log, model=model, discount=0.5, caution=None if model == "clone" else 1)


PROBE, MASKS = states(np.random.default_rng(1), 600)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("model", "state"), CASES)
def test_gains_explain_the_advice(model, state, masked):
    policy, masks = fitted(model, state, masked), MASKS | (not masked)
    shown, values, best = policy.gains(PROBE), policy.values(PROBE).to_numpy(), policy.act(PROBE)
    gain, error = (shown.filter(regex=f"^{x}_").to_numpy() for x in ("gain", "se"))
    usual, chosen = (np.array(LABELS) == np.asarray(x)[:, None] for x in (shown.usual_action, best))
    assert (usual.argmax(1) == masks.argmax(1)).mean() > 0.8
    np.testing.assert_allclose(gain, values - values[usual][:, None], atol=1e-6)
    assert (np.isnan(error) == ~masks).all() and not error[usual].any()
    assert 0.03 < np.median(error[masks & ~usual]) < 0.4  # the noise of 0.5, over tens of rows
    leaves = best != shown.usual_action
    assert leaves.any() == (model != "clone")
    assert (gain[chosen] > error[chosen] / 2)[leaves].all()
    passed_over = np.nanmax(gain, 1) > gain[chosen]
    beyond_doubt = np.nanmax((gain - 2 * error)[~leaves]) > 1e-3  # near-logger's caution is 2
    assert passed_over.any() and (model == "clone" or not beyond_doubt)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("model", "state"), CASES)
def test_onnx_agrees_with_act(model, state, masked, tmp_path):
    fj.save(tmp_path / "policy", fitted(model, state, masked))
    policy = fj.load(tmp_path / "policy")
    if (model, state) == ("trees", "x,z"):
        assert policy.summary["trees"] > 0
    assert_exported_alike(policy, tmp_path)


def assert_exported_alike(policy, folder):
    fj.export_onnx(folder / "policy.onnx", policy)
    feed = {
        x: PROBE[x].to_numpy(object if text else float) for x, text in policy.advisor.kinds.items()
    }
    feed |= {"ok": MASKS} if policy.advisor.schema.roles.allowed else {}
    labels, values = onnxruntime.InferenceSession(folder / "policy.onnx").run(None, feed)
    np.testing.assert_allclose(values, policy.values(PROBE), atol=1e-3)
    assert (labels == policy.act(PROBE)).mean() > 0.998


def test_trees_of_which_none_was_kept_are_exported(tmp_path):
    policy = fitted("trees", "x,z")
    scorer = policy.advisor.scorer
    bare = replace(scorer.policy.params, ensemble=scorer.policy.params.ensemble.of([]))
    scorer = replace(scorer, policy=replace(scorer.policy, params=bare))
    assert_exported_alike(replace(policy, advisor=replace(policy.advisor, scorer=scorer)), tmp_path)


NOISY = "s,a,b,c|" + "|".join(f"P,{x},1,{y}" for x, y in zip("xxxxyy", "133135", strict=True))


@pytest.mark.parametrize("model", ["tabular --caution 3", "clone"])
def test_a_table_s_error_is_that_of_a_difference_of_means(fit, act, command, model):
    """The pooled variance is 6 / 4, and the rows are 4 and 2."""
    fit(NOISY, f"--state s --action a --reward c --model {model}")
    (header, known, new), _ = act("s|P|Q", "--values")
    assert ",".join(header[3:]) == "value_x,value_y,usual_action,gain_x,gain_y,se_x,se_y,caveat"
    assert known[1:9] == ["x", "2", "2", "4", "x", "0", "2", "0"]
    assert float(known[9]) == pytest.approx((1.5 / 4 + 1.5 / 2) ** 0.5, rel=1e-4)
    assert new[1:-1] == ["x", "", "", "", "x", "", "", "", ""]
    printed = command("act", "policy", "states.csv", "--values")[1]
    assert command("act", "policy", "states.csv", "--values", "--out=out.parquet")[0] == 0
    assert command("act", "policy", "out.parquet", "--values")[1] == printed


def test_a_gain_is_a_saving_in_cost_and_each_column_has_its_usual_value(fit, act):
    fit(NOISY, "--state s --action a,b --cost c --caution 1")
    shown = dict(zip(*act("s|P", "--values")[0], strict=True))
    assert [shown[x] for x in ("usual_a", "usual_b", "gain_y+1")] == ["x", "1", "-2"]
    assert act("s", "--values")[0] == [list(shown)]


def test_a_clone_keeps_to_the_habit_where_there_is_no_noise():
    rows = {"s": ["P"] * 4, "a": list("xxxy"), "r": [-1e12, -1e12, -1e12, 1e12]}
    policy = fj.fit_log(fj.read_log(rows, state="s", action="a", reward="r"), model="clone")
    assert policy.act(["P"]).tolist() == ["x"]
    assert policy.gains(["P"]).se_y[0] < 1e-8 * 1e12


def test_a_policy_with_no_caution_says_so(fit, act, monkeypatch):
    fit(NOISY, "--state s --action a --reward c --model tabular")
    with pytest.raises(ValueError, match="no caution"):
        fj.load("policy").gains(["P"])
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    table, note = act("s|P", "--values")
    assert table[0][-1] == "value_y" and "with --caution above 0" in note
