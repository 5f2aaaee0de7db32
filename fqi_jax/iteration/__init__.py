"""The loops that repeat "back up, then regress", shared by FQI and fitted Q evaluation."""

from fqi_jax.iteration.problem import Info, Result

__all__ = ["Info", "Result"]
