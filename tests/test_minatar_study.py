import dataclasses
import math

import jax
import numpy as np
import pytest

import fqi_jax as fj
from experiments import minatar
from experiments._minatar_runs import ARMS, Protocol, Replay


@pytest.mark.parametrize(
    ("peak", "tried"),
    [
        (2.5e-4, [1e-4, 2.5e-4, 6e-4, 1.5e-3]),
        (1.5e-3, [1e-4, 2.5e-4, 6e-4, 1.5e-3, 4e-3]),
        (1e-9, [1.5e-5, 4e-5, 1e-4, 2.5e-4, 6e-4, 1.5e-3]),
    ],
)
def test_the_search_widens_until_it_brackets_the_best_rate_or_runs_out(peak, tried):
    assert sorted(minatar.search(lambda rate: -abs(math.log(rate / peak)))) == tried


@pytest.mark.parametrize("game", minatar.EPOCHS)
def test_every_published_rate_came_from_the_same_search(game):
    by_arm = fj.groups(minatar.published_trials(game), ["loss"])
    assert {arm for (arm,) in by_arm} == set(ARMS) - set(minatar.BORROWED_RATE)
    for own in by_arm.values():
        scores = {row["rate"]: row["return"] for row in own}
        assert minatar.search(scores.__getitem__) == scores


def test_a_window_averages_its_own_epochs_and_skips_runs_that_ended_inside_it():
    rows = [
        {"game": "g", "loss": loss, "seed": 0, "epoch": n, "return": n, "q": 2 * n, "clipped": 0}
        for loss, epochs in (("long", 25), ("short", 22))
        for n in range(1, epochs + 1)
    ]
    assert [row["return"] for row in minatar.means(rows, "tuned")] == [8, 8]
    assert [(row["loss"], row["q"]) for row in minatar.means(rows, "late")] == [("long", 46)]


def test_cloning_learns_the_logged_frequencies_whatever_the_costs():
    action = np.repeat([0, 1, 2], [60, 30, 10])
    obs = np.zeros((100, 1))
    data = fj.Transitions.from_arrays(obs, action, -1.0 * action, obs, action >= 0, 3)
    options = {"model": fj.MLP((4,)), "solver": fj.Adam(0.02, anneal=2000), **ARMS["cloning"]}
    learner, _ = fj.dqn_start(jax.random.key(0), data, **options).train(data, 2000)
    chances = jax.nn.softmax(-learner.policy.q(obs[0]))
    np.testing.assert_allclose(chances, [0.6, 0.3, 0.1], atol=0.03)


def test_a_run_resumes_on_its_cached_replay_to_the_same_curve(tmp_path, monkeypatch):
    small = Protocol(steps=2000, envs=4, epoch_updates=20, episodes=2)
    whole = Replay(tmp_path, "asterix", 0, small).curve("log", 1e-3, 3)
    assert len({row["q"] for row in whole}) == 3
    next(tmp_path.glob("*/*.fqi")).unlink()
    monkeypatch.delattr(fj, "collect_replay")
    assert Replay(tmp_path, "asterix", 0, small).curve("log", 1e-3, 1) == whole[:1]
    monkeypatch.delattr(fj, "dqn_start")
    assert Replay(tmp_path, "asterix", 0, small).curve("log", 1e-3, 3) == whole
    with pytest.raises(ValueError, match="episodes is 2 there"):
        Replay(tmp_path, "asterix", 0, dataclasses.replace(small, episodes=3))
