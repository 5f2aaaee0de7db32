import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import fqi_jax as fj
from benchmarks import baselines
from fqi_jax.algorithms.fqi import _compiled
from tests.problems import UNIT_SQUARE, fixed_fit, noisy_arrays, noisy_episodes

PROBES = np.random.default_rng(1).random((50, 2))


def values(result):
    return np.stack([result.policy.q(PROBES, step) for step in range(4)])


def lane(tree, index):
    return jax.tree.map(lambda x: np.asarray(x)[index], tree)


def converged_scipy_values(data, loss):
    regress = baselines.scipy_lbfgs(loss, ftol=1e-15, gtol=1e-10, maxiter=5000)
    weights = baselines.finite_horizon(baselines.by_step(data), UNIT_SQUARE, regress)
    return expit(weights @ baselines.fourier(PROBES, UNIT_SQUARE, 2)).swapaxes(1, 2)


@pytest.mark.parametrize(("loss", "episodes"), [("log", 400), ("squared", 2000)])
def test_q_matches_a_converged_float64_scipy_solve(loss, episodes, key):
    data = fj.Episodes.from_arrays(**noisy_arrays(episodes=episodes))
    result = fixed_fit(key, data, loss)
    np.testing.assert_allclose(values(result), converged_scipy_values(data, loss), atol=3e-3)


def test_cold_bfgs_in_float64_matches_scipy_closely(key):
    with jax.enable_x64():
        data = noisy_episodes()
        result = fixed_fit(key, data, solver=fj.BFGS(), warm_start=False)
        assert result.policy.params.dtype == np.float64
        np.testing.assert_allclose(values(result), converged_scipy_values(data, "log"), atol=1e-4)


@fj.pytree
class PlainFourier(fj.Model):
    """The default model, hidden from the fast path."""

    def init(self, key, obs, num_actions, width):
        return {"bias": jnp.zeros(num_actions), "kernel": jnp.zeros((8, num_actions))}

    def apply(self, params, obs):
        features = jnp.cos(jnp.pi * obs @ np.indices((3, 3)).reshape(2, 9)[:, 1:])
        return (features @ params["kernel"] + params["bias"][None])[..., None]


def test_the_fast_path_matches_plain_autodiff(key):
    data, solver = noisy_episodes(), fj.LBFGS(max_iterations=1000)
    plain = fixed_fit(key, data, model=PlainFourier(), solver=solver, ridge=0.1)
    np.testing.assert_allclose(values(fixed_fit(key, data, ridge=0.1)), values(plain), atol=1e-3)


@jax.jit
@jax.vmap
def fit_each(key, data, ridge):
    return jax.jit(fixed_fit)(key, data, fj.LogLoss(), ridge=ridge)


def stack(sets):
    return jax.tree.map(lambda *x: np.stack(x), *sets)


def test_direct_jitted_and_vmapped_calls_agree_and_a_nan_lane_stays_apart(key):
    sets = [noisy_episodes(seed) for seed in range(3)]
    direct = [values(fixed_fit(key, data, "log")) for data in sets]
    keys, stacked, ridges = jax.random.split(key, 3), stack(sets), np.full(3, 1e-3)
    clean = fit_each(keys, stacked, ridges)
    for index in range(3):
        np.testing.assert_allclose(values(lane(clean, index)), direct[index], atol=1e-4)
    by_name = jax.vmap(fixed_fit, in_axes=(0, 0, None))
    assert jax.eval_shape(lambda *x: by_name(*x, "log"), keys, stacked).status.shape == (3,)

    sets[1] = jax.tree.map(lambda x: np.nan * x if x.dtype.kind == "f" else x, sets[1])
    spoilt = fit_each(keys, stack(sets), ridges)
    assert spoilt.status[1] & fj.Status.NON_FINITE
    for index in (0, 2):
        np.testing.assert_allclose(values(lane(spoilt, index)), direct[index], atol=1e-3)
        assert not spoilt.status[index] & fj.Status.NON_FINITE


def test_vmap_over_ridge_matches_direct_calls(key):
    data, ridges = noisy_episodes(), np.array([1e-3, 10, 0.1])
    results = fit_each(jax.random.split(key, 3), stack([data] * 3), ridges)
    for index, ridge in enumerate(ridges):
        expected = values(fixed_fit(key, data, ridge=ridge))
        np.testing.assert_allclose(values(lane(results, index)), expected, atol=1e-3)
    assert np.abs(values(lane(results, 0)) - values(lane(results, 1))).max() > 0.02


def test_new_data_and_numbers_of_the_same_shape_do_not_compile_again(key):
    fixed_fit(key, noisy_episodes(0), "log")
    programs = _compiled._cache_size()
    solver = fj.LBFGS(rtol=1e-6)
    fixed_fit(key, noisy_episodes(1), fj.LogLoss(), ridge=1, discount=0.9, solver=solver)
    assert _compiled._cache_size() == programs


def test_rows_split_over_devices_give_the_same_fit(key):
    data = noisy_episodes()  # 400 episodes do not divide by 3
    split = fixed_fit(key, data, devices=jax.devices("cpu"))
    np.testing.assert_allclose(values(split), values(fixed_fit(key, data)), atol=1e-3)


