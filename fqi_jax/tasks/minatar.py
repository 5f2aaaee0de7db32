"""gymnax's MinAtar games, with the original's sticky actions."""

import functools
from typing import Any

import gymnax
import jax
from gymnax.wrappers import StickyActionWrapper

from fqi_jax._pytree import pytree
from fqi_jax.tasks.base import Step
from fqi_jax.tasks.gymnax_task import GymnaxTask

GAMES = ("asterix", "seaquest")
STICKINESS = 0.1


@pytree
class _MinAtar(GymnaxTask):
    """Its observations are bytes, a quarter of the size of gymnax's floats."""

    def reset(self, key: jax.Array) -> tuple[jax.Array, Any]:
        obs, state = super().reset(key)
        return obs.astype("uint8"), state

    def step(self, key: jax.Array, state: Any, action: jax.Array, step: jax.Array) -> Step:
        after = super().step(key, state, action, step)
        return after._replace(obs=after.obs.astype("uint8"))


@functools.cache  # a new environment object would be compiled anew
def minatar(game: str) -> GymnaxTask:
    """Costs are negated rewards, and episodes time out after 1,000 steps."""
    if game.lower() not in GAMES:
        raise ValueError(f"game must be {' or '.join(GAMES)}, got {game!r}")
    with jax.ensure_compile_time_eval():
        env, params = gymnax.make(f"{game.capitalize()}-MinAtar")
        return _MinAtar.of(StickyActionWrapper(env, STICKINESS), params)
