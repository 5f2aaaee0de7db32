"""Small problems, and NumPy solutions that share no code with the library."""

import re
from pathlib import Path

import jax
import numpy as np

import fqi_jax as fj

ROOT = Path(__file__).parent.parent
UNIT_SQUARE = ((0, 0), (1, 1))


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def fixed_fit(key, data, loss="log", **options):
    """`fqi_run` with settings that an oracle can know, and so with no choices to compile."""
    model = fj.Fourier() if np.prod(data.obs_shape) <= 3 else fj.RandomFourier()
    return fj.fqi_run(key, data, loss, **{"model": model, "ridge": 1e-3} | options)


def noisy_arrays(seed=0, episodes=400, horizon=4):
    """A drift in the unit square, a lopsided logging policy and a Bernoulli final cost."""
    rng = np.random.default_rng(seed)
    action = rng.choice(3, (episodes, horizon), p=[0.6, 0.3, 0.1])
    obs = np.empty((episodes, horizon + 1, 2))
    obs[:, 0] = rng.random((episodes, 2))
    for step in range(horizon):
        push = 0.15 * (action[:, step, None] - 1) + rng.normal(0, 0.2, (episodes, 2))
        obs[:, step + 1] = 1 - np.abs(1 - np.abs(obs[:, step] + push))
    cost = np.zeros((episodes, horizon))
    cost[:, -1] = rng.random(episodes) < 0.3 + 0.4 * obs[:, -1, 0]
    return {"obs": obs, "action": action, "cost": cost, "num_actions": 3, "obs_bounds": UNIT_SQUARE}


def noisy_episodes(seed=0, **changes):
    return fj.Episodes.from_arrays(**noisy_arrays(seed) | changes)


def random_rows(seed=0, states=12, actions=3, rows=3000, ending=0.1):
    """Rows of a random finite MDP with costs of both signs."""
    rng = np.random.default_rng(seed)
    obs, action = rng.integers(states, size=rows), rng.integers(actions, size=rows)
    return {
        "obs": obs,
        "action": action,
        "cost": rng.normal(0, 3, (states, actions))[obs, action] + rng.normal(size=rows),
        "next_obs": (obs * 5 + action + rng.integers(3, size=rows)) % states,
        "terminal": rng.random(rows) < ending,
        "num_actions": actions,
    }


def repeated_rows(*columns, **masks):
    """A few rows, over and over. In the shape of `random_rows`, they share its compiled fits."""

    def repeated(column):
        return np.asarray(column)[np.arange(3000) % len(column)]

    masks = {name: repeated(mask) for name, mask in masks.items()}
    return fj.Transitions.from_arrays(*map(repeated, columns), 3, **masks)


def one_hot(obs):
    return jax.nn.one_hot(obs, 12)


def made_up_policy(data, loss="log", **options):
    """The policy that a fit would give, but with arbitrary numbers, so that no fit is compiled."""
    shapes = jax.eval_shape(lambda: fixed_fit(jax.random.key(0), data, loss, **options).policy)
    leaves, structure = jax.tree.flatten(shapes)
    rng = np.random.default_rng(0)
    # Each leaf is above the last, as the two ends of a range must be.
    numbers = [np.array((i + rng.random(x.shape)) / 9, x.dtype) for i, x in enumerate(leaves)]
    return jax.tree.unflatten(structure, jax.device_put(numbers))


def empirical_mdp(rows, states=12):
    """Mean costs [S, A] and the chances [S, A, S] of going on to each state."""
    weight = rows.get("weight", np.ones(len(rows["obs"])))
    cell, shape = (rows["obs"], rows["action"]), (states, rows["num_actions"])
    count, cost, moves = np.zeros(shape), np.zeros(shape), np.zeros((*shape, states))
    np.add.at(count, cell, weight)
    np.add.at(cost, cell, weight * rows["cost"])
    np.add.at(moves, (*cell, rows["next_obs"]), weight * ~rows["terminal"])
    return cost / count, moves / count[..., None]


def value_iteration(cost, moves, discount, allowed=True, sweeps=5000):
    q = np.zeros_like(cost)
    for _ in range(sweeps):
        q = cost + discount * moves @ np.where(allowed, q, np.inf).min(1)
    return q


def advised(policy, rows):
    """Each row's action, as a position in `policy.actions`, and its value."""
    action = np.array([policy.actions.index(x) for x in policy.act(rows).tolist()])
    return action, policy.values(rows).to_numpy()[np.arange(len(action)), action]
