"""From a table to a `Log` of decisions."""

from fqi_jax.logs.log.cells import Column
from fqi_jax.logs.log.log import Log, sample_rows
from fqi_jax.logs.log.prepare import prepare
from fqi_jax.logs.log.schema import Roles, Schema

__all__ = ["Column", "Log", "Roles", "Schema", "prepare", "sample_rows"]
