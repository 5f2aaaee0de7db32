import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fqi_jax as fj
from fqi_jax.models.neural import convolve

STATES, DISCOUNT = 4, 0.9
SMALL = fj.MLP((32, 32))
EYE = np.eye(STATES, dtype=np.float32)


def chain(rows=20_000, actions=2):
    """Action 0 advances and action 1 stays. Leaving the last state costs 1 with chance 0.6."""
    rng = np.random.default_rng(0)
    state, action = rng.integers(STATES, size=rows), rng.integers(2, size=rows)
    quits = (action == 1) & (rng.random(rows) < 0.5)  # which costs 1 with chance 0.9
    ends = (action == 0) & (state == STATES - 1)
    cost = np.where(quits, rng.random(rows) < 0.9, ends & (rng.random(rows) < 0.6))
    ahead = np.minimum(state + (action == 0), STATES - 1)
    return fj.Transitions.from_arrays(EYE[state], action, cost, EYE[ahead], quits | ends, actions)


ADVANCE = 0.6 * DISCOUNT ** np.arange(STATES)[::-1]
TRUE_Q = np.stack([ADVANCE, 0.45 + 0.5 * DISCOUNT * ADVANCE], 1)


def run(key, data, loss="log", **options):
    return fj.dqn_run(key, data, loss, **{"model": SMALL, "discount": DISCOUNT} | options)


@pytest.mark.parametrize("loss", ["log", "squared", "squared_unclipped", "c51", "hl_gauss"])
def test_each_mean_loss_recovers_the_chain(key, loss):
    result = run(key, chain(), loss, updates=3000)
    np.testing.assert_allclose(result.policy.q(EYE), TRUE_Q, atol=0.05)
    assert result.info.count == 3
    assert result.info.evaluations.sum() == 3000


def test_huber_with_a_small_threshold_finds_the_median_instead(key):
    q = run(key, chain(), fj.HuberLoss(threshold=0.01), updates=3000).policy.q(EYE)
    assert q[-1, 0] > 0.9


@pytest.mark.parametrize("loss", ["log", "c51"])
def test_double_q_agrees_and_cql_raises_the_rare_action(key, loss):
    data = chain()
    skewed = fj.Transitions.from_arrays(
        data.obs, data.action, data.cost, data.next_obs, data.terminal, 2,
        weight=np.where(data.action == 0, 0.1, 1),
    )  # fmt: skip
    plain, cautious = (
        run(key, skewed, loss, updates=3000, double_q=True, cql=weight).policy for weight in (0, 5)
    )
    np.testing.assert_allclose(plain.q(EYE), TRUE_Q, atol=0.07)
    assert plain.act(EYE).tolist() == [0] * STATES
    assert cautious.act(EYE).tolist() == [1] * STATES


def test_another_loss_solver_or_number_of_rows_draws_weights_by_the_same_program(key, monkeypatch):
    first = fj.dqn_start(key, chain(), model=SMALL)
    monkeypatch.setattr(fj.MLP, "init", None)
    second = fj.dqn_start(key, chain(50), "squared", model=SMALL, solver=fj.RMSProp())
    assert jax.tree.all(jax.tree.map(np.array_equal, first.target, second.target))


def test_a_new_learner_can_be_donated(key):
    learner = fj.dqn_start(key, chain(), model=SMALL)
    assert jax.jit(lambda x: x, donate_argnums=0)(learner).updates == 0


def test_an_untried_action_is_never_chosen(key):
    policy = run(key, chain(actions=3), updates=10).policy
    assert np.isinf(policy.q(EYE)[:, 2]).all()


@jax.default_matmul_precision("highest")
def test_vmap_devices_and_pauses_do_not_change_the_result(key):
    data, options = chain(), {"batch_size": 24, "solver": fj.Adam(), "target_period": 10}
    keys = jax.random.split(key)
    direct = run(keys[1], data, updates=50, **options).policy.q(EYE)
    mapped = jax.vmap(lambda k: run(k, data, updates=50, **options).policy.q(EYE))(keys)
    np.testing.assert_allclose(mapped[1], direct, atol=1e-3)
    assert np.abs(mapped[0] - direct).max() > 0.01
    split = run(keys[1], data, updates=50, devices=jax.devices("cpu"), **options)
    np.testing.assert_allclose(split.policy.q(EYE), direct, atol=1e-3)
    learner = fj.dqn_start(keys[1], data, model=SMALL, discount=DISCOUNT, **options)
    paused = learner.train(data, np.int32(17))[0].train(data, np.int32(33))[0]
    np.testing.assert_allclose(paused.policy.q(EYE), direct, atol=1e-5)


