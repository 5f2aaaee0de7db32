"""`Log.transitions` gives the core the rows that the log means."""

import numpy as np
import pytest

import fqi_jax as fj

ROWS = {"s": [0, 0, 1], "n": [0, 1, 1], "a": [0, 2, 2], "r": [1, 0, 8], "end": [0, 0, 1]}
ROLES = {"state": "s", "next_state": "n", "action": "a", "reward": "r", "terminal": "end"}


def test_states_and_actions_keep_their_numbers_and_durations_their_discount(key):
    log = fj.read_log(ROWS | {"d": [3, 2, 1]}, **ROLES, duration="d")
    policy = fj.fqi_run(key, log.transitions(0.5), model=fj.Tabular(2), discount=0.5).policy
    best = 8 * 0.5**2
    np.testing.assert_allclose(policy.q(0), [-1 - best * 0.5**3, np.inf, -best], rtol=1e-4)
    with pytest.raises(ValueError, match="needs the `discount`"):
        log.transitions()


def test_numbers_stay_raw_and_categories_become_indicators():
    rows = {"x": [1.5, 30], "k": ["v", "u"], "a": ["up", "down"], "c": [1, 2], "ok": ["up", ""]}
    roles = {"state": ["x", "k"], "action": "a", "cost": "c", "allowed": "ok"}
    data = fj.read_log(rows | {"e": [1, 1]}, **roles, episode="e").transitions()
    assert data.obs.tolist() == [[1.5, 0, 1], [30, 1, 0]]
    assert data.next_obs[0].tolist() == [30, 1, 0]
    assert (data.action.tolist(), data.terminal.tolist()) == ([1, 0], [False, True])
    assert data.allowed.tolist() == [[False, True], [True, True]]
    with pytest.raises(ValueError, match="'x' has blanks"):
        fj.read_log(rows | {"x": [1.5, None]}, **roles).transitions()
