"""Offline reinforcement learning by fitted Q-iteration, in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from fqi_jax._files import write_csv, write_json
from fqi_jax._pytree import pytree, static
from fqi_jax.bellman import bellman_target
from fqi_jax.data import Episodes, Transitions
from fqi_jax.fqe import fqe_run
from fqi_jax.fqi import fqi_run
from fqi_jax.iteration import Info, Result
from fqi_jax.losses import C51, HLGauss, HuberLoss, LogLoss, Loss, ScalarLoss, SquaredLoss
from fqi_jax.models import (
    MLP,
    FeatureModel,
    Features,
    FiniteClass,
    Fourier,
    Linear,
    Model,
    Neural,
    RandomFourier,
    Tabular,
)
from fqi_jax.policy import Policy
from fqi_jax.rollout import Evaluation, collect, evaluate
from fqi_jax.solvers import BFGS, LBFGS
from fqi_jax.status import FitWarning, Status
from fqi_jax.tasks.base import Step, Task

if TYPE_CHECKING:
    from fqi_jax.tasks.gymnax_task import GymnaxTask
    from fqi_jax.tasks.mountain_car import MountainCar

__version__ = "0.1.0"

# These pull in gymnax, and with it matplotlib, so they are imported on first use.
_ON_DEMAND = {
    "GymnaxTask": "tasks.gymnax_task",
    "MountainCar": "tasks.mountain_car",
    "InvertedPendulum": "tasks.pendulum",
    "pendulum": "tasks.pendulum",
    "groups": "sweeps",
    "load": "storage",
    "save": "storage",
    "sweep": "sweeps",
    "summarise": "sweeps",
    "paired_difference": "sweeps",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module 'fqi_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fqi_jax.{_ON_DEMAND[name]}"), name)
