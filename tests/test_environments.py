"""Other libraries' environments in `collect` and `evaluate`."""

import gymnasium
import gymnax
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import RecordEpisodeStatistics

import fqi_jax as fj


@pytest.mark.quick
def test_episodes_are_the_ones_that_gymnasium_counted(key):
    env = RecordEpisodeStatistics(gymnasium.make("CartPole-v1", max_episode_steps=20))
    data = fj.collect(key, env, 30)
    assert data.length.tolist() == list(env.length_queue)
    assert (-data.cost.sum(1)).tolist() == list(env.return_queue)
    rows = jax.device_get(data.transitions())
    assert 0 < rows.terminal.sum() < 30
    for i in range(len(rows.cost)):
        env.reset()
        env.unwrapped.state = rows.obs[i]
        obs, _, fell, *_ = env.step(rows.action[i])
        np.testing.assert_allclose(rows.next_obs[i], obs, atol=1e-5)
        assert rows.terminal[i] == fell
    np.testing.assert_array_equal(fj.collect(key, env, 5).obs, data.obs[:5])
    assert fj.evaluate(key, env, None, 30).costs.tolist() == data.cost.sum(1).tolist()


def test_a_cloned_table_crosses_the_frozen_lake(key):
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    path = [1, 1, 2, 1, 2, 2]  # down, down, right, ...
    data = fj.collect(key, env, 3, policy=lambda key, obs, step: path[step])
    assert data.obs[0, :7].tolist() == [0, 4, 8, 9, 13, 14, 15]
    policy = fj.clone_run(key, data, model=fj.Tabular(16)).policy
    played = fj.evaluate(key, env, policy, 2)
    assert (played.cost, played.lengths.tolist()) == (-1, [6, 6])
    assert fj.evaluate(key, env, policy, 20, epsilon=1).cost > -0.5


def test_tuples_are_flattened_and_no_time_limit_is_needed(key):
    data = fj.collect(key, gymnasium.make("Blackjack-v1"), 20, policy=lambda key, obs, step: 0)
    assert data.obs.shape == (20, 2, 3)  # sticking ends the game at once


