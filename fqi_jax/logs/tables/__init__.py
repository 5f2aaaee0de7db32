"""Files and frames as Arrow columns, with each row's place in its file, and back."""

from fqi_jax.logs.tables.files import File, open_table, opened
from fqi_jax.logs.tables.labels import Labels
from fqi_jax.logs.tables.table import Part, Request, Table

__all__ = ["File", "Labels", "Part", "Request", "Table", "open_table", "opened"]