@jax.default_matmul_precision("highest")
def test_the_host_loop_matches_the_device_loop(key):
    def q(key, data):
        return run(key, data, model=fj.Neural(nn.Dense(2)), updates=40).policy.q(EYE)

    np.testing.assert_allclose(q(key, chain()), jax.jit(q)(key, chain()), atol=1e-5)


def test_a_loss_that_is_not_finite_stops_at_the_last_good_state(key):
    solver = fj.Adam(1e30, anneal=2500)
    with pytest.warns(fj.FitWarning, match="not finite"):
        result = run(key, chain(), "squared_unclipped", solver=solver, updates=2500)
    assert result.info.count == 1
    assert np.isfinite(result.policy.q(EYE)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": fj.Tabular(4)}, "network"),
        ({"solver": fj.LBFGS()}, "Adam"),
        ({"discount": 2}, "discount"),
        ({"updates": 0}, "updates"),
        ({"cql": -1}, "cql"),
        ({"model": fj.NatureCNN()}, "height, width"),
    ],
)
def test_bad_options_are_named(key, options, message):
    with pytest.raises(ValueError, match=message):
        run(key, chain(50), **options)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("size", "stride"), [(8, 4), (4, 2), (3, 1)])
def test_patches_match_xla_convolution(size, stride, padding):
    rng = np.random.default_rng(0)
    images, kernel = (rng.standard_normal(s, "f") for s in ((2, 21, 18, 3), (size, size, 3, 5)))
    layout = ("NHWC", "HWIO", "NHWC")
    with jax.default_matmul_precision("highest"):
        expected = jax.lax.conv_general_dilated(
            images, kernel, (stride, stride), padding, dimension_numbers=layout
        )
        found = jax.jit(convolve, static_argnums=(2, 3))(images, kernel, stride, padding)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_an_online_replay_is_a_chain_of_real_steps(key):
    data, policy = fj.collect_replay(key, fj.minatar("breakout"), 2000, envs=4)
    assert data.obs.shape == (2000, 10, 10, 4)
    assert data.obs.dtype == jnp.uint8
    goes_on = ~np.asarray(data.terminal[:-4])
    assert 0 < (~goes_on).sum() < 400
    np.testing.assert_array_equal(data.next_obs[:-4][goes_on], data.obs[4:][goes_on])
    assert (data.obs[4:][~goes_on][..., 3].sum((1, 2)) == 30).all()  # a new game has every brick
    np.testing.assert_array_equal(data.episode[4:] == data.episode[:-4], goes_on)
    assert len(np.unique(data.episode)) == 4 + (~goes_on).sum()
    assert data.cost.min() == -1
    assert np.isfinite(policy.q(data.obs[:5])).all()


@pytest.mark.parametrize(
    ("loss", "scale"),
    [("log", 10), ("squared", 1 / 2), (fj.SquaredLoss(link="sigmoid"), 10 / 0.32), ("c51", None)],
)
def test_every_loss_can_start_at_one_value_and_scale(key, tmp_path, loss, scale):
    options = {"model": fj.Linear(), "value_range": (-10, 0), "common_scale": True}
    learner = fj.dqn_start(key, chain(), loss, initial_value=-2, **options)
    fj.save(tmp_path / "policy", learner.policy)
    np.testing.assert_allclose(fj.load(tmp_path / "policy").q(EYE), -2, atol=1e-4)
    assert learner.scale == pytest.approx(scale, rel=1e-4) if scale else 0.1 < learner.scale < 10
    with pytest.raises(ValueError, match="initial_value.*within value_range"):
        fj.dqn_start(key, chain(), loss, initial_value=1, **options)


def test_curves_follow_a_run_from_its_initial_value(key):
    def score(key, policy):
        return policy.q(EYE)[-1, 0]

    options = {"initial_value": 0, "common_scale": True, "updates": 3000}
    result = run(key, chain(), record_every=1200, score=score, **options)
    np.testing.assert_allclose(result.policy.q(EYE), TRUE_Q, atol=0.05)
    assert result.curves["updates"].tolist() == [1200, 2400, 3000]
    assert result.curves["q"][-1] == pytest.approx(ADVANCE.mean(), abs=0.03)
    assert result.curves["score"][-1] == score(key, result.policy)
