"""Signs that a log is not what its roles say. Each check returns diagnostics, and prints none."""

from fqi_jax.logs.diagnostics.clusters import missing_cluster
from fqi_jax.logs.diagnostics.duplicates import copies
from fqi_jax.logs.diagnostics.leaks import leaks
from fqi_jax.logs.diagnostics.outliers import outliers
from fqi_jax.logs.diagnostics.propensities import wrong_propensities
from fqi_jax.logs.doubts import Diagnostic
from fqi_jax.logs.log import Log
from fqi_jax.logs.tables import Table


def diagnose(log: Log, table: Table) -> list[Diagnostic]:
    """Of a `log` that was read from the `table`."""
    return [
        *copies(log, table), *leaks(log), *wrong_propensities(log), *missing_cluster(log, table),
        *outliers(log, table),
    ]  # fmt: skip
