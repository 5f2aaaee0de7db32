"""Seeds by losses by settings, across devices, as a tidy table."""

from fqi_jax.sweeps.run import sweep
from fqi_jax.sweeps.summary import groups, paired_difference, summarise

__all__ = ["groups", "paired_difference", "summarise", "sweep"]
