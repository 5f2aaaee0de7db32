"""`fqi-jax fit` on large CSV logs, from the start of the process to the written policy."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks._timing import Report, once

COLUMNS = [f"x{i}" for i in range(10)]


def _fit(rows: int, folder: str) -> Report:
    log = str(Path(folder, "log.csv"))
    noise = ", ".join(f"round(random(), 6) AS {name}" for name in COLUMNS)
    steps = (
        f"SELECT range // 50 AS episode, floor(3 * random())::INT AS a, {noise} FROM range({rows})"
    )
    costs = f"SELECT *, round(abs(x0 - a / 2) + x1, 6) AS cost FROM ({steps})"
    duckdb.execute("SELECT setseed(0)").execute(f"COPY ({costs}) TO ?", [log])
    command = [sys.executable, "-m", "fqi_jax", "fit", log, "--state", ",".join(COLUMNS)]
    command += ["--action=a", "--cost=cost", "--episode=episode", "--iterations=5"]
    environment = os.environ | {"XDG_CACHE_HOME": folder, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    fit = subprocess.Popen(
        [*command, f"--out={log}.fqi"], stdout=subprocess.DEVNULL, env=environment
    )
    seconds, (_, failure, usage) = once(lambda: os.wait4(fit.pid, 0))
    if failure:
        raise RuntimeError(f"the fit of {rows:,} rows failed")
    return {"size": rows, "seconds": seconds, "peak_gibibytes": usage.ru_maxrss / 2**20}


def logs() -> list[Report]:
    with tempfile.TemporaryDirectory() as folder:
        return [_fit(rows, folder) for rows in (500_000, 5_000_000)]
