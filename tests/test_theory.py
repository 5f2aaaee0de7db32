import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import fqi_jax as fj
from fqi_jax import theory
from tests.problems import empirical_mdp, value_iteration

SLACK = 1e-12


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


@functools.cache
def random_mdps():
    rng = np.random.default_rng(0)

    def one():
        moves, discount = softmax(3 * rng.normal(size=(6, 3, 6)), -1), rng.uniform(0, 0.95)
        cost = (1 - discount) * rng.random((6, 3)) ** 3
        mdp = theory.FiniteMDP(moves, cost, softmax(rng.normal(size=6)), discount)
        noise = 10 ** rng.uniform(-3, 1) * rng.normal(size=(8, 6, 3))
        near = value_iteration(cost, moves, discount, sweeps=400) * np.exp(noise)
        mu = rng.uniform(0.2, 1, (6, 3))
        return mdp, near.clip(0, 1), mu / mu.sum()

    return jax.tree.map(lambda *x: np.stack(x), *(one() for _ in range(200)))


def sides_on_random_mdps(inequality):
    """`inequality(mdp, functions [8, S, A], mu)` gives its two sides; 200 MDPs are tried."""
    return jax.jit(jax.vmap(inequality))(*random_mdps())


def test_exact_values_match_value_iteration_and_each_other(key):
    mdp = theory.random_mdp(key)
    q = value_iteration(np.asarray(mdp.cost), np.asarray(mdp.transition), 0.9)
    np.testing.assert_allclose(mdp.optimal_q(), q, atol=1e-12)
    assert 0 <= q.min() <= q.max() <= 1
    stack = jax.eval_shape(jax.vmap(lambda x: theory.random_mdp(key, discount=x)), np.zeros(2))
    assert stack.cost.shape == (2, 6, 3)
    policy = np.full((6, 3), 1 / 3)
    weights = 0.1 * 0.9 ** np.arange(400) @ mdp.state_distributions(policy, 400)
    np.testing.assert_allclose(mdp.occupancy(policy).sum(1), weights)
    np.testing.assert_allclose(mdp.value(policy), mdp.start @ mdp.policy_q(policy).mean(1))
    np.testing.assert_allclose(mdp.suboptimality(policy), mdp.value(policy) - mdp.start @ q.min(1))


def test_the_dial_sets_the_optimal_cost_and_samples_follow_the_mdp(key):
    mdp, phi = jax.jit(functools.partial(theory.dial_mdp, states=12))(key, 0.05)
    q = np.asarray(jax.jit(theory.FiniteMDP.optimal_q)(mdp))
    np.testing.assert_allclose(mdp.start @ q.min(1), 0.05)
    residual = np.linalg.lstsq(np.c_[np.ones(12), phi], np.log(q / (1 - q)))[1]
    assert residual.max() < 1e-15
    rows = jax.device_get(jax.jit(theory.FiniteMDP.sample, static_argnums=2)(mdp, key, 500_000))
    cost, moves = empirical_mdp(vars(rows) | {"weight": np.ones(500_000)})
    np.testing.assert_allclose(cost, mdp.cost, atol=0.02)
    np.testing.assert_allclose(moves, mdp.transition, atol=0.02)
    assert set(np.unique(rows.cost)) == {0, 1} and not rows.cost[~rows.terminal].any()


def test_concentrability_matches_enumeration_of_policies(key):
    mdp, mu = theory.random_mdp(key, 3, 2), np.arange(1, 7).reshape(3, 2) / 21
    rules = [np.asarray(mdp.transition)[range(3), r] for r in itertools.product((0, 1), repeat=3)]
    levels = [[np.asarray(mdp.start)]]
    for _ in range(3):
        levels.append([eta @ rule for eta in levels[-1] for rule in rules])
    expected = (np.concatenate(levels) / mu.min(1)).max()
    np.testing.assert_allclose(theory.concentrability(mdp, mu, steps=4), expected)


def test_lemma_a1():
    p, q = np.meshgrid(*[np.r_[0, np.geomspace(1e-9, 1, 80)]] * 2)
    middle = (np.sqrt(p) - np.sqrt(q)) ** 2 / 2
    assert (theory.triangular_deviation(p, q) ** 2 / 4 <= middle + SLACK).all()
    assert (middle <= theory.binary_hellinger_squared(p, q) + SLACK).all()
    np.testing.assert_allclose(theory.binary_hellinger_squared(0.36, 0.64), 0.04)


