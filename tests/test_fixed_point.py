"""Newton's method and policy iteration, against float64 solutions that share no code with them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from scipy.special import expit

import fqi_jax as fj
from benchmarks import baselines
from fqi_jax._backend import on_cpu
from fqi_jax.algorithms.fqi import _compiled
from fqi_jax.algorithms.problem import Problem
from fqi_jax.models.linear.jacobian import Passes, _in_order
from tests.problems import (
    UNIT_SQUARE,
    empirical_mdp,
    noisy_episodes,
    one_hot,
    random_rows,
    repeated_rows,
)

STATES = np.arange(12)


def exact_values(rows, discount, states=12):
    """Howard's policy iteration, at the discount that float32 makes of `discount`."""
    (cost, moves), discount = empirical_mdp(rows, states), float(np.float32(discount))
    own, action = np.arange(states), np.zeros(states, int)
    for _ in range(50):
        value = np.linalg.solve(np.eye(states) - discount * moves[own, action], cost[own, action])
        q = cost + discount * moves @ value
        action, last = q.argmin(1), action
        if (action == last).all():
            return q
    raise AssertionError("the reference did not converge")


def assert_within(tolerance, q, expected):
    scale = np.maximum(np.abs(expected), np.median(np.abs(expected)))
    assert (np.abs(q - expected) / scale).max() <= tolerance


def self_loop(cost=1.0):
    obs, none = np.zeros((1000, 1)), np.zeros(1000)
    return fj.Transitions.from_arrays(obs, none, cost * (np.arange(1000) % 10 < 3), obs, none, 1)


@pytest.mark.parametrize("loss", [pytest.param("log", marks=pytest.mark.quick), "squared"])
def test_a_self_loop_is_right_at_any_discount(loss, key):
    for discount in (0.9, 0.999, 0.9999):
        result = fj.fqi_run(key, self_loop(), loss, model=fj.Linear(), discount=discount)
        assert result.policy.q([0.0])[0] == pytest.approx(0.3 / (1 - discount), rel=1e-3)
        assert result.info.count <= 15


def test_tiny_costs_do_not_stop_at_zero(key):
    options = {"loss": "squared_unclipped", "model": fj.Linear(), "discount": 0.5}
    for iterations in (None, 30):
        policy = fj.fqi_run(key, self_loop(1e-8), iterations=iterations, **options).policy
        assert policy.q([0.0])[0] / 1e-8 == pytest.approx(0.6, rel=1e-3)


def test_plain_backups_converge_truly_or_say_that_they_have_not(key, monkeypatch):
    monkeypatch.setattr("fqi_jax.models.linear.fixed_point.MAX_STEPS", 1)  # so Newton fails
    options = {"model": fj.Linear(), "max_iterations": 1999}  # a cap of its own, to trace anew
    result = fj.fqi_run(key, self_loop(), discount=0.99, **options)
    assert result.policy.q([0.0])[0] == pytest.approx(30, rel=2e-3)
    assert result.info.count > 500
    with pytest.warns(fj.FitWarning, match="not within"):
        fj.fqi_run(key, self_loop(), discount=0.9999, **options)


@pytest.mark.parametrize(
    ("model", "loss", "tolerance"),
    [
        pytest.param(fj.Tabular(12), "log", 1e-5, marks=pytest.mark.quick),
        (fj.Tabular(1100), "log", 1e-5),  # too many states to factorise
        (fj.Features(one_hot), "log", 1e-3),
        (fj.Features(one_hot), "squared", 1e-3),
    ],
)
@pytest.mark.filterwarnings("ignore::fqi_jax.FitWarning")
def test_a_clean_status_means_that_the_values_are_within_the_tolerance(model, loss, tolerance):
    clean = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        rows = random_rows(seed, ending=rng.choice([0, 0.001, 0.2]))
        rows["cost"] = (rows["cost"] + rng.choice([-10, 0, 10])) * 10.0 ** rng.integers(-6, 6)
        discount = rng.choice([0.5, 0.99, 0.999, 0.9999])
        data = fj.Transitions.from_arrays(**rows)
        result = fj.fqi_run(jax.random.key(0), data, loss, model=model, discount=discount, ridge=0)
        if result.status == fj.Status.OK:
            clean += 1
            assert_within(tolerance, result.policy.q(STATES), exact_values(rows, discount))
    assert clean >= 25


