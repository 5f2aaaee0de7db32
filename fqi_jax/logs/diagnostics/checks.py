"""Every check of a log that has just been read, in order."""

from fqi_jax.logs.diagnostics.clusters import missing_cluster
from fqi_jax.logs.diagnostics.dropout import uneven_dropout, with_blanks_filled
from fqi_jax.logs.diagnostics.duplicates import copies
from fqi_jax.logs.diagnostics.leaks import leaks
from fqi_jax.logs.diagnostics.outliers import outliers
from fqi_jax.logs.diagnostics.periods import allowing_for_time, unnamed_calendar
from fqi_jax.logs.diagnostics.propensities import wrong_propensities
from fqi_jax.logs.log import Log, prepare
from fqi_jax.logs.tables import Table


def diagnosed(log: Log, table: Table) -> Log:
    """The `log`, with all that was noticed in its `table`, and with what can be corrected."""
    whole = log.with_unfinished or log
    found = [*leaks(log), *outliers(log, table), *wrong_propensities(log)]
    found += *copies(log, table), *uneven_dropout(whole), *unnamed_calendar(log, table)
    whole = whole.but(diagnostics=(*table.diagnostics, *log.diagnostics, *found))
    whole = allowing_for_time(with_blanks_filled(whole))
    if guess := missing_cluster(whole, table):
        clusters = guess[1][whole.source_row]
        whole = whole.but(cluster=clusters, diagnostics=(*whole.diagnostics, guess[0]))
    return prepare(whole)
