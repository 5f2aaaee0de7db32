"""What fits and estimates share: encoders, splits, regressions and the model of the logger."""

from fqi_jax.logs.nuisance.behaviour import BehaviourPolicy
from fqi_jax.logs.nuisance.regression import folds, splits

__all__ = ["BehaviourPolicy", "folds", "splits"]
