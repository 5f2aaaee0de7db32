"""Tables from files, data frames and Minari data sets. They know nothing of decisions."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fqi_jax.logs.readers.base import Labels, Table
from fqi_jax.logs.readers.memory import ArrayTable

__all__ = ["Labels", "Table", "open_table"]


def open_table(source: Any, names: Sequence[str] = ()) -> Table:
    """`names` are the columns of rows that come without any."""
    if isinstance(source, Table):
        return source
    if not isinstance(source, str | os.PathLike):
        return ArrayTable.of(source, names)
    from fqi_jax.logs.readers.files import open_file
    from fqi_jax.logs.readers.minari import open_minari

    return open_minari(Path(source)) if Path(source).is_dir() else open_file(Path(source))