def test_one_huge_cost_does_not_set_the_scale_of_a_table(key):
    rows = random_rows()
    rows["cost"][0] = 1e9
    result = fj.fqi_run(key, fj.Transitions.from_arrays(**rows), model=fj.Tabular(12))
    assert_within(1e-5, result.policy.q(STATES), exact_values(rows, 0.99))


def test_a_long_chain_and_a_slow_ending_at_discount_one(key):
    state = np.arange(1100)
    chain = repeated_rows(state, 0 * state, state > 1098, state + 1, state > 1098)
    q = fj.fqi_run(key, chain, model=fj.Tabular(1100), discount=0.999).policy.q(0)[0]
    assert q == pytest.approx(0.999**1099, rel=1e-4)
    rows = random_rows(ending=0.002)
    rows["cost"] = -np.abs(rows["cost"]) * rows["terminal"]
    rows["action"] *= 0
    result = fj.fqi_run(key, fj.Transitions.from_arrays(**rows), model=fj.Tabular(12), discount=1)
    assert_within(1e-5, result.policy.q(STATES)[:, :1], exact_values(rows | {"num_actions": 1}, 1))


@pytest.mark.parametrize("chances", [None, [0.2, 0.3, 0.5]])
def test_newton_finds_the_root_that_scipy_does(chances, key):
    data = noisy_episodes().transitions()
    rows = jax.device_get(data)
    phi, later = (baselines.fourier(x, UNIT_SQUARE, 2) for x in (rows.obs, rows.next_obs))

    def gradient(flat):
        weights = flat.reshape(3, 9)
        ahead = expit(weights @ later)
        ahead = ahead.min(0) if chances is None else chances @ ahead
        error = expit(weights @ phi) - (rows.cost + 0.99 * ~rows.terminal * ahead)
        own = np.eye(3)[rows.action].T
        return ((own * error) @ phi.T + 0.1 * weights * (np.arange(9) > 0)).ravel()

    root = scipy.optimize.root(gradient, np.zeros(27), tol=1e-12).x.reshape(3, 9)
    options = {"model": fj.Fourier(), "ridge": 0.1}
    if chances is None:
        result = fj.fqi_run(key, data, devices=jax.devices("cpu"), **options)
    else:
        result = fj.fqe_run(key, data, lambda obs: np.tile(chances, (len(obs), 1)), **options)
    np.testing.assert_allclose(result.policy.q(rows.obs), expit(root @ phi).T, atol=2e-4)
    assert result.info.count <= 10


@pytest.mark.parametrize("accelerator", [False, True])
@pytest.mark.parametrize(
    ("rows", "columns", "one_action"),
    [(50, 3, False), (20_001, 3, True), (50, 40, False), (20_001, 40, True)],
)
def test_each_layout_of_the_passes_gives_the_plain_products(
    rows, columns, one_action, accelerator, request
):
    if accelerator:
        request.getfixturevalue("accelerator_layout")
    rng = np.random.default_rng(0)
    phi, later = rng.normal(size=(2, rows, columns))
    action, weights = rng.integers(3, size=rows), rng.normal(size=(3, columns))
    by_output, by_ahead = rng.normal(size=rows), rng.normal(size=(rows, 3))
    by_ahead *= np.eye(4)[rng.integers(4, size=rows), :3] if one_action else 1

    @jax.jit
    def products(data, weights, by_output, by_ahead):
        with jax.default_matmul_precision("highest"):
            passes = Passes(lambda x: x, data, columns)
            jacobian = passes.jacobian(by_output, by_ahead, one_action)
            return *passes.outputs(weights), passes.project(by_output), jacobian

    data = fj.Transitions.from_arrays(phi, action, by_output, later, 0 * action, 3)
    left = (np.eye(3)[action, :, None] * phi[:, None]).reshape(rows, -1)
    right = by_output[:, None] * left + (by_ahead[..., None] * later[:, None]).reshape(rows, -1)
    expected = left @ weights.ravel(), weights @ later.T, by_output @ left, right.T @ left
    for ours, theirs in zip(products(data, weights, by_output, by_ahead), expected, strict=True):
        np.testing.assert_allclose(np.ravel(ours), theirs.ravel(), atol=1e-5 * abs(theirs).max())


