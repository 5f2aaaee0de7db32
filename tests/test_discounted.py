from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import fqi_jax as fj
from benchmarks import baselines
from fqi_jax._backend import on_cpu
from tests.problems import (
    UNIT_SQUARE,
    empirical_mdp,
    noisy_arrays,
    noisy_episodes,
    one_hot,
    random_rows,
    repeated_rows,
    value_iteration,
)

STATES = np.arange(12)


def assert_close(q, expected, share=1e-4):
    np.testing.assert_allclose(q, expected, atol=share * np.ptp(expected), rtol=0)


@pytest.mark.parametrize("loss", ["log", "squared"])
@pytest.mark.parametrize(("discount", "ending"), [(0.99, 0.1), (0.99, 0.0), (1.0, 0.1)])
def test_a_table_matches_value_iteration(loss, discount, ending, key):
    rows = random_rows(ending=ending)
    data = fj.Transitions.from_arrays(**rows)
    result = fj.fqi_run(key, data, loss, model=fj.Tabular(12), discount=discount)
    expected = value_iteration(*empirical_mdp(rows), discount)
    span = max(expected.max(), 0) - min(expected.min(), 0)
    np.testing.assert_allclose(result.policy.q(STATES), expected, atol=1e-4 * span, rtol=0)


def test_weights_and_masks_act_in_the_target_and_the_policy(key):
    rng = np.random.default_rng(3)
    rows = random_rows() | {"weight": rng.random(3000)}
    legal = STATES[:, None] % 3 != np.arange(3)
    masks = {"allowed": legal[rows["obs"]], "next_allowed": legal[rows["next_obs"]]}
    data = fj.Transitions.from_arrays(**rows, **masks)
    policy = fj.fqi_run(key, data, model=fj.Tabular(12)).policy
    expected = value_iteration(*empirical_mdp(rows), 0.99, legal)
    assert_close(policy.q(STATES)[legal], expected[legal])
    np.testing.assert_array_equal(policy.act(STATES), np.where(legal, expected, np.inf).argmin(1))


@pytest.mark.parametrize("loss", ["log", "squared"])
def test_evaluation_matches_a_linear_solve(loss, key):
    rows = random_rows()
    policy = np.random.default_rng(0).dirichlet(np.ones(3), 12)
    cost, moves = empirical_mdp(rows)
    system = np.eye(36) - 0.99 * (moves[..., None] * policy).reshape(36, 36)
    result = fj.fqe_run(key, fj.Transitions.from_arrays(**rows), policy, loss, model=fj.Tabular(12))
    assert_close(result.policy.q(STATES).ravel(), np.linalg.solve(system, cost.ravel()))


def steep_one_hot(obs):
    return 10 * one_hot(obs)


