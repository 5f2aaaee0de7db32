"""Honest logs of many kinds, as frames of an episode `e`, states `s...`, `a` and `r`."""

import numpy as np
import pandas as pd

import fqi_jax as fj

SEEDS = range(3)


def _one_step(rng, n, state, action=None, rate=0.4):
    action = rng.integers(2, size=n) if action is None else action
    return {"e": np.arange(n), "s": state, "a": action, "r": (rng.random(n) < rate).astype(int)}


def _customers(n):
    """The same people, in the same order, in every log."""
    return np.random.default_rng(12345).normal(size=n)


def _paths(rng, n, states, length):
    episode = np.repeat(np.arange(n), 1 + rng.geometric(1 / length, n))
    return _one_step(rng, len(episode), states(len(episode))) | {"e": episode}


def _corridor(rng, n, starts, explore):
    """Walks to 0 with no luck but in the start, and in how seldom the logger dawdles."""
    rows = []
    for episode, state in enumerate(rng.integers(1, starts, size=n)):
        while state:
            action = int(rng.random() < explore)
            rows.append((episode, state, action, -1))
            state = state - 1 if action else state // 2
    return dict(zip("esar", np.transpose(rows), strict=True))


KINDS = {
    "few cells": lambda rng, n: _one_step(rng, n, rng.integers(4, size=n)),
    "many cells": lambda rng, n: _one_step(rng, n, rng.integers(300, size=n)),
    "long tail": lambda rng, n: _one_step(rng, n, rng.zipf(1.3, n) % 10**6),
    "rare clicks": lambda rng, n: _one_step(rng, n, rng.integers(3, size=n), rate=0.02),
    "sorted": lambda rng, n: (
        pd.DataFrame(_one_step(rng, n, rng.integers(8, size=n)))
        .sort_values(["s", "a", "r"], ignore_index=True)
        .assign(e=np.arange(n))
    ),
    "balanced": lambda rng, n: _one_step(rng, n, np.arange(n) // 4, np.arange(n) % 2),
    "measured": lambda rng, n: _one_step(rng, n, rng.normal(size=n)),
    "rounded": lambda rng, n: _one_step(rng, n, rng.normal(size=n).round(3)),
    "amounts": lambda rng, n: _one_step(rng, n, rng.integers(3, size=n)) | {"r": rng.random(n)},
    "cents": lambda rng, n: (
        _one_step(rng, n, np.zeros(n), (rng.random(n) < 0.05) + 0)
        | {"r": (rng.lognormal(4, 1, n) * (rng.random(n) < 0.7)).round(2)}
    ),
    "same customers": lambda rng, n: _one_step(rng, n, _customers(n)),
    "same customers and arms": lambda rng, n: _one_step(
        rng, n, _customers(n), np.arange(n) % 2, rate=0.1
    ),
    "same segments and arms": lambda rng, n: _one_step(
        rng, n, _customers(n).round(), np.arange(n) % 2, rate=0.05
    ),
    "short paths": lambda rng, n: _paths(rng, n, lambda k: rng.integers(2, size=k), 1.5),
    "patients": lambda rng, n: _paths(rng, n, lambda k: rng.integers(30, size=k), 10),
    "measured paths": lambda rng, n: _paths(rng, n, lambda k: rng.normal(size=k), 10),
    "corridor": lambda rng, n: _corridor(rng, n, 3000, 0.05),
}


def drawn(kind, seed, episodes):
    return pd.DataFrame(KINDS[kind](np.random.default_rng(seed), episodes))


def roles_of(frame):
    state = [name for name in frame if name.startswith("s")]
    return {"episode": "e", "state": state, "action": "a", "reward": "r"}


def read(frame, **roles):
    return fj.read_log(frame, **roles_of(frame) | roles)


def stacked(*frames):
    """With new ids for each frame's episodes."""
    parts = [frame.assign(e=frame.e + 10**6 * at) for at, frame in enumerate(frames)]
    return pd.concat(parts, ignore_index=True)


def shuffled(frame):
    """The episodes in another order, under other ids."""
    ids, episode = np.unique(frame.e, return_inverse=True)
    frame = frame.assign(e=np.random.default_rng(0).permutation(len(ids))[episode])
    return frame.sort_values("e", kind="stable", ignore_index=True)
