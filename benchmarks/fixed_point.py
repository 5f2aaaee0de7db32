"""The direct ways to the fixed point, beside the plain backups that they replace.

Run as a script, this file times one first fit with whichever checkout is on the path.
"""

import dataclasses
import functools
import json
import math
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

import fqi_jax as fj
from benchmarks import _machine, baselines
from benchmarks._timing import Report, compiled, once, race
from benchmarks.first_mountain_car import _python

RIDGE = 1e-3
FIRST_ROWS = 2000


def _beside_backups(data: fj.Transitions, backups: int, **options: Any) -> tuple[Report, fj.Result]:
    key, options = jax.random.key(0), {"ridge": RIDGE} | options
    direct, report = compiled(functools.partial(fj.fqi_run, **options), key, data)
    plain, _ = compiled(functools.partial(fj.fqi_run, iterations=backups, **options), key, data)
    times, results = race(2, direct=direct)
    times["backups"], repeated = once(plain)
    result, rows = results["direct"], np.arange(len(data.cost))
    ours, theirs = (np.asarray(x.policy.q(data.obs))[rows, data.action] for x in (result, repeated))
    return report | {
        "rows": len(rows),
        "steps": int(result.info.count),
        "status": int(result.status),
        "backups": backups,
        "seconds": times,
        "speedup": times["backups"] / times["direct"],
        "largest_value": float(np.abs(ours).max()),
        "largest_difference": float(np.abs(ours - theirs).max()),
    }, result


def _backups_for(tolerance: float, discount: float) -> int:
    """How many it takes for the discount alone to bring the error down to `tolerance`."""
    return math.ceil(math.log(tolerance) / math.log(discount))


def _public_acrobot(folder: str) -> fj.Transitions:
    log = fj.read_log(
        Path(folder, "acrobot", "acrobot_dataset.csv"),
        state=[f"state_feature_{i}" for i in range(6)], action="action", reward="reward",
        episode="episode_id", step="transition_number", max_steps=500,
    )  # fmt: skip
    obs = np.stack([np.asarray(column) for column in log.states], 1)
    return fj.Transitions.from_arrays(
        obs[log.now], log.action.codes, log.cost, obs[log.then], log.terminal, 3
    )


def _swing(key: jax.Array, obs: jax.Array, step: jax.Array) -> jax.Array:
    return 2 * (obs[5] > 0)


def acrobot() -> Report:
    """On the public log if `--data` names its folder, and otherwise on a simulated one."""
    if folder := os.environ.get("BENCHMARK_DATA"):
        data = _public_acrobot(folder)
    else:
        episodes = fj.collect(jax.random.key(0), "Acrobot-v1", 30, policy=_swing, epsilon=0.75)
        data = episodes.transitions()
    report, _ = _beside_backups(data, 900, model=fj.RandomFourier(512), discount=0.99)
    return report | {"log": "public" if folder else "simulated"}


def pendulum() -> Report:
    data = fj.collect(jax.random.key(0), fj.pendulum(horizon=60), 1000).transitions()
    return _beside_backups(data, _backups_for(1e-3, 0.999), model=fj.Fourier(4), discount=0.999)[0]


def tabular() -> Report:
    """A million state-action pairs and two million rows."""
    rng, rows, states = np.random.default_rng(0), 2 * 10**6, 250_000
    data = fj.Transitions.from_arrays(
        rng.integers(states, size=rows), rng.integers(4, size=rows), rng.normal(size=rows),
        rng.integers(states, size=rows), rng.random(rows) < 0.05, 4,
    )  # fmt: skip
    # Rows into states that were never left count as endings, which SciPy's version can express.
    ends = np.asarray(data.terminal) | ~np.isin(data.next_obs, data.obs)
    data = fj.Transitions.from_arrays(data.obs, data.action, data.cost, data.next_obs, ends, 4)
    backups, host = _backups_for(1e-5, 0.99), jax.device_get(data)
    report, result = _beside_backups(data, backups, model=fj.Tabular(states), discount=0.99)
    seconds, theirs = once(lambda: baselines.value_iteration(host, states, 0.99, backups))
    gap = (np.asarray(result.policy.params) - theirs)[host.obs, host.action]
    report["seconds"]["scipy"] = seconds
    speedup = seconds / report["seconds"]["direct"]
    return report | {"speedup_over_scipy": speedup, "difference_from_scipy": float(abs(gap).max())}


