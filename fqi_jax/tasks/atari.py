"""Atari 2600 games on ale-py, with sticky actions and Dopamine's preprocessing."""

import re
from typing import Any

import numpy as np

from fqi_jax._checks import Checks, check_count
from fqi_jax.policy import Policy
from fqi_jax.tasks import MAX_ATARI_STEPS

STACK, SIDE, FRAME_SKIP = 4, 84, 4


class Emulator:
    """`envs` copies of a game. Observations are [envs, 84, 84, 4], oldest frame first."""

    def __init__(self, game: str, envs: int = 1, max_steps: int = MAX_ATARI_STEPS) -> None:
        try:
            from ale_py import roms, vector_env
        except ModuleNotFoundError:
            raise ModuleNotFoundError("Atari needs ale-py: pip install 'fqi-jax[atari]'") from None
        check_count("envs", envs)
        check_count("max_steps", max_steps)
        known = {name.replace("_", ""): name for name in roms.get_all_rom_ids()}
        if (rom := known.get(re.sub("[_ -]", "", game.lower()))) is None:
            raise ValueError(f"ale-py has no game {game!r}: try asterix or seaquest")
        self.game, self.envs = rom, envs
        self._env = vector_env.AtariVectorEnv(
            rom, envs, repeat_action_probability=0.25, noop_max=0, use_fire_reset=False,
            reward_clipping=False, max_num_frames_per_episode=FRAME_SKIP * max_steps,
            autoreset_mode="SameStep",
        )  # fmt: skip
        self.num_actions = int(self._env.single_action_space.n)  # type: ignore[attr-defined]

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        seeds: Any = rng.integers(2**31, size=self.envs, dtype=np.int32)
        return np.moveaxis(self._env.reset(seed=seeds)[0], 1, -1)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Observations, unclipped rewards, and which episodes ended and have started again."""
        obs, reward, terminal, timed_out, _ = self._env.step(np.asarray(action, np.int32))
        return np.moveaxis(obs, 1, -1), reward, terminal | timed_out


def play(
    emulator: Emulator,
    policy: Policy | None,
    steps: int = 125_000,
    *,
    epsilon: float = 0.001,
    seed: Any = 0,
) -> list[float]:
    """The scores of whole episodes that last at least `steps` in all. None plays at random.

    Each copy of the game has its own share of the steps, so short episodes are not favoured.
    """
    check_count("steps", steps)
    Checks().number("epsilon", epsilon, 0, 1)
    if policy is not None and policy.num_actions != emulator.num_actions:
        raise ValueError(
            f"policy has {policy.num_actions} actions, the game {emulator.num_actions}"
        )
    rng, envs = np.random.default_rng(seed), emulator.envs
    obs, score, playing = emulator.reset(rng), np.zeros(envs), np.ones(envs, bool)
    scores: list[float] = []
    while playing.any():
        action = rng.integers(emulator.num_actions, size=envs)
        if policy is not None:
            action = np.where(rng.random(envs) < epsilon, action, np.asarray(policy.act(obs)))
        obs, reward, over = emulator.step(action)
        score, steps = score + reward, steps - envs
        scores += score[over & playing].tolist()
        score[over] = 0
        playing &= ~over | (steps > 0)
    return scores
