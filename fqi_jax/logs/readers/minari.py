"""A local Minari data set as a table of steps. Each episode closes with its last observation."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fqi_jax.logs.readers.base import MAX_COLUMNS, Table
from fqi_jax.logs.readers.memory import ArrayTable


def open_minari(folder: Path) -> Table:
    data = folder / "data" if (folder / "data").is_dir() else folder
    if not (data / "metadata.json").is_file():
        raise ValueError(
            f"{folder} is a folder, but not a Minari data set: it has no metadata.json"
        )
    # Without the spaces, Minari would import and run the environment that the file names.
    if not {"observation_space", "action_space"} <= set(
        json.loads((data / "metadata.json").read_bytes())
    ):
        raise ValueError(f"{data / 'metadata.json'} must state its observation and action spaces")
    try:
        import minari
    except ModuleNotFoundError:
        raise ModuleNotFoundError("Minari data need: pip install 'fqi-jax[minari]'") from None
    dataset = minari.MinariDataset(data)
    if type(dataset.action_space).__name__ != "Discrete" or not dataset.total_episodes:
        found = f"{dataset.total_episodes} episodes and actions in {dataset.action_space}"
        raise ValueError(f"{folder} must have episodes with discrete actions, but has {found}")
    episodes = [_columns(episode) for episode in dataset.iterate_episodes()]
    names = list(episodes[0])
    table = ArrayTable(
        str(folder), names, [np.concatenate([x[n] for x in episodes]) for n in names]
    )
    table.roles = {"state": names[5:]} | {name: name for name in names[:5]}
    return table


def _columns(episode: Any) -> dict[str, np.ndarray]:
    return {
        "episode": np.full(len(episode.actions) + 1, episode.id),
        "action": np.append(np.asarray(episode.actions, object), np.array([None])),
        "reward": np.append(episode.rewards, np.nan),
        "terminal": np.append(episode.terminations, False),
        "truncated": np.append(episode.truncations, False),
        **dict(_flattened("observation", episode.observations)),
    }


def _flattened(name: str, values: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(values, dict | tuple):
        for key, part in values.items() if isinstance(values, dict) else enumerate(values):
            yield from _flattened(f"{name}_{key}", part)
    elif np.ndim(values) == 1:
        yield name, np.asarray(values)
    elif np.size(values[0]) > MAX_COLUMNS:
        raise ValueError(f"{name} has {np.size(values[0]):,} values; the limit is {MAX_COLUMNS:,}")
    else:
        yield from _flattened(name, tuple(np.reshape(values, (len(values), -1)).T))