def gradients() -> Report:
    """A value's slopes in every cost and weight, beside the fit alone."""
    key = jax.random.key(0)
    swings = fj.collect(key, fj.pendulum(horizon=60), 1000).transitions()
    rng, states, rows = np.random.default_rng(0), 10_000, 200_000
    here, ahead = rng.integers(states, size=(2, rows))
    table = fj.Transitions.from_arrays(
        here, rng.integers(4, size=rows), rng.random(rows), ahead, rng.random(rows) < 0.01, 4
    )

    def beside_the_fit(data: fj.Transitions, **options: Any) -> Report:
        def value(columns: dict[str, Any], data: fj.Transitions) -> jax.Array:
            changed = dataclasses.replace(data, **columns)
            return fj.fqi_run(key, changed, discount=0.95, **options).policy.q(data.obs[0]).min()

        columns = {"cost": data.cost, "weight": data.row_weight}
        fit, both = (compiled(f, columns, data)[0] for f in (value, jax.value_and_grad(value)))
        times, _ = race(5, fit=fit, with_gradient=both)
        return {"seconds": times, "more_fits": times["with_gradient"] / times["fit"] - 1}

    return {
        "fourier": beside_the_fit(swings, model=fj.Fourier(4), ridge=0.1),
        "random_fourier": beside_the_fit(swings, model=fj.RandomFourier(256), ridge=0.1),
        "table": beside_the_fit(table, model=fj.Tabular(states), ridge=RIDGE),
    }


def first_discounted(rounds: int = 3) -> Report:
    """Best times of a fit in a fresh process with no compilation cache, and once it is compiled.

    If BENCHMARK_BASELINE names an older checkout, it takes turns with this one. A default call
    takes turns with the same fit, given the model and the ridge that the default chose.
    """
    checkouts = _machine.checkouts()
    current, older = checkouts["current"], "baseline" in checkouts
    key = jax.random.key(0)
    rows = fj.collect(key, fj.pendulum(horizon=60), 400).transitions().take(slice(FIRST_ROWS))
    episodes = fj.collect(key, fj.MountainCar(), 1000, 1)
    seconds: dict[str, Report] = {}
    for name, model in (("fourier", ("Fourier", 2)), ("random_fourier", ("RandomFourier", 256))):
        calls = {x: (path, {"model": model, "ridge": 1.0}) for x, path in checkouts.items()}
        seconds[name] = _first_fits(rounds, rows, calls)
    report = {"over_baseline": _ratios(seconds, "current", "baseline")} if older else {}
    defaults: dict[str, tuple[Any, Report]] = {
        "pendulum": (rows, {}),
        "linear": (rows, {"model": fj.Linear()}),
        "mountain_car": (episodes, {}),
    }
    for name, (data, options) in defaults.items():
        result = fj.fqi_run(key, data, **options)
        chosen = jax.device_get({"model": result.policy.model, "ridge": result.ridge})
        calls = {"default": (current, options), "explicit": (current, chosen)}
        seconds[name] = _first_fits(rounds, data, calls)
    ratios = _ratios(seconds, "default", "explicit")
    return {"seconds": seconds, **report, "default_over_explicit": ratios}


def _first_fits(rounds: int, data: Any, calls: dict[str, tuple[Path, Report]]) -> Report:
    """Each call is a checkout, and the options of `fqi_run`. For an older checkout, whose
    classes differ, the model is a class's name and its argument."""
    names = ["obs", "action", "cost", "obs_bounds", "num_actions"]
    if isinstance(data, fj.Transitions):
        names += ["next_obs", "terminal", "weight", "episode"]
    arrays = jax.device_get({name: getattr(data, name) for name in names})
    best: Report = {name: {} for name in calls}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "call.fqi")
        for name, (checkout, options) in list(calls.items()) * rounds:
            fj.save_checkpoint(path, (type(data).__name__, arrays, options))
            for case, taken in json.loads(_python(checkout, __file__, path)[1]).items():
                best[name][case] = min(taken, best[name].get(case, np.inf))
    return best


def _ratios(seconds: dict[str, Report], over: str, under: str) -> Report:
    return {
        name: {case: taken / times[under][case] for case, taken in times[over].items()}
        for name, times in seconds.items()
        if over in times
    }


def _time_one_fit(path: Path) -> dict[str, float]:
    kind, arrays, options = jax.device_get(fj.load_checkpoint(path))
    if isinstance(model := options.get("model"), tuple):
        options["model"] = getattr(fj, model[0])(model[1])
    data = getattr(fj, kind).from_arrays(**arrays)
    fit = functools.partial(fj.fqi_run, jax.random.key(0), data, **options)
    first, *later = (once(fit)[0] for _ in range(11))
    return {"first": first, "compiled": min(later)}


if __name__ == "__main__":
    print(json.dumps(_time_one_fit(Path(sys.argv[1]))))
