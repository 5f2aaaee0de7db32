import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import fqi_jax as fj
from tests.problems import advised, fixed_fit, made_up_policy, noisy_episodes

FIXTURES = Path(__file__).parent / "fixtures"
OBS = np.random.default_rng(0).random((20, 2))


def squares(obs):
    return obs**2


@pytest.mark.parametrize(
    ("loss", "model"),
    [("log", None), ("hl_gauss", fj.RandomFourier(8)), ("squared", fj.MLP((4,)))],
)
def test_a_loaded_policy_is_the_same(key, tmp_path, loss, model):
    data = noisy_episodes()
    policy = made_up_policy(data, loss, model=model) if model else fixed_fit(key, data).policy
    fj.save(tmp_path / "policy", policy)
    loaded = fj.load(tmp_path / "policy")
    jax.tree.map(np.testing.assert_array_equal, loaded, policy)
    np.testing.assert_allclose(loaded.q(OBS, 1), policy.q(OBS, 1), rtol=1e-5)
    assert jax.tree.structure(loaded) == jax.tree.structure(policy)


@pytest.mark.parametrize("model", [fj.Features(squares), fj.Neural(nn.Dense(3))])
def test_a_model_with_code_is_passed_again(tmp_path, model):
    policy = made_up_policy(noisy_episodes(), model=model)
    fj.save(tmp_path / "policy", policy)
    with pytest.raises(ValueError, match="holds no code"):
        fj.load(tmp_path / "policy")
    loaded = fj.load(tmp_path / "policy", model=model)
    np.testing.assert_allclose(loaded.q(OBS, 0), policy.q(OBS, 0), rtol=1e-5)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9], "truncated"),
        (lambda content: b"", "truncated"),
        (lambda content: b"state,action\n1,2\n", "not a policy"),
        (lambda content: content[:-1] + b"?", "checksum"),
        (lambda content: re.sub(b'"version":"."', b'"version":"7"', content), "upgrade"),
        (lambda content: safetensors.numpy.save({"w": np.ones(2)}), "not an fqi_jax policy"),
    ],
)
@pytest.mark.parametrize("name", ["v1-policy.fqi", "v2-policy.fqi"])
@pytest.mark.quick
def test_a_bad_file_is_refused(tmp_path, name, damage, message):
    (tmp_path / "bad").write_bytes(damage((FIXTURES / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        fj.load(tmp_path / "bad")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"[1,2,1,3]", b"[1,3,1,2]"), (b'"6":', b'"7":'), (b'"F32"', b'"I32"'),
        (b'"version":"2"', b'"version":"1"'),
    ],
)  # fmt: skip
def test_the_checksum_covers_shapes_names_types_and_the_version(tmp_path, old, new):
    (tmp_path / "bad").write_bytes((FIXTURES / "v2-policy.fqi").read_bytes().replace(old, new))
    with pytest.raises(ValueError, match="checksum"):
        fj.load(tmp_path / "bad")


def define_settings(*fields):
    """One class, as successive releases of a user's module would define it."""
    return fj.pytree(type("Settings", (), {
        "__module__": __name__,
        "__annotations__": {field[0]: int for field in fields},
        **{field[0]: field[1] for field in fields if len(field) > 1},
    }))  # fmt: skip


def test_a_saved_class_can_gain_fields_with_defaults(tmp_path):
    fj.save_checkpoint(tmp_path / "old", define_settings(["size"])(3))
    listed = dataclasses.field(default_factory=list)
    grown = define_settings(["size"], ["rate", 7], ["mode", fj.static(default=1)], ["log", listed])
    loaded = fj.load_checkpoint(tmp_path / "old")
    assert jax.tree.map(lambda x: x, loaded) == grown(3, 7, 1, [])


@pytest.mark.parametrize(
    ("fields", "message"),
    [([["size"], ["rate"]], "before .*Settings had the field 'rate'"), ([], "a field 'size' that")],
)
def test_other_changes_of_fields_are_named(tmp_path, fields, message):
    fj.save_checkpoint(tmp_path / "old", define_settings(["size"])(3))
    define_settings(*fields)
    with pytest.raises(ValueError, match=message):
        fj.load_checkpoint(tmp_path / "old")


def test_large_integers_survive_a_checkpoint(tmp_path):
    fj.save_checkpoint(tmp_path / "state", np.array([2**40, 1]))
    assert fj.load_checkpoint(tmp_path / "state").tolist() == [2**40, 1]


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int64", "uint8", "bool"])
def test_a_checkpoint_keeps_each_arrays_type_and_digits(tmp_path, dtype):
    array = np.array([[1 / 3, 1 + 2**-40, 0]]).astype(dtype)
    fj.save_checkpoint(tmp_path / "state", {"array": array})
    loaded = np.asarray(fj.load_checkpoint(tmp_path / "state")["array"])
    np.testing.assert_array_equal(loaded, array, strict=True)
    with safetensors.safe_open(tmp_path / "state", "numpy") as file:
        assert file.metadata()["version"] == "2"  # earlier releases can read it


@pytest.mark.quick
def test_random_keys_survive_a_checkpoint(tmp_path):
    keys = [jax.random.key(7), jax.random.split(jax.random.key(8, impl="rbg"), 3)]
    fj.save_checkpoint(tmp_path / "state", keys)
    for path in (tmp_path / "state", FIXTURES / "v3-checkpoint.fqi"):
        for loaded, saved in zip(fj.load_checkpoint(path), keys, strict=True):
            assert (loaded.dtype, loaded.shape) == (saved.dtype, saved.shape)
            np.testing.assert_array_equal(*map(jax.random.key_data, (loaded, saved)))
        with safetensors.safe_open(path, "numpy") as file:
            assert file.metadata()["version"] == "3"  # earlier releases would misread it


