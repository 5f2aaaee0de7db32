"""The paper's offline protocol on Atari, resumable from its last checkpoint."""

import dataclasses
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from fqi_jax import storage
from fqi_jax._checks import check_count
from fqi_jax._files import PathLike, write_csv
from fqi_jax.algorithms.learner import Learner
from fqi_jax.atari import agent
from fqi_jax.atari.epochs import draw_epoch, read_frames
from fqi_jax.atari.protocol import Protocol
from fqi_jax.atari.replay_files import ReplayFile, open_replay
from fqi_jax.status import Status
from fqi_jax.sweeps import journal
from fqi_jax.tasks.atari import Emulator, play

EVALUATION_ENVS = 8
UPDATES_AT_ONCE = 100


def train(
    replay: PathLike,
    game: str,
    folder: PathLike,
    protocol: Protocol | None = None,
    *,
    epochs: int = 125,
    checkpoint_every: int = 10_000,
    devices: Sequence[Any] | None = None,
    progress: bool = False,
) -> list[dict[str, Any]]:
    """Train on the replay files in `replay`, and return one row per epoch.

    `folder` gets the checkpoint, `curve.csv` and `policy.fqi`. The same call resumes, and a
    larger `epochs` extends the run.
    """
    protocol = protocol or Protocol()
    check_count("epochs", epochs)
    check_count("checkpoint_every", checkpoint_every)
    emulator = Emulator(game, EVALUATION_ENVS, protocol.max_steps)
    files = open_replay(replay, emulator.num_actions)
    learner, rows = _untrained(files, emulator.num_actions, protocol), []
    identity = {"game": emulator.game, "replay": _fingerprint(files)}
    journal.claim(folder, identity | dataclasses.asdict(protocol), _with_later_fields)
    checkpoint = Path(folder, "checkpoint.fqi")
    if checkpoint.exists():
        learner, rows = storage.load_checkpoint(checkpoint)

    total = epochs * protocol.updates
    with tqdm(
        total=total, initial=int(learner.updates), unit="update", disable=not progress
    ) as bar:
        for epoch in range(len(rows) + 1, epochs + 1):
            rng = np.random.default_rng([protocol.seed, epoch])
            drawn = draw_epoch(rng, files, protocol.files, protocol.transitions)
            frames = read_frames(drawn, emulator.num_actions)
            while left := epoch * protocol.updates - int(learner.updates):
                to_checkpoint = checkpoint_every - int(learner.updates) % checkpoint_every
                count = min(left, to_checkpoint, UPDATES_AT_ONCE)
                learner, _ = learner.train(frames, count, devices)
                require_finite(learner, checkpoint)
                if count in (left, to_checkpoint):
                    storage.save_checkpoint(checkpoint, (learner, rows))
                bar.update(count)
            del frames  # or the next epoch's would be read beside them
            scores = play(emulator, learner.policy, protocol.eval_steps, seed=rng)
            row = {"epoch": epoch, "updates": int(learner.updates), "episodes": len(scores)}
            rows.append(row | {"score": float(np.mean(scores))})
            storage.save_checkpoint(checkpoint, (learner, rows))
            _publish(folder, learner, rows)
    _publish(folder, learner, rows)  # in case a kill came just after the last checkpoint
    return rows


def require_finite(learner: Learner, checkpoint: Path) -> None:
    if int(learner.status) & Status.NON_FINITE:
        kept = f"{checkpoint} is the last good state" if checkpoint.exists() else "none was saved"
        raise FloatingPointError(f"the loss is not finite after update {learner.updates}; {kept}")


def _untrained(files: list[ReplayFile], num_actions: int, protocol: Protocol) -> Learner:
    counts = np.sum([np.bincount(f.action[f.valid], minlength=num_actions) for f in files], 0)
    least, most, first = protocol.min_return, protocol.max_return, protocol.initial_return
    if least is None:
        least = -most if any((f.reward[f.valid] < 0).any() for f in files) else 0.0
    if not least < most or not least <= (least if first is None else first) <= most:
        found = f"got {least:g}, {first} and {most:g}"
        raise ValueError(f"`min_return`, `initial_return` and `max_return` must rise, {found}")
    return agent.start(
        protocol.seed, counts, protocol.loss, protocol.solver, batch_size=protocol.batch_size,
        target_period=protocol.target_period, discount=protocol.discount,
        double_q=protocol.double_q, cql=protocol.cql or None, value_range=(-most, 0.0 - least),
        initial_value=None if first is None else -first, common_scale=protocol.common_scale,
    )  # fmt: skip


def _with_later_fields(settings: journal.Settings) -> journal.Settings:
    """A folder from before `Protocol` gained a field was run with that field's default."""
    return dataclasses.asdict(Protocol()) | settings


def _fingerprint(files: list[ReplayFile]) -> int:
    sums = [zlib.crc32(column.data) for file in files for column in (file.action, file.reward)]
    return zlib.crc32(repr(sums).encode())


def _publish(folder: PathLike, learner: Learner, rows: list[dict[str, Any]]) -> None:
    storage.save(Path(folder, "policy.fqi"), jax.device_get(learner.policy))
    write_csv(Path(folder, "curve.csv"), rows)