@pytest.mark.parametrize("labels", [3, 2**30])
def test_rows_are_sorted_whether_or_not_one_key_holds_their_label(labels):
    label, row = _in_order(jnp.array([2, 0, 1, 0]), labels, 4)(np.uint32(1))
    assert label.tolist() == [0, 1, 2, labels] and row.tolist() == [3, 2, 0, 3]


@pytest.mark.parametrize("kind", ["rows", "wide rows", "episodes", "uneven episodes"])
def test_the_host_chooses_the_defaults_that_a_trace_does(kind, key):
    rng = np.random.default_rng(0)
    uneven = {"length": rng.integers(1, 5, 400), "weight": rng.integers(3, size=400)}
    data = noisy_episodes(**uneven if kind == "uneven episodes" else {})
    if kind == "rows":
        data = data.transitions()
    elif kind == "wide rows":
        obs, action = rng.normal(size=(9000, 5)), rng.integers(3, size=9000)
        cost = obs[:, 0] + rng.normal(size=9000) / 9
        data = fj.Transitions.from_arrays(obs, action, cost, obs[:, ::-1], action == 0, 3)
    problem = Problem.of(data, "log")
    on_host = jax.device_get(problem).suited(key, jax.device_get(data))
    traced = jax.jit(Problem.suited)(problem, key, data)
    for ours, theirs in zip(jax.tree.leaves(on_host), jax.tree.leaves(traced), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_a_default_call_and_its_repetition_share_one_program(key):
    data = noisy_episodes().transitions()
    result, programs = fj.fqi_run(key, data), _compiled._cache_size()
    again = fj.fqi_run(key, data, model=result.policy.model, ridge=result.ridge)
    np.testing.assert_array_equal(again.policy.params, result.policy.params)
    assert _compiled._cache_size() == programs or not on_cpu()


def test_the_accelerator_layout_solves_each_lane(key, accelerator_layout):
    rows, discounts = random_rows(), [0.5, 0.999]
    data = fj.Transitions.from_arrays(**rows)
    for model, tolerance in ((fj.Tabular(1100), 1e-5), (fj.Features(one_hot), 1e-3)):

        def q(discount, model=model):
            return fj.fqi_run(key, data, model=model, discount=discount, ridge=0).policy.q(STATES)

        for found, discount in zip(jax.vmap(q)(jnp.array(discounts)), discounts, strict=True):
            assert_within(tolerance, found, exact_values(rows, discount))


def test_rows_that_disagree_on_a_next_state_get_plain_backups(key):
    """Two actions lead from 0 to 1, where the cheap action is allowed only after the first."""
    data = repeated_rows(
        [0, 0, 1, 1], [0, 1, 0, 1], [0, 0, 2, 6], [1, 1, 0, 0], [0, 0, 1, 1],
        next_allowed=[[1, 1, 0], [0, 1, 0], [1, 1, 0], [1, 1, 0]],
    )  # fmt: skip
    q = fj.fqi_run(key, data, model=fj.Tabular(12), discount=0.5).policy.q(0)[:2]
    np.testing.assert_allclose(q, [1, 3])


@pytest.mark.parametrize("discount", [0.9, 1])
@pytest.mark.parametrize("iterations", [None, 50])
def test_a_dead_end_never_looks_better_than_what_the_log_has_seen(discount, iterations, key):
    """From 0, action 0 leads to the unseen state 2, and action 1 to state 1, which costs 5."""
    data = repeated_rows([0, 0, 1], [0, 1, 0], [1, 1, 5], [2, 1, 0], [0, 0, 1])
    with pytest.warns(fj.FitWarning, match="no logged"):
        result = fj.fqi_run(
            key, data, model=fj.Tabular(12), discount=discount, iterations=iterations
        )
    assert result.policy.act(0) == 1
    assert result.policy.q(0)[1] == pytest.approx(1 + 5 * discount)
