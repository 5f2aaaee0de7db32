"""What fits and estimates both need and neither keeps: splits, regressions and the logger."""

from fqi_jax.logs.nuisance.behaviour import BehaviourPolicy
from fqi_jax.logs.nuisance.regression import folds

__all__ = ["BehaviourPolicy", "folds"]
