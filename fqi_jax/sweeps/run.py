"""The sweep itself: which runs there are, which are done, and the table of their results."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from tqdm import tqdm

from fqi_jax._backend import running_on
from fqi_jax._checks import check_count, float_dtype
from fqi_jax._files import PathLike, write_csv
from fqi_jax.losses import Loss, as_loss
from fqi_jax.sweeps import batches, journal
from fqi_jax.sweeps.identity import comparable

Row = dict[str, Any]
Grid = Mapping[str, Sequence[Any]]

MAX_RUNS = 10**7


def sweep(
    make_data: Callable[..., Any],
    measure: Callable[..., Mapping[str, Any]],
    *,
    seeds: int,
    losses: Sequence[str] | Mapping[str, Loss] = ("log", "squared"),
    data_settings: Grid | None = None,
    settings: Grid | None = None,
    traced: Sequence[str] = (),
    folder: PathLike | None = None,
    about: Any = None,
    devices: Sequence[jax.Device] | None = None,
    memory: int | None = None,
    progress: bool = False,
) -> list[Row]:
    """Run every seed, loss and combination of settings, and return one row for each.

    Args:
        make_data: `(key, **data_setting) -> data`. Each data set is made once and shared by all
            losses and `settings`, so their results are paired.
        measure: `(key, data, loss, **setting) -> {name: number}`.
        seeds: how many. Seed i has the keys `jax.random.split(jax.random.key(i))`.
        losses: names, or a mapping from labels to `Loss` objects.
        data_settings, settings: names with lists of numbers or text; all combinations are run.
        traced: the settings to pass as traced numbers. Each of the others compiles anew.
        folder: results are appended here as they come, and the same call resumes from them.
        about: whatever else decides the results, as JSON. The folder must match it too.
        devices: by default all, on every host of `jax.distributed`. Process 0 writes.
        memory: bytes per device that a batch of seeds may take, though one seed always runs.
        progress: show a bar on stderr.
    """
    check_count("seeds", seeds)
    if memory is not None:
        check_count("memory", memory)
    labels = [losses] if isinstance(losses, str) else list(losses)
    chosen = {
        name: as_loss(losses[name] if isinstance(losses, Mapping) else name) for name in labels
    }
    outer, inner = _checked(data_settings or {}), _checked({"loss": labels, **(settings or {})})
    if clash := set(outer) & set(inner) | {"seed", "device"} & {*outer, *inner}:
        raise ValueError(f"the name {clash.pop()!r} is used twice, or is a column of the table")
    if unknown := set(traced) - {*outer, *(settings or {})}:
        raise ValueError(f"traced names {unknown.pop()!r}, which is not a setting")
    runs = seeds * np.prod([float(len(values)) for values in (outer | inner).values()])
    if runs > MAX_RUNS:
        raise ValueError(f"the sweep has {runs:,.0f} runs, but the limit is {MAX_RUNS:,}")
    identity = outer | inner | {
        "seeds": int(seeds),
        "losses": [repr(loss) for loss in chosen.values()],
        "functions": [getattr(f, "__qualname__", type(f).__name__) for f in (make_data, measure)],
        "precision": str(float_dtype()),
        "about": about,
    }  # fmt: skip
    rows = [] if folder is None else _resume(folder, identity)

    def measure_one(key: jax.Array, data: Any, loss: str, **setting: Any) -> Any:
        results = measure(key, data, chosen[loss], **setting)
        if not isinstance(results, Mapping) or any(np.ndim(x) for x in results.values()):
            raise ValueError("measure must return a dict of single numbers")
        if clash := set(results) & {"seed", "device", *outer, *inner}:
            raise ValueError(f"measure returns {clash.pop()!r}, which is already a column")
        return {name: jax.numpy.asarray(value) for name, value in results.items()}

    mesh = Mesh(np.array(jax.devices() if devices is None else devices), ("seeds",))
    making = batches.Stage(make_data, lambda seed: _keys(seed)[0], traced, mesh)
    measuring = batches.Stage(measure_one, lambda seed: _keys(seed)[1], traced, mesh)
    writes = folder is not None and jax.process_index() == 0
    hidden = not progress or jax.process_index() > 0
    bar = tqdm(total=int(runs), initial=len(rows), unit="fit", disable=hidden)
    with bar, running_on(devices):
        for new_rows in _run(making, measuring, outer, inner, _left(outer, seeds, rows), memory):
            if writes and folder is not None:
                journal.append(folder, new_rows)
            rows += new_rows
            bar.update(len(new_rows))
    rows = _in_grid_order(rows, inner | outer)
    if writes and folder is not None:
        write_csv(Path(folder, "runs.csv"), rows)
    return rows


def _run(
    making: batches.Stage,
    measuring: batches.Stage,
    outer: Grid,
    inner: Grid,
    left: list[list[int]],
    memory: int | None,
) -> Iterator[list[Row]]:
    """Yields the rows of one batch of data sets at a time."""
    if not any(left):
        return
    mesh, data_settings, settings = making.mesh, _combinations(outer), _combinations(inner)
    memory = memory or batches.default_memory(mesh)
    most = max(map(len, left))
    batch = batches.seeds_per_device(making, measuring, data_settings, settings, most, memory)
    for data_setting, seeds in zip(data_settings, left, strict=True):
        for start in range(0, len(seeds), batch * mesh.size):
            group = seeds[start : start + batch * mesh.size]
            lanes, places = batches.spread(group, batch, mesh)
            data = making(data_setting, lanes)
            found = [batches.gather(measuring(setting, lanes, data)) for setting in settings]
            del data  # or the next batch's would be made beside it
            yield [
                setting | data_setting | {"seed": seed}
                | {name: column[lane].item() for name, column in results.items()}
                | {"device": device}
                for setting, results in zip(settings, found, strict=True)
                for seed, (lane, device) in zip(group, places, strict=True)
            ]  # fmt: skip


def _keys(seed: jax.Array) -> jax.Array:
    return jax.random.split(jax.random.key(seed))


def _checked(grid: Grid) -> dict[str, list[Any]]:
    checked = {}
    for name, values in grid.items():
        if np.ndim(values) != 1 or not len(values):
            raise ValueError(f"{name} must be a list of at least one value, got {values!r}")
        checked[name] = plain = [x.item() if hasattr(x, "item") else x for x in values]
        if not all(isinstance(x, str | int | float | None) and x == x for x in plain):
            raise ValueError(f"{name} must hold numbers or text, got {values!r}")
        if len(set(plain)) < len(plain):
            raise ValueError(f"{name} repeats a value: {plain}")
    return checked


def _combinations(grid: Grid) -> list[Row]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _resume(folder: PathLike, identity: Row) -> list[Row]:
    """The rows in `folder`. Only the first host needs to see it."""
    answer: Any = None
    if jax.process_index() == 0:
        try:
            journal.claim(folder, identity, comparable)
            answer = journal.read(folder)
        except (OSError, ValueError) as error:
            answer = str(error)  # the other hosts must stop too
    answer = json.loads(batches.from_first_host(json.dumps(answer).encode()))
    if isinstance(answer, str):
        raise ValueError(answer)
    return answer


def _left(outer: Grid, seeds: int, rows: list[Row]) -> list[list[int]]:
    """The seeds still to run for each data setting."""
    done = {(row["seed"], *(row[name] for name in outer)) for row in rows}
    return [
        [seed for seed in range(seeds) if (seed, *values) not in done]
        for values in itertools.product(*outer.values())
    ]


def _in_grid_order(rows: list[Row], grid: Grid) -> list[Row]:
    placed = {
        (*(values.index(row[name]) for name, values in grid.items()), row["seed"]): row
        for row in rows
    }
    return [placed[place] for place in sorted(placed)]