class Lookup(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return nn.Dense(3)(steep_one_hot(obs))


@pytest.mark.parametrize(
    ("model", "loss", "ridge", "share"),
    [
        (fj.Features(one_hot), "log", 1e-5, 2e-3),
        (fj.Features(steep_one_hot), "squared_unclipped", None, 2e-3),
        (fj.Features(steep_one_hot), fj.HLGauss(atoms=21), None, 2e-2),
        (fj.Neural(Lookup()), "squared", None, 2e-3),
    ],
)
def test_a_model_that_can_express_the_table_finds_it(model, loss, ridge, share, key):
    rows = random_rows()
    data = fj.Transitions.from_arrays(**rows)
    result = fj.fqi_run(key, data, loss, model=model, discount=0.7, ridge=ridge or 1e-3)
    assert_close(result.policy.q(STATES), value_iteration(*empirical_mdp(rows), 0.7), share)


@fj.pytree
class Chunked(fj.Fourier):
    """Claims that its rows are large, and notes how many it is given at once."""

    seen: ClassVar[list[int]] = []

    def row_size(self, params):
        return 2**20

    def basis(self, x):
        self.seen.append(x.shape[0] * x.shape[2])
        return super().basis(x)


@pytest.fixture(scope="module")
def many_rows():
    """Sorted, so that no chunk can stand in for another; and SciPy's values at some of them."""
    data = fj.Episodes.from_arrays(**noisy_arrays(episodes=28_000)).transitions()
    data = data.take(np.argsort(np.asarray(data.obs)[:, 0]))
    regress = baselines.scipy_lbfgs(ftol=1e-14, gtol=1e-9)
    weights = baselines.discounted(jax.device_get(data), 0.4, 7, regress, order=2)
    obs = np.asarray(data.obs)[::1000]
    return data, obs, expit(weights @ baselines.fourier(obs, UNIT_SQUARE, 2)).T


@pytest.mark.parametrize(("iterations", "devices"), [(7, 1), (7, 3), (None, 1)])
def test_several_chunks_match_scipy(iterations, devices, many_rows, key):
    data, obs, expected = many_rows
    Chunked.seen.clear()
    result = fj.fqi_run(
        key, data, model=Chunked(), discount=0.4, iterations=iterations, ridge=1e-3,
        devices=jax.devices("cpu")[:devices] if devices > 1 else None,
    )  # fmt: skip
    if on_cpu():  # an accelerator takes this many rows at once
        assert max(Chunked.seen) < len(data.cost) / devices / 3
    np.testing.assert_allclose(result.policy.q(obs), expected, atol=5e-4)
    if iterations:
        assert result.info.count == iterations
    else:
        assert result.info.evaluations.max() == 1  # Newton's steps, with no solver


def test_discounts_can_be_vmapped(key):
    rows = random_rows()
    data, discounts = fj.Transitions.from_arrays(**rows), [0.5, 0.9]

    def fit(discount):
        return fj.fqi_run(key, data, model=fj.Tabular(12), discount=discount).policy.q(STATES)

    for q, discount in zip(jax.vmap(fit)(jnp.array(discounts)), discounts, strict=True):
        assert_close(q, value_iteration(*empirical_mdp(rows), discount))


def test_a_finite_class_is_judged_by_its_loss(key):
    data = fj.Transitions.from_arrays([0] * 10, [0] * 10, [1] + [0] * 9, [0] * 10, [1] * 10, 1)
    model = fj.FiniteClass([[[0.01]], [[0.25]]])  # the mean is 0.1
    assert fj.fqi_run(key, data, "log", model=model).policy.q(0) == np.float32(0.25)
    assert fj.fqi_run(key, data, "squared", model=model).policy.q(0) == np.float32(0.01)


def test_min_count_and_pessimism(key):
    action, cost = [0, 0, 0, 0, 1], [1, 0, 0, 0, 0]
    data = fj.Transitions.from_arrays([0] * 5, action, cost, [0] * 5, [1] * 5, 2)

    def q(**options):
        return fj.fqi_run(key, data, model=fj.Tabular(1, **options)).policy.q(0)

    np.testing.assert_allclose(q(), [0.25, 0])
    np.testing.assert_allclose(q(min_count=2.0), [0.25, np.inf])
    np.testing.assert_allclose(q(min_count=9.0), [0.25, np.inf])
    np.testing.assert_allclose(q(pessimism=0.6), [0.55, 0.6], rtol=1e-6)


def test_a_cap_and_an_oscillation_are_reported(key):
    data = fj.Transitions.from_arrays(**random_rows())
    with pytest.warns(fj.FitWarning, match="max_iterations"):
        fj.fqi_run(key, data, model=fj.Tabular(12), max_iterations=3)
    cycle = repeated_rows([0, 1], [0, 0], [1, -1], [1, 0], [0, 0])
    with pytest.warns(fj.FitWarning, match="oscillate"):
        fj.fqi_run(key, cycle, model=fj.Tabular(12), discount=1)


def test_a_solvers_noise_is_no_oscillation(key):
    data = noisy_episodes().transitions()
    for discount in (0.99, 1):
        options = {"model": fj.Fourier(), "ridge": 1e-3, "discount": discount}
        q = fj.fqi_run(key, data, fj.C51(atoms=11), **options).policy.q(data.obs[:200])
        expected = fj.fqi_run(key, data, value_range=(0, 1), **options).policy
        assert np.abs(q - expected.q(data.obs[:200])).mean() < 0.01


def test_plain_backups_of_a_table_reach_the_default_tolerance(key):
    """A mask that differs between the rows into one state rules out policy iteration."""
    rows = random_rows(ending=0)
    cost, moves = empirical_mdp(rows)
    expected = value_iteration(cost, moves, float(np.float32(0.99)))
    allowed = np.random.default_rng(0).random((3000, 3)) < 0.5
    allowed[np.arange(3000), expected.argmin(1)[rows["next_obs"]]] = True
    data = fj.Transitions.from_arrays(**rows, next_allowed=allowed)
    result = fj.fqi_run(key, data, model=fj.Tabular(12))
    assert result.info.count > 1000
    np.testing.assert_allclose(result.policy.q(STATES), expected, rtol=1e-5)


def test_mostly_clipped_targets_warn(key):
    data = noisy_episodes(cost=np.linspace(1, 2, 1600).reshape(400, 4)).transitions()
    with pytest.warns(fj.FitWarning, match="clipped"):
        fj.fqi_run(key, data, value_range=(0, 0.5))


def test_discount_one_takes_its_range_from_the_logged_returns(key):
    obs, ending = np.tile([0.0, 1, 2], 20)[:, None], np.tile([0, 0, 1], 20)
    rows = (obs, np.zeros(60), np.full(60, -5), obs + 1, ending, 1)
    with pytest.raises(ValueError, match="value_range"):
        fj.fqi_run(key, fj.Transitions.from_arrays(*rows), discount=1)
    data = fj.Transitions.from_arrays(*rows, episode=np.arange(60) // 3)
    q = fj.fqi_run(key, data, model=fj.Fourier(), ridge=1e-3, discount=1).policy.q(obs[:3])
    np.testing.assert_allclose(q[:, 0], [-15, -10, -5], atol=0.05)


def test_a_cost_travelling_down_a_long_chain_is_no_oscillation(key):
    state = np.arange(150)
    end = state == 149
    data = fj.Transitions.from_arrays(state, 0 * state, end, state + 1, end, 1)
    assert fj.fqi_run(key, data, model=fj.Tabular(150), discount=1).policy.q(0) == 1


@pytest.mark.parametrize("sign", [1, -1])
def test_a_finite_class_may_leave_the_unit_interval(key, sign):
    zeros = [0] * 10
    data = fj.Transitions.from_arrays(zeros, zeros, [0, 2 * sign] * 5, zeros, zeros, 1)
    model = fj.FiniteClass([[[7 * sign]], [[10 * sign]]])
    result = fj.fqi_run(key, data, model=model, discount=0.9)
    assert result.policy.q(0) == 7 * sign  # its targets average 7.3
    truth_first = fj.FiniteClass(model.tables[::-1])
    assert fj.fqi_run(key, data, model=truth_first, discount=0.9).policy.q(0) == 10 * sign


def test_the_default_model_of_wide_rows_is_accurate_cached_or_not(key, monkeypatch):
    obs = np.random.default_rng(0).normal(size=(2000, 4))
    cost = expit(np.sin(obs[:, 0]) + obs[:, 1] * obs[:, 2] / 3)
    data = fj.Transitions.from_arrays(obs, 0 * cost, cost, obs, cost > 0, 1)
    cached = fj.fqi_run(key, data.take(slice(1900))).policy
    assert isinstance(cached.model, fj.RandomFourier)
    assert np.abs(cached.q(obs[1900:])[:, 0] - cost[1900:]).mean() < 0.01
    monkeypatch.setattr("fqi_jax.models.linear.fitter.CACHED_FEATURES", 0)
    recomputed = fj.fqi_run(key, data.take(slice(1900)), max_iterations=9).policy  # traced anew
    np.testing.assert_allclose(recomputed.q(obs), cached.q(obs), atol=2e-3)


def test_a_time_out_bootstraps_and_a_terminal_row_asks_no_policy(key):
    data = fj.Episodes.from_arrays([[1, 1], [2, 2]], [[0], [0]], [[1], [1]], 1, timed_out=[1, 0])
    options = {"model": fj.Tabular(3), "discount": 0.5}
    result = fj.fqe_run(key, data.transitions(), lambda obs: (obs / obs)[:, None], **options)
    np.testing.assert_allclose(result.policy.q([1, 2])[:, 0], [2, 1], rtol=1e-4)


def test_a_large_constant_that_offsets_unscaled_features_is_kept(key):
    rng = np.random.default_rng(0)
    x = rng.uniform(90, 110, (4000, 1))
    cost = 1.0 * (rng.logistic(size=4000) < (x[:, 0] - 100) / 2)
    data = fj.Transitions.from_arrays(x, np.zeros(4000, int), cost, x, np.ones(4000, bool), 1)
    result = fj.fqi_run(key, data, "squared", model=fj.Features(lambda x: x), iterations=2, ridge=0)
    np.testing.assert_allclose(result.policy.q([[94.0], [100.0]])[:, 0], [0.047, 0.5], atol=0.05)
