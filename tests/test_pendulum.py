import jax
import numpy as np
import pytest

import fqi_jax as fj


def test_one_step_matches_the_equation_of_motion(key):
    env = fj.InvertedPendulum()
    params = env.default_params.replace(force_noise=0.0)
    state = env.reset(key, params)[1].replace(angle=np.float32(0.5), speed=np.float32(1.0))
    obs, _, reward, fallen, *_ = env.step(key, state, 2, params)
    acceleration = (9.8 * np.sin(0.5) - 0.05 * np.sin(1.0) - 5 * np.cos(0.5)) / (
        2 / 3 - 0.1 * np.cos(0.5) ** 2
    )
    speed = 1 + 0.1 * acceleration
    np.testing.assert_allclose(obs, [0.5 + 0.1 * speed, speed], rtol=1e-5)
    assert (reward, fallen) == (0, False)


def test_log_loss_balances_from_300_random_episodes(key):
    def balances(key):
        data_key, test_key = jax.random.split(key)
        rows = fj.collect(data_key, fj.pendulum(horizon=60), 300).transitions(size=4000)
        result = fj.fqi_run(key, rows, "log", model=fj.Fourier(order=4), discount=0.95)
        return fj.evaluate(test_key, fj.pendulum(), result.policy).succeeded, result.status

    balanced, status = map(np.array, zip(*map(balances, jax.random.split(key, 30)), strict=True))
    assert balanced.mean() >= 0.9
    assert jax.eval_shape(jax.vmap(balances), jax.random.split(key))[1].shape == (2,)
    assert not (status & fj.Status.BAD_INPUT).any()


def test_a_gymnax_task_says_what_success_is_or_reports_none(key):
    falls = fj.GymnaxTask.of("CartPole-v1", cost=lambda obs, action, reward, terminal: terminal)
    at_random = fj.evaluate(key, falls, None, 8)
    assert not at_random.succeeded.any()
    assert at_random.costs.tolist() == [1] * 8
    assert jax.eval_shape(lambda: fj.evaluate(key, "Catch-bsuite", None, 2)).succeeded is None
    with pytest.warns(fj.FitWarning, match="has no `success`"):
        fj.GymnaxTask.of("Catch-bsuite").with_success()
