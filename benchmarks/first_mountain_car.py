"""Mountain Car as a new user meets it: fresh processes, and an empty compilation cache.

If BENCHMARK_BASELINE names an older checkout, it takes turns with this one. Run as a script, this
file times one fit, or a sweep, with whichever checkout is on the path. It then imports that
checkout's `benchmarks`, so only names that an older one has can be imported at the top.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import fqi_jax as fj
from benchmarks import _machine, baselines
from benchmarks._timing import Report, once

SIZES = (1000, 9000, 30_000)
SWEEP = "-m", "fqi_jax", "mountain-car", "--episodes"
SEEDS = 200


def first_mountain_car(rounds: int = 3) -> Report:
    """Best times. Only the fit of 1,000 episodes, which is short, gets several `rounds`."""
    checkouts = _machine.checkouts()
    seconds: dict[str, dict[str, float]] = {name: {} for name in checkouts}
    with tempfile.TemporaryDirectory() as folder:
        for path in _save_episodes(Path(folder)):
            for name in list(checkouts) * (rounds if int(path.stem) == SIZES[0] else 1):
                for case, taken in _script(checkouts[name], path).items():
                    seconds[name][case] = min(taken, seconds[name].get(case, np.inf))
    now = seconds["current"]
    with _machine.starting_on(_machine.CORES):  # as `make run` has them all
        for name, checkout in checkouts.items():
            seconds[name]["four_sizes"] = _command(checkout, "100,300,1000,3000")
        now["one_size"] = _command(checkouts["current"], "3000")
    report = {
        "seconds": seconds,
        "first_call_over_scipy": now[f"first_{SIZES[0]}"] / now[f"scipy_{SIZES[0]}"],
        "four_sizes_over_one": now["four_sizes"] / now["one_size"],
    }
    if len(_machine.CORES) > 1:
        for count in (1, 2):
            with _machine.starting_on(_machine.CORES[-count:]):
                now[f"sweep_on_{count}"] = _script(checkouts["current"], "sweep")["sweep"]
        report["two_cores_speedup"] = now["sweep_on_1"] / now["sweep_on_2"]
    if "baseline" not in checkouts:
        return report
    return report | {"over_baseline": {x: now[x] / then for x, then in seconds["baseline"].items()}}


def _save_episodes(folder: Path) -> list[Path]:
    """So that a timed process has compiled nothing before its fit."""
    data = fj.collect(jax.random.key(0), fj.MountainCar(), max(SIZES), 1)
    paths = [folder / f"{size}.npz" for size in SIZES]
    for size, path in zip(SIZES, paths, strict=True):
        part = data.prefix(size)
        np.savez(path, obs=part.obs, action=part.action, cost=part.cost, obs_bounds=part.obs_bounds)
    return paths


def _command(checkout: Path, sizes: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        return _python(checkout, *SWEEP, sizes, **_machine.cache_in(cache))[0]


def _script(checkout: Path, case: str | Path) -> dict[str, float]:
    return json.loads(_python(checkout, __file__, case)[1])


def _python(checkout: Path, *arguments: str | Path, **variables: str) -> tuple[float, str]:
    """The time and the output of a process that starts in an empty folder."""
    unset = "JAX_COMPILATION_CACHE_DIR", "JAX_NUM_CPU_DEVICES"
    environment = {k: x for k, x in os.environ.items() if k not in unset}
    environment.update(PYTHONPATH=str(checkout), JAX_PLATFORMS="cpu", **variables)
    command = [sys.executable, "-P", *arguments]
    with tempfile.TemporaryDirectory() as folder:
        return once(
            lambda: subprocess.check_output(command, cwd=folder, env=environment, text=True)
        )


def _fit() -> Callable[..., Any]:
    """Naming it imports its modules, as `baselines` has imported SciPy's."""
    return functools.partial(fj.fqi_run, model=fj.Fourier(order=2), ridge=1e-3)


def _time_sweep() -> dict[str, float]:
    """Both losses on `SEEDS` data sets, with compilation, and with no setting for the cores."""
    task, fit, collect, evaluate, sweep = (
        fj.MountainCar(),
        _fit(),
        fj.collect,
        fj.evaluate,
        fj.sweep,
    )

    def measure(key: jax.Array, data: fj.Episodes, loss: fj.Loss) -> dict[str, jax.Array]:
        return {"cost": evaluate(key, task, fit(key, data, loss).policy).cost}

    make_data = functools.partial(collect, task=task, episodes=SIZES[0], successes=1)
    return {"sweep": once(lambda: sweep(make_data, measure, seeds=SEEDS))[0]}


def _time_one_fit(path: Path) -> dict[str, float]:
    key, data = jax.random.key(0), fj.Episodes.from_arrays(**np.load(path), num_actions=3)
    fqi_run = _fit()
    first, *later = (once(lambda: fqi_run(key, data))[0] for _ in range(6))
    seconds = {"first": first, "compiled": min(later)}
    if data.episodes == SIZES[0]:
        inputs = baselines.by_step(data), data.obs_bounds, baselines.scipy_lbfgs()
        seconds["scipy"] = once(lambda: baselines.finite_horizon(*inputs))[0]
    return {f"{name}_{data.episodes}": taken for name, taken in seconds.items()}


if __name__ == "__main__":
    print(json.dumps(_time_sweep() if sys.argv[1] == "sweep" else _time_one_fit(Path(sys.argv[1]))))