def test_proposition_b2():
    left, right = sides_on_random_mdps(
        lambda mdp, f, mu: (mdp.suboptimality(f[0].argmin(1)), theory.greedy_bound(mdp, f[0]))
    )
    assert (left <= right).all() and (left > 0).sum() > 50


def test_hellinger_contraction_b13():
    def contraction(mdp, functions, nu):
        f, g = functions[:2]
        lower = jax.nn.one_hot(jnp.minimum(f, g).argmin(1), 3)
        after = jnp.einsum("sa,sat->t", nu, mdp.transition)[:, None] * lower
        left = theory.hellinger(mdp.bellman(f), mdp.bellman(g), nu)
        return left, jnp.sqrt(mdp.discount) * theory.hellinger(f, g, after)

    left, right = sides_on_random_mdps(contraction)
    assert (left <= right + SLACK).all() and (left / right).max() > 0.7


def admissible(mdp, policy):
    return mdp.state_distributions(policy, 3)[-1][:, None] * jax.nn.one_hot(policy, 3)


def test_residual_bound_b15():
    def residual(mdp, f, mu):
        factor = jnp.sqrt(theory.concentrability(mdp, mu, 200)) / (1 - jnp.sqrt(mdp.discount))
        left = theory.hellinger(f[7], mdp.optimal_q(), admissible(mdp, f[0].argmax(1)))
        return left, factor * theory.hellinger(f[7], mdp.bellman(f[7]), mu)

    left, right = sides_on_random_mdps(residual)
    assert (left <= right + SLACK).all() and (left / right).max() > 0.1


def test_error_propagation_b16():
    def propagation(mdp, f, mu):
        def noisy_backup(old, noise):
            new = mdp.bellman(old) * (1 + 0.02 * noise)
            return new, theory.hellinger(new, mdp.bellman(old), mu)

        last, errors = jax.lax.scan(noisy_backup, f[0], f[1:])
        root_c, gamma = jnp.sqrt(theory.concentrability(mdp, mu, 200)), mdp.discount
        left = theory.hellinger(last, mdp.optimal_q(), admissible(mdp, f[0].argmax(1)))
        return left, gamma ** (len(errors) / 2) + 2 * root_c / (1 - gamma) * errors.max()

    left, right = sides_on_random_mdps(propagation)
    assert (left <= right + SLACK).all() and (left / right).max() > 0.02


def test_the_greedy_bound_matches_a_hand_computed_value():
    """One state, where q* is [0.5, 0.75]. The larger deviation is 0.5, so D / (1 - gamma) is 1."""
    mdp = theory.FiniteMDP(np.ones((1, 2, 1)), [[0.25, 0.5]], [1.0], 0.5)
    bound = jax.jit(theory.greedy_bound)(mdp, np.array([[1.0, 0.25]]))
    np.testing.assert_allclose(bound, 22 + 512)


def test_the_theorem_bound_matches_a_hand_computed_value():
    bound = theory.theorem_bound(
        n=100, optimal_value=0.25, concentrability=4, functions=1, delta=np.exp(-1),
        discount=0.5, iterations=2,
    )  # fmt: skip
    np.testing.assert_allclose(bound, 176 * 4 * 0.1 + 32768 * 16 * 0.04 + 44 + 2048)


def test_only_squared_loss_falls_for_the_decoy(key):
    mdp, mu, model = theory.two_functions(20_000)

    def picks_decoy(key):
        data = mdp.sample(key, 20_000, mu)
        return [fj.fqi_run(key, data, x, model=model).policy.act(0) for x in ("log", "squared")]

    log, squared = jax.lax.map(picks_decoy, jax.random.split(key, 600))
    assert log.mean() <= 0.02
    assert abs(squared.mean() - (np.exp(-0.5) - np.exp(-1))) < 0.055  # three standard errors


def test_the_embedded_class_is_realisable_and_complete():
    mdp, _, model = theory.two_functions(1000, discount=0.9)
    for f in model.tables:
        np.testing.assert_allclose(mdp.bellman(f), model.tables[1], atol=1e-12)
