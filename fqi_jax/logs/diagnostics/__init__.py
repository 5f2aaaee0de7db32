"""Signs that a log is not what its roles say. Each check returns diagnostics, and prints none."""

from fqi_jax.logs.diagnostics.clusters import missing_cluster
from fqi_jax.logs.diagnostics.dropout import uneven_dropout
from fqi_jax.logs.diagnostics.duplicates import copies
from fqi_jax.logs.diagnostics.leaks import leaks
from fqi_jax.logs.diagnostics.outliers import outliers
from fqi_jax.logs.diagnostics.propensities import wrong_propensities
from fqi_jax.logs.log import Log
from fqi_jax.logs.tables import Table


def diagnosed(log: Log, table: Table) -> Log:
    """The `log`, with all that was noticed in its `table`, and any clusters that were found."""
    found, whole = [*table.diagnostics, *log.diagnostics], log.with_unfinished or log
    if guess := missing_cluster(whole, table):
        found.append(guess[0])
        whole = whole.but(cluster=guess[1][whole.source_row])
        log = log.but(
            cluster=guess[1][log.source_row], with_unfinished=log.with_unfinished and whole
        )
    found += *leaks(log), *outliers(log, table), *wrong_propensities(log)
    found += *copies(log, table), *uneven_dropout(whole)
    return log.but(diagnostics=tuple(found), with_unfinished=log.with_unfinished)
