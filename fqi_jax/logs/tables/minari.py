"""A local Minari data set as a table of steps. Each episode closes with its last observation."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fqi_jax.logs.tables import columns
from fqi_jax.logs.tables.table import Part, check_size
from fqi_jax.logs.tables.thresholds import MAX_COLUMNS

ROLES = ("episode", "action", "reward", "terminal", "truncated", "allowed")
_OWN_KEYS = re.compile(rb'"minari_version"|"data_format":\s*"(hdf5|arrow)"')


def is_minari(folder: Path) -> bool:
    """Other tools write a `metadata.json` too."""
    files = (x / "metadata.json" for x in (folder, folder / "data"))
    return any(x.is_file() and _OWN_KEYS.search(x.read_bytes()) for x in files)


def local_minari(name: str) -> Path | None:
    """The folder of the data set with this id, if `name` is one. Nothing is downloaded."""
    if not re.fullmatch(r"([-\w]+/)*[-\w]+-v\d+", name):
        return None
    if not (folder := Path(_minari().storage.get_dataset_path(name))).is_dir():
        remedy = f"if it is Minari's id, run: minari download {name}"
        raise FileNotFoundError(f"{name} does not exist: {remedy}")
    return folder


def open_minari(folder: Path) -> Part:
    data = folder / "data" if (folder / "data").is_dir() else folder
    # Without the spaces, Minari would import and run the environment that the file names.
    if not {"observation_space", "action_space"} <= set(
        json.loads((data / "metadata.json").read_bytes())
    ):
        raise ValueError(f"{data / 'metadata.json'} must state its observation and action spaces")
    return from_minari(_minari().MinariDataset(data), str(folder))


def _minari() -> Any:
    try:
        import minari.storage
    except ModuleNotFoundError:
        raise ModuleNotFoundError("Minari data need: pip install 'fqi-jax[minari]'") from None
    return minari


def from_minari(dataset: Any, origin: str = "the data set") -> Part:
    if type(dataset.action_space).__name__ != "Discrete" or not dataset.total_episodes:
        found = f"{dataset.total_episodes} episodes and actions in {dataset.action_space}"
        raise ValueError(f"{origin} must have episodes with discrete actions, but has {found}")
    first = next(dataset.iterate_episodes())
    rows = dataset.total_steps + dataset.total_episodes
    check_size(origin, rows, len(_columns(first, 0)))
    start = int(dataset.action_space.start)
    episodes = [_columns(episode, start) for episode in dataset.iterate_episodes()]
    names = list(episodes[0])
    roles = {"state": [x for x in names if x not in ROLES]} | {x: x for x in names if x in ROLES}
    joined = [columns.of(np.concatenate([x[name] for x in episodes])) for name in names]
    return Part(origin, names, joined, rows, roles=roles)


def _columns(episode: Any, first_action: int) -> dict[str, np.ndarray]:
    rows = len(episode.actions) + 1
    found = {
        "episode": np.full(rows, episode.id),
        "action": np.append(np.asarray(episode.actions, object), np.array([None])),
        "reward": np.append(episode.rewards, np.nan),
        "terminal": np.append(episode.terminations, False),
        "truncated": np.append(episode.truncations, False),
    }
    for holder in (episode.infos, episode.observations):
        if isinstance(holder, dict) and "action_mask" in holder:
            masks = (np.flatnonzero(mask) + first_action for mask in holder["action_mask"])
            labels = ["|".join(map(str, allowed)) for allowed in masks]
            found["allowed"] = np.array([*labels, ""][:rows], object)
    state = list(_flattened(("observation",), episode.observations))
    # Where underscores would give the keys `a` and `a_0` one name, dots keep them apart.
    for joint in "_.":
        if len(named := {joint.join(path): values for path, values in state}) == len(state):
            return found | named
    raise ValueError("two of the observation's keys would give their columns the same name")


def _flattened(path: tuple[str, ...], values: Any) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    if isinstance(values, dict | tuple):
        for key in sorted(values) if isinstance(values, dict) else range(len(values)):
            yield from _flattened((*path, str(key)), values[key])
    elif np.ndim(values) == 1:
        yield path, np.asarray(values)
    elif (size := np.size(values[0])) > MAX_COLUMNS:
        raise ValueError(f"{'_'.join(path)} has {size:,} values; the limit is {MAX_COLUMNS:,}")
    else:
        yield from _flattened(path, tuple(np.reshape(values, (len(values), -1)).T))
