"""An inverted pendulum on a cart, after Lagoudakis and Parr (2003), as a gymnax environment."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

from fqi_jax._checks import float_dtype
from fqi_jax.tasks.base import Outcome
from fqi_jax.tasks.gymnax_task import GymnaxTask


@struct.dataclass
class PendulumState(environment.EnvState):
    angle: jax.Array  # from upright
    speed: jax.Array


@struct.dataclass
class PendulumParams(environment.EnvParams):
    max_steps_in_episode: int = 3000
    pole_mass: float = 2.0
    cart_mass: float = 8.0
    pole_length: float = 0.5
    gravity: float = 9.8
    force: float = 50.0
    force_noise: float = 10.0
    seconds_per_step: float = 0.1
    max_speed: float = 5.0
    start_angle: float = 0.1


@dataclasses.dataclass(frozen=True)  # equal instances share their compiled programs
class InvertedPendulum(environment.Environment):
    """Push left, not at all, or right. Passing the horizontal has reward -1, and ends the run."""

    @property
    def default_params(self) -> PendulumParams:
        return PendulumParams()

    @property
    def name(self) -> str:
        return "InvertedPendulum"

    @property
    def num_actions(self) -> int:
        return 3

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(3)

    def observation_space(self, params: PendulumParams) -> spaces.Box:
        high = jnp.array([math.pi / 2, params.max_speed])
        return spaces.Box(-high, high, (2,), float_dtype())

    def reset_env(self, key: jax.Array, params: PendulumParams) -> tuple[jax.Array, PendulumState]:
        angle = params.start_angle * jax.random.uniform(key, minval=-1, maxval=1)
        state = PendulumState(time=0, angle=angle, speed=jnp.zeros_like(angle))
        return self.get_obs(state), state

    def step_env(
        self, key: jax.Array, state: PendulumState, action: Any, params: PendulumParams
    ) -> tuple[jax.Array, PendulumState, jax.Array, jax.Array, dict[str, Any]]:
        noise = params.force_noise * jax.random.uniform(key, minval=-1, maxval=1)
        total_mass = params.pole_mass + params.cart_mass
        push = (params.force * (action - 1) + noise) / total_mass
        arm = params.pole_length * params.pole_mass / total_mass
        sin, cos = jnp.sin(state.angle), jnp.cos(state.angle)
        torque = params.gravity * sin - cos * (arm * state.speed**2 * sin + push)
        acceleration = torque / (4 / 3 * params.pole_length - arm * cos**2)
        speed = state.speed + params.seconds_per_step * acceleration
        speed = jnp.clip(speed, -params.max_speed, params.max_speed)
        angle = state.angle + params.seconds_per_step * speed  # semi-implicit Euler
        state = PendulumState(time=state.time + 1, angle=angle, speed=speed)
        fallen = self.is_terminated(state, params)
        return self.get_obs(state), state, -fallen.astype(angle.dtype), fallen, {}

    def get_obs(self, state: PendulumState, params: Any = None, key: Any = None) -> jax.Array:
        return jnp.stack([state.angle, state.speed])

    def is_terminated(self, state: PendulumState, params: Any) -> jax.Array:
        return jnp.abs(state.angle) > math.pi / 2

    def succeeded(self, outcome: Outcome) -> jax.Array:
        return ~outcome.terminal


def pendulum(horizon: int = 3000) -> GymnaxTask:
    """The pendulum as a task. A random policy falls within 10 steps or so, and rarely lasts 40."""
    return GymnaxTask.of(InvertedPendulum(), PendulumParams(max_steps_in_episode=horizon))
