"""The ways to fit a `Log`, each of which gives an `Advisor`."""

from fqi_jax.logs.fit.config import FitConfig
from fqi_jax.logs.fit.shortlist import Shortlist

__all__ = ["FitConfig", "Shortlist"]
