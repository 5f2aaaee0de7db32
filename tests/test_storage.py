from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest
import safetensors.numpy

import fqi_jax as fj
from tests.problems import noisy_episodes

FIXTURES = Path(__file__).parent / "fixtures"
OBS = np.random.default_rng(0).random((20, 2))


def squares(obs):
    return obs**2


@pytest.mark.parametrize(
    ("loss", "model"),
    [("log", fj.Fourier()), ("hl_gauss", fj.RandomFourier(8)), ("squared", fj.MLP((4,)))],
)
def test_a_loaded_policy_is_the_same(key, tmp_path, loss, model):
    policy = fj.fqi_run(key, noisy_episodes(), loss, model=model).policy
    fj.save(tmp_path / "policy", policy)
    loaded = fj.load(tmp_path / "policy")
    np.testing.assert_array_equal(loaded.q(OBS, 1), policy.q(OBS, 1))
    assert jax.tree.structure(loaded) == jax.tree.structure(policy)


@pytest.mark.parametrize("model", [fj.Features(squares), fj.Neural(nn.Dense(3))])
def test_a_model_with_code_is_passed_again(key, tmp_path, model):
    policy = fj.fqi_run(key, noisy_episodes(), model=model).policy
    fj.save(tmp_path / "policy", policy)
    with pytest.raises(ValueError, match="holds no code"):
        fj.load(tmp_path / "policy")
    loaded = fj.load(tmp_path / "policy", model=model)
    np.testing.assert_array_equal(loaded.q(OBS, 0), policy.q(OBS, 0))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9], "truncated"),
        (lambda content: b"", "truncated"),
        (lambda content: b"state,action\n1,2\n", "not a policy"),
        (lambda content: content[:-1] + b"?", "checksum"),
        (lambda content: content.replace(b'"version":"1"', b'"version":"7"'), "upgrade"),
        (lambda content: safetensors.numpy.save({"w": np.ones(2)}), "not an fqi_jax policy"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, damage, message):
    (tmp_path / "bad").write_bytes(damage((FIXTURES / "v1-policy.fqi").read_bytes()))
    with pytest.raises(ValueError, match=message):
        fj.load(tmp_path / "bad")


def test_version_1_files_open():
    """Each was fitted to one-step rows in which actions 0 and 1 cost 0.25 and 0.75."""
    np.testing.assert_allclose(fj.load(FIXTURES / "v1-policy.fqi").q([0.5], 0), [0.25, 0.75], 1e-3)
    for name in ("table", "features"):
        policy = fj.load(FIXTURES / f"v1-{name}.fqi")
        assert policy.act([["P", 1]]).tolist() == ["left"]
        assert policy.decide([["P", 1]])[1] == pytest.approx(0.25, 1e-3)
    learner, rows = fj.load_checkpoint(FIXTURES / "v1-checkpoint.fqi")
    assert (learner.updates, rows) == (1000, [{"epoch": 1}])
    obs = np.array([[0.0], [1.0]])
    data = fj.Transitions.from_arrays(obs, [0, 1], [0.25, 0.75], obs, [True, True], 2)
    q = learner.train(data, 100)[0].policy.q(obs)
    np.testing.assert_allclose(np.diag(q), [0.25, 0.75], atol=0.01)
