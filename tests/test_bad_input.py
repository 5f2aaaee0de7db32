import jax
import numpy as np
import pytest

import fqi_jax as fj
from tests.problems import noisy_arrays, noisy_episodes, random_rows


def spoilt(name, index, value):
    array = noisy_arrays()[name].copy()
    array[index] = value
    return {name: array}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (spoilt("action", (7, 2), 3), r"action\[7, 2\] is 3"),
        (spoilt("obs", (5, 1, 0), np.nan), r"obs\[5, 1, 0\] is nan"),
        (spoilt("cost", (0, 3), np.inf), r"cost\[0, 3\] is inf"),
        ({"obs": np.zeros((400, 4, 2))}, r"obs must have shape \(400, 5, 2\)"),
        ({"length": np.full(400, 5)}, r"length\[0\] is 5"),
        ({"weight": -np.ones(400)}, r"weight\[0\]"),
    ],
)
def test_bad_episodes_name_the_argument_and_index(changes, message):
    with pytest.raises(ValueError, match=message):
        noisy_episodes(**changes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "hinge"}, "unknown loss 'hinge'"),
        ({"discount": 1.5}, r"discount must be in \[0, 1\]"),
        ({"ridge": -1}, "ridge must"),
        ({"value_range": (1, 1)}, "low < high"),
        ({"model": fj.Fourier(order=10**6)}, "too many"),
        ({"model": fj.Tabular(3)}, "one integer per observation"),
    ],
)
def test_bad_options_are_named(options, message, key):
    with pytest.raises(ValueError, match=message):
        fj.fqi_run(key, noisy_episodes(), **options)


def test_bad_transitions_are_refused(key):
    with pytest.raises(ValueError, match="empty"):
        fj.Transitions.from_arrays([], [], [], [], [], 2)
    allowed = np.ones((3000, 3), bool)
    allowed[4] = False
    with pytest.raises(ValueError, match=r"allowed\[4\]"):
        fj.Transitions.from_arrays(**random_rows(), allowed=allowed)
    with pytest.raises(ValueError, match="from 0 to 4"):
        fj.fqi_run(key, fj.Transitions.from_arrays(**random_rows()), model=fj.Tabular(5))


def test_traced_bad_input_shows_in_the_status(key):
    @jax.jit
    def status(action):
        data = fj.Transitions.from_arrays([0, 0], action, [1, 2], [0, 0], [1, 1], 2)
        return fj.fqi_run(key, data, model=fj.Tabular(1)).status

    assert status(np.array([0, 1])) == fj.Status.OK
    assert status(np.array([0, 2])) & fj.Status.BAD_INPUT


def test_a_mask_that_the_targets_cannot_follow_warns(key):
    allowed = [[True, True], [True, False]]
    data = fj.Transitions.from_arrays([0.0, 1], [1, 0], [0, 1], [1, 1], [0, 1], 2, allowed=allowed)
    with pytest.raises(fj.FitWarning, match="next_allowed"):
        fj.fqi_run(key, data)


def test_a_stray_action_earns_no_score(key):
    with pytest.warns(fj.FitWarning, match="invalid"):
        assert np.isnan(fj.evaluate(key, fj.MountainCar(), lambda key, obs, step: 50).cost)