def test_a_new_process_finds_built_in_classes_and_imports_no_other(tmp_path):
    stranger = fj.pytree(type("Stranger", (), {"__module__": "colorsys"}))
    fj.save_checkpoint(tmp_path / "stranger", stranger())
    script = """if True:
        import sys, pytest
        from fqi_jax import load, load_checkpoint
        assert type(load(sys.argv[1] + "/v1-table.fqi")).__name__ == "TablePolicy"
        assert type(load(sys.argv[1] + "/v1-mlp.fqi").model).__name__ == "MLP"
        assert type(load_checkpoint(sys.argv[1] + "/v1-checkpoint.fqi")[0]).__name__ == "Learner"
        sys.modules.pop("colorsys", None)
        with pytest.raises(ValueError, match="colorsys.Stranger.*import it"):
            load_checkpoint(sys.argv[2])
        assert "colorsys" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script, FIXTURES, tmp_path / "stranger"], check=True)


def test_built_in_classes_have_distinct_names():
    """Files know them by name alone."""
    source = "".join(path.read_text("utf-8") for path in Path(fj.__file__).parent.rglob("*.py"))
    names = re.findall(r"^@pytree\nclass (\w+)", source, re.MULTILINE)
    assert "Policy" in names
    assert [name for name in names if names.count(name) > 1] == []


@pytest.mark.quick
def test_files_of_every_format_version_open():
    """Each was fitted to one-step rows in which actions 0 and 1 cost 0.25 and 0.75."""
    for name in ("v1-policy", "v1-mlp", "v1-histogram", "v2-policy"):
        q = fj.load(FIXTURES / f"{name}.fqi").q([0.0], 0)
        np.testing.assert_allclose(q, [0.25, 0.75], atol=1e-3)
    for name in ("table", "features"):
        policy = fj.load(FIXTURES / f"v1-{name}.fqi")
        assert policy.act([["P", 1]]).tolist() == ["left"]
        assert advised(policy, [["P", 1]])[1] == pytest.approx(0.25, 1e-3)
    learner, rows = fj.load_checkpoint(FIXTURES / "v1-checkpoint.fqi")
    assert (learner.updates, rows) == (1000, [{"epoch": 1}])
    obs = np.array([[0.0], [1.0]])
    data = fj.Transitions.from_arrays(obs, [0, 1], [0.25, 0.75], obs, [True, True], 2)
    q = learner.train(data, 100)[0].policy.q(obs)
    np.testing.assert_allclose(np.diag(q), [0.25, 0.75], atol=0.01)


@pytest.mark.parametrize(
    ("kind", "has_its_part"),
    [
        (
            "adaptive",
            lambda policy: type(policy.advisor.scorer.policy.model).__name__ == "Adaptive",
        ),
        ("trees", lambda policy: type(policy.advisor.scorer.policy.model).__name__ == "Trees"),
        ("rule", lambda policy: "gift" in policy.rule_text),
        ("clone", lambda policy: policy.summary["model"] == "clone"),
        (
            "budget",
            lambda policy: (
                policy.advisor.price.rate > 0 and policy.advisor.schema.roles.spend == "paid"
            ),
        ),
        ("amounts", lambda policy: policy.advisor.schema.preparation.amounts),
        ("history", lambda policy: policy.advisor.schema.preparation.history == 1),
    ],
)
def test_each_kind_of_stored_policy_keeps_its_advice(tmp_path, kind, has_its_part):
    """The release that added the kind wrote the policy, and the advice beside it."""
    released, then = fj.load(FIXTURES / f"v2-{kind}.fqi"), FIXTURES / f"v2-{kind}-advice.csv"
    fj.save(tmp_path / "again", released)
    advice = pd.read_csv(then)
    for policy in (released, fj.load(tmp_path / "again")):
        assert has_its_part(policy) and repr(policy).startswith("TablePolicy")
        assert policy.act(then).tolist() == advice["best_action"].tolist()
        values = policy.values(then).add_prefix("value_")
        np.testing.assert_allclose(values, advice[values.columns], atol=1e-4)


@pytest.mark.parametrize("kind", ["table", "neural"])
def test_a_policy_of_format_3_keeps_its_advice(kind):
    """The table has an offset and a private file, and the network a mask of its support."""
    policy, then = fj.load(FIXTURES / f"v3-{kind}.fqi"), FIXTURES / f"v3-{kind}-advice.csv"
    advice, values = pd.read_csv(then), policy.values(then).add_prefix("value_")
    assert policy.act(then).tolist() == advice["best_action"].tolist()
    np.testing.assert_allclose(values, advice[values.columns], atol=1e-3)
    assert (policy.training.sketch is not None) == (kind == "table")


def assert_has_the_values_of(name, policy):
    table = np.loadtxt(FIXTURES / f"v2-{name}-values.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(policy.q(table[:, :4]), table[:, 4:], atol=1e-4)


def test_stored_random_features_keep_their_values():
    policy = fj.load(FIXTURES / "v2-random-fourier.fqi")
    assert isinstance(policy.model, fj.RandomFourier)
    assert_has_the_values_of("random-fourier", policy)


def test_a_version_2_checkpoint_keeps_its_values():
    learner, rows, numbers = fj.load_checkpoint(FIXTURES / "v2-checkpoint.fqi")
    assert (learner.updates, rows) == (200, [{"epoch": 1}])
    assert numbers.tolist() == [0.1, 0.2]
    assert_has_the_values_of("checkpoint", learner.policy)
