"""`fqi-jax fit` on CSV and Parquet logs, from the start of the process to the policy."""

import os
import shutil
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fqi_jax as fj
from benchmarks._machine import cache_in, checkouts, wait_for
from benchmarks._timing import Report, once, race

COLUMNS = [f"x{i}" for i in range(30)]
WIDE = "--state", ",".join(COLUMNS), "--action=a", "--cost=cost", "--episode=episode"
STEPS, BY_DAY = 50, ("--step=day", "--discount=0.9")


def _measured(folder: Path, *words: str) -> Report:
    """A whole process of `fqi-jax`. Its compilation cache lies in `folder`."""
    command = [sys.executable, "-m", "fqi_jax", *words]
    environment = os.environ | cache_in(folder)
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    seconds, usage = once(lambda: wait_for(process))
    if process.returncode:
        raise RuntimeError(f"fqi-jax {words[0]} failed")
    return {"seconds": seconds} | usage


def _write_partitioned(rows: int, folder: Path) -> None:
    """Doubles, in a partition for each day. Every episode runs through all of them."""
    rng, count = np.random.default_rng(0), rows // STEPS
    for day in range(STEPS):
        state, action = rng.random((len(COLUMNS), count)), rng.integers(5, size=count)
        cost = abs(state[0] - action / 4) + state[1] + rng.random(count)
        columns = {"episode": np.arange(count), "a": action, "cost": cost}
        (partition := folder / f"day={day}").mkdir(parents=True)
        table = pa.table(columns | dict(zip(COLUMNS, state, strict=True)))
        pq.write_table(table, partition / "part-0.parquet")


def _warehouse(rows: int) -> Report:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log, policy = str(folder / "log"), str(folder / "policy")
        _write_partitioned(rows, Path(log))
        fit = _measured(folder, "fit", log, *WIDE, *BY_DAY, f"--out={policy}")
        fit["model"] = fj.load(policy).summary["model"]
        act = _measured(folder, "act", policy, log, f"--out={folder / 'advice.parquet'}")
        return {"size": rows, "fit": fit, "act": act}


def warehouse() -> list[Report]:
    """`fit` and `act` on thirty columns of partitioned Parquet, with an empty cache."""
    return [_warehouse(rows) for rows in (1_000_000, 10_000_000)]


def _refit(rows: int, model: str, in_episodes: bool) -> Report:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write_partitioned(rows, log := folder / "log")
        flags = (*WIDE, *BY_DAY) if in_episodes else WIDE[:-1]
        fit = _measured(folder, "fit", str(log), *flags, f"--model={model}", f"--out={log}.fqi")
        return {"size": rows, "model": model, "in_episodes": in_episodes} | fit


def refits() -> list[Report]:
    """The other fits that `auto` may take, on the same logs. It tries trees on single decisions."""
    cases = [(1_000_000, x, True) for x in ("multi-step", "near-logger", "trees", "clone")]
    cases += [(10_000_000, "near-logger", True), (10_000_000, "trees", False)]
    return [_refit(*case) for case in cases]


def _write_wide(rows: int, log: Path) -> None:
    noise = ", ".join(f"round(random(), 4) AS {name}" for name in COLUMNS)
    steps = (
        f"SELECT range // 50 AS episode, floor(5 * random())::INT AS a, {noise} FROM range({rows})"
    )
    costs = f"SELECT *, round(abs(x0 - a / 4) + x1 + random(), 4) AS cost FROM ({steps})"
    database = duckdb.execute("SET enable_progress_bar = false; SELECT setseed(0)")
    database.execute(f"COPY ({costs}) TO ?", [str(log)])


def _wide(rows: int, log: Path) -> Report:
    _write_wide(rows, log)
    flags = *WIDE, "--discount=0.9", f"--out={log}.fqi"
    return {"size": rows} | _measured(log.parent, "fit", str(log), *flags)


def _read(rows: int, log: Path) -> Report:
    _write_wide(rows, log)
    roles: Report = {"state": COLUMNS, "action": "a", "cost": "cost", "episode": "episode"}
    seconds = race(2, read=lambda: len(fj.read_log(log, **roles).cost))[0]["read"]
    tracemalloc.start()
    fj.read_log(log, **roles)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"size": rows, "seconds": seconds, "megabytes": peak / 1e6}


def reading() -> list[Report]:
    """`read_log` alone on a CSV file of thirty columns, with the most that it has allocated."""
    with tempfile.TemporaryDirectory() as folder:
        return [_read(rows, Path(folder, "log.csv")) for rows in (20_000, 200_000)]


def logs() -> list[Report]:
    """Thirty columns and five actions, with an empty compilation cache."""
    with tempfile.TemporaryDirectory() as folder:
        return [_wide(rows, Path(folder, "log.csv")) for rows in (100_000, 1_000_000)]


def first_fit(rounds: int = 2) -> Report:
    """Whole processes on each sequential problem, at 20,000 rows, taking turns.

    `first`, `second` and `folds` are of `--model adaptive`. Only `second` finds programs in the
    cache. An older checkout, if there is one, repeats `auto` and `evaluate`.
    """
    from experiments.problems import DEVELOPMENT

    return {x.name: _first_fit(x, rounds) for x in DEVELOPMENT if x.log_steps > 1}


def _first_fit(problem: Any, rounds: int) -> Report:
    from experiments.problems import peer

    command, state = ("-m", "fqi_jax"), ",".join(problem.columns)
    flags = [f"--{role}={role}" for role in ("episode", "step", "action", "reward")]
    flags += ["--terminal=done", f"--state={state}"]
    with tempfile.TemporaryDirectory() as folder:
        log, other, policy = (Path(folder, name) for name in ("log.csv", "other.csv", "policy"))
        problem.log(20_000, 0).to_csv(log, index=False)
        problem.log(17_000, 1).to_csv(other, index=False)
        auto = *command, "fit", log, *flags, f"--discount={problem.discount}", f"--out={policy}"
        fit, evaluate = (*auto, "--model=adaptive"), (*command, "evaluate", policy, other)
        cache = Path(folder, "cache")

        def run(*words: Any, cold: bool = True, at: str = "current") -> Callable[[], object]:
            def call() -> object:
                if cold:
                    shutil.rmtree(cache, ignore_errors=True)
                return subprocess.run(
                    [sys.executable, *words], check=True, capture_output=True,
                    env=os.environ | {"XDG_CACHE_HOME": str(cache)}, cwd=checkouts()[at],
                )  # fmt: skip

            return call

        rivals = {
            name.removesuffix("_current"): run(*words, at=at)
            for at in checkouts()
            for name, words in ((f"auto_{at}", auto), (f"evaluate_{at}", evaluate))
        }
        seconds = race(
            rounds, **rivals, first=run(*fit), second=run(*fit, cold=False),
            lightgbm=run(peer.__file__, log, state, str(problem.discount)),
        )[0]  # fmt: skip
        return seconds | {"folds": once(run(*fit, "--folds=3"))[0]}
