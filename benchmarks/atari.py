"""One epoch of the Atari protocol's data, at full size, and the emulator's speed."""

import importlib.util
import tempfile
from pathlib import Path

import numpy as np

import fqi_jax as fj
from benchmarks._timing import Report, once

SLOTS, ACTIONS, STEPS = 10**6, 9, 4000


def _blank_replay(folder: str, files: int) -> None:
    """Blank frames take as much memory as real ones, but unpack faster."""
    slots = np.arange(SLOTS)
    fj.atari.write_replay(
        folder, 0, SLOTS, observation=np.broadcast_to(np.uint8(0), (SLOTS, 84, 84)),
        action=slots % ACTIONS, reward=slots % 50 == 0, terminal=slots % 1000 == 999,
    )  # fmt: skip
    for path in list(Path(folder).iterdir()):
        for index in range(1, files):
            path.with_name(path.name.replace(".0.", f".{index}.")).hardlink_to(path)


def atari() -> Report:
    if importlib.util.find_spec("ale_py") is None:
        return {"skipped": "needs the atari extra"}
    protocol = fj.atari.Protocol(updates=20, eval_steps=8, max_steps=100)
    with tempfile.TemporaryDirectory() as folder:
        _blank_replay(folder, protocol.files)
        seconds, _ = once(lambda: fj.atari.train(folder, "asterix", folder, protocol, epochs=1))
        policy = fj.load(Path(folder, "policy.fqi"))
    emulator = fj.atari.Emulator("asterix", 8, max_steps=100)  # so that every episode is as long
    playing, scores = once(lambda: fj.atari.play(emulator, policy, STEPS))
    return {"short_epoch_seconds": seconds, "steps_per_second": 100 * len(scores) / playing}
