import dataclasses
import math

import pytest

import fqi_jax as fj
from experiments import conservative, minatar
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


def test_the_pilot_gives_each_loss_the_same_grid_and_its_own_best_setting(tmp_path, monkeypatch):
    performed = []

    def perform(self, replay, run):
        performed.append(run)
        wanted = {"log": 5, "squared": 1}.get(run["loss"])
        return [{"return": (run["n_step"] == wanted) + (run["conservatism"] == "cql 1")}]

    monkeypatch.setattr(conservative.Study, "_perform", perform)
    best = conservative.Study(tmp_path).pilot()
    assert [best[loss]["n_step"] for loss in ("log", "squared")] == [5, 1]
    assert {best[loss]["conservatism"] for loss in conservative.LOSSES} == {"cql 1"}
    assert conservative.Study(tmp_path).pilot() == best
    each = len(conservative.GRID) + len(conservative.OTHER_RATES)
    assert len(performed) == 3 * each + len(conservative.CLONING_GRID)


def test_a_run_resumes_on_its_cached_replay_to_the_same_curve(tmp_path, monkeypatch):
    small = Protocol(steps=2000, envs=4, epoch_updates=20, episodes=2)
    whole = Replay(tmp_path, "breakout", 0, small).curve("log", 1e-3, 3)
    assert len({row["q"] for row in whole}) == 3
    next(tmp_path.glob("*/*.fqi")).unlink()
    monkeypatch.delattr(fj, "collect_replay")
    assert Replay(tmp_path, "breakout", 0, small).curve("log", 1e-3, 1) == whole[:1]
    monkeypatch.delattr(fj, "dqn_start")
    assert Replay(tmp_path, "breakout", 0, small).curve("log", 1e-3, 3) == whole
    with pytest.raises(ValueError, match="episodes is 2 there"):
        Replay(tmp_path, "breakout", 0, dataclasses.replace(small, episodes=3))
