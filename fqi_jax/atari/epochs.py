"""One epoch's transitions, streamed from replay files to the device."""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from fqi_jax._checks import float_dtype
from fqi_jax.atari.replay_files import WINDOW, ReplayFile
from fqi_jax.data.replay import Frames
from fqi_jax.tasks.atari import SIDE

BLOCK = 1000
FRAMES_AT_ONCE = 2048


def draw_epoch(
    rng: np.random.Generator, replay: Sequence[ReplayFile], files: int, transitions: int
) -> list[tuple[ReplayFile, np.ndarray]]:
    """Random files, and equal numbers of their slots; a file with fewer gives all it has.

    Slots come in blocks of neighbours, which share frames: scattered ones would need five each.
    """
    chosen = np.sort(rng.choice(len(replay), min(files, len(replay), transitions), replace=False))
    drawn = []
    for turn, file in enumerate(replay[i] for i in chosen):
        share, slots = (transitions + turn) // len(chosen), np.flatnonzero(file.valid)
        size = min(BLOCK, -(-share // 10))
        blocks = np.split(slots, range(size, len(slots), size))
        shuffled = np.concatenate([blocks[i] for i in rng.permutation(len(blocks))])
        drawn.append((file, np.sort(shuffled[:share])))
    return drawn


def read_frames(drawn: Sequence[tuple[ReplayFile, np.ndarray]], num_actions: int) -> Frames:
    """The transitions at the slots of each file. Costs are negated rewards.

    Slots that turn out to be a time-out or its padding give way to repeats of the others.
    """
    streams, columns, total = [], [], 0
    for file, slots in drawn:
        needed, window = np.unique((slots[:, None] + WINDOW) % len(file.valid), return_inverse=True)
        streams.append(file.frames(needed))
        columns.append(
            (total + window, file.action[slots], -file.reward[slots], file.terminal[slots])
        )
        total += len(needed)

    # Filling the device's array piece by piece avoids a second copy on the host.
    frames = jnp.zeros((total + -total % FRAMES_AT_ONCE, SIDE, SIDE), jnp.uint8)
    stream, blank = itertools.chain(*streams), np.zeros(len(frames), bool)
    for start in itertools.count(0, FRAMES_AT_ONCE):
        if not (piece := list(itertools.islice(stream, FRAMES_AT_ONCE))):
            break
        padded = np.pad(piece, ((0, FRAMES_AT_ONCE - len(piece)), (0, 0), (0, 0)))
        blank[start : start + FRAMES_AT_ONCE] = ~padded.any((1, 2))
        frames = _put(frames, padded, start).block_until_ready()
    joined = list(map(np.concatenate, zip(*columns, strict=True)))
    sound = np.flatnonzero(~_after_a_time_out(blank[joined[0]], joined[-1]))
    if not len(sound):
        raise ValueError("every transition drawn leads to a blank frame: raise `transitions`")
    kept = np.resize(sound, len(joined[0]))  # others take their places, as a new size would compile
    types = (jnp.int32, jnp.int32, float_dtype(), bool)
    windows, action, cost, terminal = (
        jnp.asarray(column[kept], dtype) for column, dtype in zip(joined, types, strict=True)
    )
    return Frames(frames, windows, action, cost, terminal, num_actions)


def _after_a_time_out(blank: np.ndarray, terminal: np.ndarray) -> np.ndarray:
    """A time-out's slot and the padding behind it, from which frames [N, 5] are `blank`.

    Newer Dopamine marks these only in a pickle, but the screen going blank shows them too.
    """
    return blank[:, -2:].any(1) & ~blank.all(1) & ~terminal


@functools.partial(jax.jit, donate_argnums=0)
def _put(frames: jax.Array, piece: jax.Array, start: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(frames, piece, start, 0)
