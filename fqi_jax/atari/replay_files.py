"""The DQN Replay format: dumps of a circular buffer, as six gzipped arrays. See docs/deep.md."""

import contextlib
import dataclasses
import gzip
import math
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fqi_jax._files import PathLike, atomic
from fqi_jax.tasks.atari import SIDE, STACK

MAX_CAPACITY = 10**7
WINDOW = np.arange(1 - STACK, 2)
"""Slot i's state is frames i - 3 to i, and its next state ends with frame i + 1."""

COLUMNS = {"observation": np.uint8, "action": np.int32, "reward": np.float32, "terminal": np.uint8}


def _path(folder: PathLike, name: str, index: int) -> Path:
    return Path(folder, f"{'$store$_' if name in COLUMNS else ''}{name}_ckpt.{index}.gz")


def _around_cursor(add_count: int, capacity: int) -> np.ndarray:
    return (add_count + np.arange(-1, STACK)) % capacity


def usable(slots: np.ndarray, terminal: np.ndarray, add_count: int) -> np.ndarray:
    """Which `slots` hold a transition: not padding, not stale, and not astride the cursor."""
    capacity = len(terminal)
    padding = terminal[(slots[:, None] + WINDOW[: STACK - 1]) % capacity].any(1)
    valid = ~padding & ~np.isin(slots, _around_cursor(add_count, capacity))
    return valid if add_count >= capacity else valid & (slots >= STACK - 1) & (slots < add_count)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, tuple[int, ...], np.dtype]]:
    """A stream at an array's first byte, with its shape and type. Nothing is ever unpickled."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing")
    try:
        with gzip.open(path) as stream:
            np.lib.format.read_magic(stream)
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
            if dtype.kind not in "biuf" or fortran_order:
                raise ValueError(f"it holds {dtype}, not plain numbers in C order")
            with path.open("rb") as raw:  # gzip ends with the unpacked size, modulo 2^32
                raw.seek(-4, os.SEEK_END)
                stated = int.from_bytes(raw.read(), "little")
            if stated != (stream.tell() + math.prod(shape) * dtype.itemsize) % 2**32:
                raise ValueError("it is truncated")
            yield stream, shape, dtype
    except (EOFError, OSError, ValueError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole replay file: {error}") from None


def _read(path: Path, expected: tuple[int, ...]) -> np.ndarray:
    with _opened(path) as (stream, shape, dtype):
        if shape != expected:
            raise ValueError(f"it has shape {shape}, where {expected} was expected")
        return np.frombuffer(stream.read(), dtype).reshape(shape)


@dataclasses.dataclass(frozen=True)
class ReplayFile:
    """One dump, with everything but its frames. The arrays have one entry per slot."""

    folder: Path
    index: int
    action: np.ndarray
    reward: np.ndarray
    terminal: np.ndarray
    valid: np.ndarray
    add_count: int

    @classmethod
    def open(cls, folder: PathLike, index: int, num_actions: int = 18) -> "ReplayFile":
        """Check all that can be checked without unpacking the frames."""
        with _opened(_path(folder, "observation", index)) as (_, shape, dtype):
            if shape[1:] != (SIDE, SIDE) or dtype != np.uint8 or not 0 < shape[0] <= MAX_CAPACITY:
                raise ValueError(f"{dtype} {shape} is not up to {MAX_CAPACITY:,} 84 x 84 bytes")
        action, reward, terminal = (
            _read(_path(folder, name, index), shape[:1]) for name in list(COLUMNS)[1:]
        )
        add_count = int(_read(_path(folder, "add_count", index), ()))
        listed = _read(_path(folder, "invalid_range", index), (STACK + 1,))
        slots = np.arange(shape[0])
        valid = usable(slots, terminal, add_count) & ~np.isin(slots, listed)
        for name, column, sound, rule in (
            ("action", action, (action >= 0) & (action < num_actions), f"{num_actions} actions"),
            ("reward", reward, np.isfinite(reward), "finite rewards"),
        ):
            if len(bad := np.flatnonzero(valid & ~sound)):
                where = f"{_path(folder, name, index)} has {column[bad[0]]} in slot {bad[0]}"
                raise ValueError(f"{where}, but the game has {rule}")
        return cls(Path(folder), index, action, reward, terminal != 0, valid, add_count)

    def frames(self, slots: np.ndarray) -> Iterator[np.ndarray]:
        """Stream the frames at the rising `slots`."""
        with _opened(_path(self.folder, "observation", self.index)) as (stream, _, _):
            start = stream.tell()
            for slot in slots.tolist():
                stream.seek(start + slot * SIDE**2)
                yield np.frombuffer(stream.read(SIDE**2), np.uint8).reshape(SIDE, SIDE)
            while stream.read(2**20):  # the checksum is at the end
                pass


def open_replay(folder: PathLike, num_actions: int = 18) -> list[ReplayFile]:
    """The dumps that hold transitions in `folder`, or in its `replay_logs`, in order."""
    folder = Path(folder, "replay_logs") if Path(folder, "replay_logs").is_dir() else Path(folder)
    named = (re.fullmatch(r"[^.].*_ckpt\.(\d+)\.gz", path.name) for path in folder.iterdir())
    found = sorted({int(match[1]) for match in named if match})
    indices = range(found[0], found[-1] + 1) if found else ()
    files = [ReplayFile.open(folder, index, num_actions) for index in indices]
    if not (files := [file for file in files if file.valid.any()]):
        raise ValueError(f"{folder} has no transitions in files like $store$_action_ckpt.0.gz")
    return files


def write_replay(folder: PathLike, index: int, add_count: int, **columns: np.ndarray) -> None:
    """Dump a buffer. `columns` are its observation, action, reward and terminal arrays."""
    arrays = {name: np.asarray(columns[name], dtype) for name, dtype in COLUMNS.items()}
    arrays["add_count"] = np.array(add_count, np.int64)
    arrays["invalid_range"] = _around_cursor(add_count, len(arrays["action"])).astype(np.int64)
    for name, array in arrays.items():
        with (
            atomic(_path(folder, name, index)) as file,
            gzip.GzipFile("", "wb", 3, file, mtime=0) as stream,
        ):
            np.save(stream, array, allow_pickle=False)
