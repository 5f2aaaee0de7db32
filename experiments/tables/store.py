"""One file for each finished run, in a folder that several processes may share."""

import fcntl
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import fqi_jax as fj


class Run(Protocol):
    @property
    def method(self) -> str: ...
    @property
    def problem(self) -> str: ...
    @property
    def rows(self) -> int: ...
    @property
    def seed(self) -> int: ...


def _path(folder: Path, run: Run) -> Path:
    return folder / run.method / f"{run.problem}-{run.rows}-{run.seed}.json"


def read(folder: Path, runs: Sequence[Run]) -> list[dict[str, Any]]:
    """The results of those runs that have finished."""
    paths = (_path(folder, run) for run in runs)
    return [json.loads(path.read_text()) for path in paths if path.exists()]


def fill(folder: Path, run: Run, perform: Callable[[], dict[str, Any]]) -> dict[str, Any] | None:
    """Perform and keep the run, unless it has finished or another process is at it."""
    path = _path(folder, run)
    path.parent.mkdir(parents=True, exist_ok=True)
    # The system frees this lock when its process dies, so a killed run is simply taken up again.
    with path.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        if path.exists():
            return None
        result = perform()
        fj.write_json(path, result)
        return result