def test_a_prefix_under_jit_holds_only_its_own_episodes(key):
    arrays = noisy_arrays(episodes=500)
    arrays["cost"][400:] = 50  # these would widen the value range
    first = noisy_episodes(**{name: arrays[name][:400] for name in ("obs", "action", "cost")})
    view = jax.jit(lambda data: data.prefix(450).prefix(400))(fj.Episodes.from_arrays(**arrays))
    np.testing.assert_array_equal(view.obs, first.obs)
    np.testing.assert_array_equal(view.transitions().cost, first.transitions().cost)
    np.testing.assert_allclose(
        values(fixed_fit(key, view)), values(fixed_fit(key, first)), atol=1e-4
    )


def test_a_traced_prefix_fits_like_a_plain_one(key):
    arrays = noisy_arrays()
    arrays["cost"][300:] = 50
    data = fj.Episodes.from_arrays(**arrays)
    fit = jax.jit(lambda size: fixed_fit(key, data.prefix(350).prefix(size)))
    expected = values(fixed_fit(key, data.prefix(300)))
    np.testing.assert_allclose(values(fit(300)), expected, atol=1e-3)
    assert [bool(fit(n).status & fj.Status.BAD_INPUT) for n in (0, 350, 351)] == [True, False, True]


def test_weights_count_as_repeated_episodes(key):
    arrays = noisy_arrays()
    weight = np.tile([0, 2, 1, 1], 100)
    repeated = {name: np.repeat(arrays[name], weight, 0) for name in ("obs", "action", "cost")}
    weighted = fixed_fit(key, noisy_episodes(weight=weight))
    expected = fixed_fit(key, noisy_episodes(**repeated))
    np.testing.assert_allclose(values(weighted), values(expected), atol=1e-3)


def test_an_untried_action_is_never_chosen(key):
    action = noisy_arrays()["action"].clip(max=1)
    data = noisy_episodes(action=action, cost=np.tile([0, 0, 0, 1], (400, 1)))
    with pytest.warns(fj.FitWarning, match="cannot tell the actions apart"):
        policy = fixed_fit(key, data).policy
    assert 2 not in policy.act(PROBES, 0)
    assert policy.q(PROBES, 0)[:, :2].min() > 0.99  # a fresh head's 0.5 entered no minimum


def two_step_table(**options):
    """From state 0, action 0 ends at cost 1 and action 1 leads to state 1, with costs 3 and -2."""
    return fj.Episodes.from_arrays(
        obs=[[0, 0, 0], [0, 1, 0], [0, 1, 0]],
        action=[[0, 9], [1, 0], [1, 1]],
        cost=[[1, np.nan], [0.5, 3], [0.5, -2]],
        num_actions=2,
        length=[1, 2, 2],
        **options,
    )


def test_episodes_of_different_lengths_masks_and_evaluation(key):
    model = fj.Tabular(2)
    free = fixed_fit(key, two_step_table(), model=model).policy
    np.testing.assert_allclose(free.q(0, 0), [1, -1.5])
    masked = fixed_fit(key, two_step_table(), model=model, target_actions=[True, False]).policy
    np.testing.assert_allclose(masked.q(0, 0), [1, 3.5])
    assert masked.act(1, 1) == 1  # the mask acts on the target alone
    coin = fj.fqe_run(key, two_step_table(), np.full((2, 2), 0.5), model=model).policy
    np.testing.assert_allclose(coin.q(0, 0), [1, 1])


def test_many_actions_and_a_wide_observation(key):
    rng = np.random.default_rng(0)
    obs, action = rng.normal(size=(3000, 2, 5)), rng.integers(11, size=(3000, 1))
    cost = expit(obs[:, 0, :1] * (action - 5) / 3)
    policy = fixed_fit(key, fj.Episodes.from_arrays(obs, action, cost, 11), model=fj.Linear())
    chosen = policy.policy.act(np.array([[[2, 0, 0, 0, 0], [-2, 0, 0, 0, 0]]]), 0)
    assert chosen.tolist() == [[0, 10]]


def test_new_batch_sizes_share_a_few_programs(key):
    policy, obs = fixed_fit(key, noisy_episodes()).policy, np.tile(PROBES, (20, 1))
    fj.policy._decide.clear_cache()  # other tests may have compiled these sizes
    best, programs = np.asarray(policy.q(obs, 0)).argmin(1), []

    def note(event, *_, **__):
        programs.extend([event] if event.endswith("jaxpr_to_mlir_module_duration") else [])

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        for size in range(1, 1000, 37):
            np.testing.assert_array_equal(policy.act(obs[:size], 0), best[:size])
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert 1 <= len(programs) <= 2


def test_observations_and_steps_broadcast(key):
    result = fixed_fit(key, noisy_episodes())
    every_step = result.policy.q(PROBES, np.arange(4)[:, None])
    np.testing.assert_allclose(every_step, values(result), atol=1e-4)
    assert result.policy.q(PROBES[:0], 0).shape == (0, 3)


@pytest.mark.parametrize("layout", ["cpu", "accelerator"])
@pytest.mark.parametrize("side", [-1, 1])
def test_squared_loss_comes_back_from_the_flat_end_of_its_sigmoid(layout, side, key, request):
    if layout == "accelerator":
        request.getfixturevalue("accelerator_layout")
    data = noisy_episodes()
    sound = fixed_fit(key, data, "squared")
    params = jnp.zeros_like(sound.policy.params).at[:, 1, 0, 0].set(side * 40.0)
    stuck = dataclasses.replace(sound.policy, params=params)
    result = fixed_fit(key, data, "squared", init=stuck)
    np.testing.assert_allclose(values(result), values(sound), atol=0.02)