class Constant(gymnasium.Env):
    def __init__(self, space, obs):
        self.observation_space, self.action_space, self.obs = space, spaces.Discrete(1), obs

    def reset(self, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        return self.obs, 1.0, True, False, {}


@pytest.mark.filterwarnings("ignore::UserWarning")  # Minari asks for an author
@pytest.mark.parametrize(
    ("space", "obs", "expected"),
    [
        (spaces.Discrete(3, start=1), 2, 2),
        (spaces.Tuple([spaces.Discrete(4), spaces.Discrete(2, start=5)]), (3, 6), [3, 6]),
        (
            spaces.Dict(z=spaces.Box(0, 9, (2,)), a=spaces.Discrete(4)),
            {"z": np.float32([0.5, 7]), "a": 3},
            [3, 0.5, 7],
        ),
    ],
)
def test_an_environment_and_its_minari_data_agree(key, tmp_path, monkeypatch, space, obs, expected):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = Constant(space, obs)
    episode = minari.data_collector.EpisodeBuffer(
        observations=jax.tree.map(lambda x: np.stack([x, x]), obs),
        actions=[0], rewards=[1.0], terminations=[True], truncations=[False],
    )  # fmt: skip
    dataset = minari.create_dataset_from_buffers(
        "constant-v0", [episode], observation_space=space, action_space=env.action_space
    )
    assert fj.read_log(dataset).transitions().obs[0].tolist() == expected
    assert fj.collect(key, env, 1).obs[0, 0].tolist() == expected


def test_what_the_host_cannot_do_is_named(key, monkeypatch):
    monkeypatch.setattr("fqi_jax.tasks.gymnasium_env.ENDLESS", 50)
    env = gymnasium.make("CartPole-v1")
    for call, message in [
        (lambda: jax.jit(lambda key: fj.collect(key, env, 1))(key), "under jit"),
        (lambda: fj.collect(key, env, 2, successes=1), "successes"),
        (lambda: fj.collect_replay(key, env, 64), "only collect and evaluate"),
        (lambda: fj.evaluate(key, env, lambda *_: 2), "policy gave 2"),
        (lambda: fj.evaluate(key, gymnasium.make("Pendulum-v1"), None), "discrete"),
        (lambda: fj.evaluate(key, gymnasium.make_vec("CartPole-v1", 2), None), "vector"),
        (lambda: fj.evaluate(key, gymnasium.make("CliffWalking-v1"), lambda *_: 0), "TimeLimit"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("game", ["Asterix", "freeway", "space_invaders"])
def test_the_other_minatar_games_have_gymnaxs_shapes(key, game):
    env, params = gymnax.make(game.title().replace("_", "") + "-MinAtar")
    data = jax.eval_shape(lambda: fj.collect(key, fj.minatar(game), 2))
    assert (data.obs_shape, data.num_actions) == (env.obs_shape, env.num_actions)
    assert data.horizon == params.max_steps_in_episode


class Turns(gymnasium.Env):
    """Action a earns a, for three steps. The `masks` of the steps are given in one buffer."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(time=spaces.Discrete(4), place=spaces.Box(0, 9, (2,)))

    def __init__(self, masks=None):
        self.masks, self.time = masks, 0
        self.buffer = None if masks is None else np.array(masks[0])

    def shown(self):
        obs = {"time": self.time, "place": np.float32([0.5, 7])}
        if self.masks is None:
            return obs, {}
        self.buffer[:] = self.masks[self.time]
        return obs, {"action_mask": self.buffer}

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.shown()

    def step(self, action):
        self.time += 1
        obs, info = self.shown()
        return obs, float(action), self.time == 3, False, info


MASKS = [[1, 1, 0], [0, 1, 1], [1, 0, 0], [0, 0, 0]]


def test_a_function_reads_gymnasiums_dict_or_its_flat_form(key):
    for policy in (lambda key, obs, step: obs["time"], lambda key, obs, step: obs[2]):
        data = fj.collect(key, Turns(), 1, policy=policy)
        assert data.action.tolist() == [[0, 1, 2]]
        assert data.transitions().allowed is None


def test_host_costs_are_discounted(key):
    played = fj.evaluate(key, Turns(), lambda key, obs, step: step, discount=0.5)
    assert played.cost == -(0 + 0.5 * 1 + 0.25 * 2)


def test_taxis_masks_are_logged_and_followed(key):
    name = max(name for name in gymnasium.registry if name.startswith("Taxi-"))
    env = gymnasium.make(name, max_episode_steps=20)
    rows = jax.device_get(fj.collect(key, env, 5).transitions())
    masks = np.array([env.unwrapped.action_mask(state) for state in rows.obs], bool)
    np.testing.assert_array_equal(rows.allowed, masks)
    assert masks[np.arange(100), rows.action].all() and not masks.all()


@fj.pytree
class LikesHighActions(fj.Model):
    def init(self, key, obs, num_actions, width):
        return {}

    def apply(self, params, obs):
        return 0 * obs[:, :1, None] - np.arange(3.0).reshape(1, 3, 1)


def test_every_kind_of_policy_keeps_to_the_mask(key):
    data = fj.collect(key, Turns(MASKS), 30, policy=lambda key, obs, step: step % 2, epsilon=0.5)
    assert [set(step) for step in data.action.T.tolist()] == [{0, 1}, {1, 2}, {0}]
    link = fj.SquaredLoss((-9, 0), link="linear")
    greedy = fj.Policy({}, np.ones(3, bool), np.ones(3), LikesHighActions(), link, (3,))
    assert fj.evaluate(key, Turns(), greedy).cost == -6
    for policy in (greedy, lambda key, obs, step, allowed: np.flatnonzero(allowed)[-1]):
        assert fj.evaluate(key, Turns(MASKS), policy).cost == -(1 + 2 + 0)


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        (MASKS, r"action 0 at step 1.*allows only \[1, 2\]"),
        ([[1, 1]], "shape"),
        ([[0, 0, 0]], "allows no action"),
        ([[0, -np.inf, 0]], "must hold 1"),
    ],
)
def test_a_broken_mask_is_named(key, masks, message):
    with pytest.raises(ValueError, match=message):
        fj.evaluate(key, Turns(masks), lambda key, obs, step: 0)
