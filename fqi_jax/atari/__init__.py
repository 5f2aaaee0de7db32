"""Offline DQN on Atari: the DQN Replay format, its collector, and the paper's protocol."""

from fqi_jax.atari.collector import collect
from fqi_jax.atari.epochs import draw_epoch, read_frames
from fqi_jax.atari.replay_files import ReplayFile, open_replay, write_replay
from fqi_jax.atari.training import Protocol, train
from fqi_jax.tasks.atari import Emulator, play

__all__ = [
    "Emulator",
    "Protocol",
    "ReplayFile",
    "collect",
    "draw_epoch",
    "open_replay",
    "play",
    "read_frames",
    "train",
    "write_replay",
]
