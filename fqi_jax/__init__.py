"""Offline reinforcement learning by fitted Q-iteration, in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from fqi_jax._files import write_csv, write_json
from fqi_jax._pytree import pytree, static
from fqi_jax.algorithms.bellman import bellman_target
from fqi_jax.algorithms.dqn import dqn_run, dqn_start
from fqi_jax.algorithms.fqe import fqe_run
from fqi_jax.algorithms.fqi import fqi_run
from fqi_jax.algorithms.online import collect_replay
from fqi_jax.data import Episodes, Transitions
from fqi_jax.iteration import Info, Result
from fqi_jax.iteration.minibatch import Learner
from fqi_jax.losses import C51, HLGauss, HuberLoss, LogLoss, Loss, ScalarLoss, SquaredLoss
from fqi_jax.models import (
    MLP,
    FeatureModel,
    Features,
    FiniteClass,
    Fourier,
    Linear,
    MinAtarCNN,
    Model,
    NatureCNN,
    Neural,
    RandomFourier,
    Tabular,
)
from fqi_jax.policy import Policy
from fqi_jax.solvers import BFGS, LBFGS, Adam, RMSProp
from fqi_jax.status import FitWarning, Status
from fqi_jax.tasks.base import Step, Task
from fqi_jax.tasks.collect import collect
from fqi_jax.tasks.evaluate import Evaluation, evaluate

if TYPE_CHECKING:
    from fqi_jax.logs.evaluation import Estimate, cross_fit, evaluate_log
    from fqi_jax.logs.fit import fit_log
    from fqi_jax.logs.log import Log, read_log
    from fqi_jax.logs.policy import TablePolicy
    from fqi_jax.storage import load, load_checkpoint, save, save_checkpoint
    from fqi_jax.sweeps import groups, paired_difference, summarise, sweep
    from fqi_jax.tasks.gymnax_task import GymnaxTask
    from fqi_jax.tasks.minatar import minatar
    from fqi_jax.tasks.mountain_car import MountainCar
    from fqi_jax.tasks.pendulum import InvertedPendulum, pendulum

__version__ = "0.1.0"

# These pull in SciPy, gymnax or Matplotlib, so they are imported on first use.
_ON_DEMAND = {
    "logs.evaluation": ["Estimate", "cross_fit", "evaluate_log"],
    "logs.fit": ["fit_log"],
    "logs.log": ["Log", "read_log"],
    "logs.policy": ["TablePolicy"],
    "storage": ["load", "load_checkpoint", "save", "save_checkpoint"],
    "sweeps": ["groups", "paired_difference", "summarise", "sweep"],
    "tasks.gymnax_task": ["GymnaxTask"],
    "tasks.minatar": ["minatar"],
    "tasks.mountain_car": ["MountainCar"],
    "tasks.pendulum": ["InvertedPendulum", "pendulum"],
}

__all__ = [
    "BFGS",
    "C51",
    "LBFGS",
    "MLP",
    "Adam",
    "Episodes",
    "Estimate",
    "Evaluation",
    "FeatureModel",
    "Features",
    "FiniteClass",
    "FitWarning",
    "Fourier",
    "GymnaxTask",
    "HLGauss",
    "HuberLoss",
    "Info",
    "InvertedPendulum",
    "Learner",
    "Linear",
    "Log",
    "LogLoss",
    "Loss",
    "MinAtarCNN",
    "Model",
    "MountainCar",
    "NatureCNN",
    "Neural",
    "Policy",
    "RMSProp",
    "RandomFourier",
    "Result",
    "ScalarLoss",
    "SquaredLoss",
    "Status",
    "Step",
    "TablePolicy",
    "Tabular",
    "Task",
    "Transitions",
    "bellman_target",
    "collect",
    "collect_replay",
    "cross_fit",
    "dqn_run",
    "dqn_start",
    "evaluate",
    "evaluate_log",
    "fit_log",
    "fqe_run",
    "fqi_run",
    "groups",
    "load",
    "load_checkpoint",
    "minatar",
    "paired_difference",
    "pendulum",
    "pytree",
    "read_log",
    "save",
    "save_checkpoint",
    "static",
    "summarise",
    "sweep",
    "write_csv",
    "write_json",
]


def __getattr__(name: str) -> Any:
    if name in ("atari", "plots", "theory"):
        return importlib.import_module(f"fqi_jax.{name}")
    for module, names in _ON_DEMAND.items():
        if name in names:
            return getattr(importlib.import_module(f"fqi_jax.{module}"), name)
    raise AttributeError(f"module 'fqi_jax' has no attribute {name!r}")
