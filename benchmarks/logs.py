"""`fqi-jax fit` with its defaults on CSV logs, from the start of the process to the policy."""

import functools
import os
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import duckdb

import fqi_jax as fj
from benchmarks._timing import Report, once, race

COLUMNS = [f"x{i}" for i in range(30)]


def _command(log: Path, *flags: str) -> Report:
    """The compilation cache lies beside the log."""
    command = [sys.executable, "-m", "fqi_jax", "fit", str(log), *flags, f"--out={log}.fqi"]
    environment = {"XDG_CACHE_HOME": str(log.parent), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    fit = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | environment)
    seconds, (_, failure, usage) = once(lambda: os.wait4(fit.pid, 0))
    if failure:
        raise RuntimeError(f"the fit of {log} failed")
    return {"seconds": seconds, "peak_gibibytes": usage.ru_maxrss / 2**20}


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
    flags = "--action=a", "--cost=cost", "--episode=episode", "--discount=0.9"
    return {"size": rows} | _command(log, "--state", ",".join(COLUMNS), *flags)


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


def whole_fit() -> Report:
    """The command's first and second runs at 20,000 rows, beside LightGBM's fit alone."""
    from experiments.problems import DEVELOPMENT, peer

    report = {}
    for problem in DEVELOPMENT[:3]:
        frame, columns = problem.log(20_000, 0), list(problem.columns)
        flags = [f"--{role}={role}" for role in ("episode", "step", "action", "reward")]
        flags += [
            "--terminal=done",
            f"--state={','.join(columns)}",
            f"--discount={problem.discount}",
        ]
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(log := Path(folder, "log.csv"), index=False)
            first, second = (_command(log, *flags)["seconds"] for _ in range(2))
        theirs, _ = once(
            functools.partial(peer.fit, frame, columns, problem.actions, problem.discount)
        )
        report[problem.name] = {"first": first, "second": second, "lightgbm": theirs}
    return report
