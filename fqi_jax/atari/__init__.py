"""Offline DQN on Atari: the DQN Replay format, its collector, and the paper's protocol."""

from typing import TYPE_CHECKING

from fqi_jax._lazy import lazy_names

# The public names. Each is imported on first use; `as` marks it as public for type checkers.
if TYPE_CHECKING:
    from fqi_jax.atari.collector import collect as collect
    from fqi_jax.atari.epochs import draw_epoch as draw_epoch, read_frames as read_frames
    from fqi_jax.atari.protocol import Protocol as Protocol
    from fqi_jax.atari.replay_files import (
        ReplayFile as ReplayFile,
        open_replay as open_replay,
        write_replay as write_replay,
    )
    from fqi_jax.atari.training import train as train
    from fqi_jax.tasks.atari import Emulator as Emulator, play as play
else:
    __all__, __getattr__, __dir__ = lazy_names(__name__)
