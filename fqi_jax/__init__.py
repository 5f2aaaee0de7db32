"""Offline reinforcement learning by fitted Q-iteration, in JAX."""

from typing import TYPE_CHECKING

from fqi_jax._lazy import lazy_names
from fqi_jax._version import __version__ as __version__

# The public names. Each is imported on first use; `as` marks it as public for type checkers.
if TYPE_CHECKING:
    from fqi_jax import atari as atari, plots as plots, study as study, theory as theory
    from fqi_jax._files import write_csv as write_csv, write_json as write_json
    from fqi_jax._pytree import pytree as pytree, static as static
    from fqi_jax.algorithms.bellman import bellman_target as bellman_target
    from fqi_jax.algorithms.cloning import clone_run as clone_run, clone_start as clone_start
    from fqi_jax.algorithms.dqn import dqn_run as dqn_run
    from fqi_jax.algorithms.fqe import fqe_run as fqe_run
    from fqi_jax.algorithms.fqi import fqi_run as fqi_run
    from fqi_jax.algorithms.learner import Learner as Learner
    from fqi_jax.algorithms.online import collect_replay as collect_replay
    from fqi_jax.algorithms.problem import Result as Result
    from fqi_jax.algorithms.start import dqn_start as dqn_start
    from fqi_jax.algorithms.training import Recorded as Recorded
    from fqi_jax.backups import Backup as Backup, Pessimistic as Pessimistic, Soft as Soft
    from fqi_jax.data import (
        Buffer as Buffer,
        Episodes as Episodes,
        Transitions as Transitions,
        concatenate as concatenate,
    )
    from fqi_jax.logs.api import (
        cross_fit as cross_fit,
        evaluate_log as evaluate_log,
        fit_log as fit_log,
        read_log as read_log,
        write_report as write_report,
    )
    from fqi_jax.logs.doubts import Diagnostic as Diagnostic
    from fqi_jax.logs.estimate.verdict import Verdict as Verdict
    from fqi_jax.logs.log import Log as Log
    from fqi_jax.logs.output.estimate import Estimate as Estimate
    from fqi_jax.logs.output.onnx import export_onnx as export_onnx
    from fqi_jax.logs.policy import TablePolicy as TablePolicy
    from fqi_jax.losses import (
        C51 as C51,
        HLGauss as HLGauss,
        HuberLoss as HuberLoss,
        LogLoss as LogLoss,
        Loss as Loss,
        QuantileLoss as QuantileLoss,
        ScalarLoss as ScalarLoss,
        SquaredLoss as SquaredLoss,
        TwoHot as TwoHot,
    )
    from fqi_jax.models import (
        Adaptive as Adaptive,
        FeatureModel as FeatureModel,
        Features as Features,
        FiniteClass as FiniteClass,
        Fit as Fit,
        Fitter as Fitter,
        Fourier as Fourier,
        Linear as Linear,
        Model as Model,
        RandomFourier as RandomFourier,
        Regression as Regression,
        Tabular as Tabular,
        Trees as Trees,
    )
    from fqi_jax.models.neural import (
        MLP as MLP,
        MinAtarCNN as MinAtarCNN,
        NatureCNN as NatureCNN,
        Neural as Neural,
    )
    from fqi_jax.policy import Policy as Policy
    from fqi_jax.solvers import (
        BFGS as BFGS,
        LBFGS as LBFGS,
        Adam as Adam,
        RMSProp as RMSProp,
        minimise as minimise,
    )
    from fqi_jax.status import FitWarning as FitWarning, Info as Info, Status as Status
    from fqi_jax.storage import (
        load as load,
        load_checkpoint as load_checkpoint,
        save as save,
        save_checkpoint as save_checkpoint,
    )
    from fqi_jax.sweeps import (
        Journal as Journal,
        Tuning as Tuning,
        groups as groups,
        paired_difference as paired_difference,
        summarise as summarise,
        sweep as sweep,
    )
    from fqi_jax.tasks.base import Step as Step, Task as Task
    from fqi_jax.tasks.collect import collect as collect
    from fqi_jax.tasks.evaluate import Evaluation as Evaluation, evaluate as evaluate
    from fqi_jax.tasks.gymnax_task import GymnaxTask as GymnaxTask
    from fqi_jax.tasks.minatar import minatar as minatar
    from fqi_jax.tasks.mountain_car import MountainCar as MountainCar
    from fqi_jax.tasks.pendulum import InvertedPendulum as InvertedPendulum, pendulum as pendulum
else:
    __all__, __getattr__, __dir__ = lazy_names(__name__)
