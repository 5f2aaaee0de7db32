"""From the paths that a user names to the files that they stand for."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.tables.minari import is_minari, local_minari
from fqi_jax.logs.tables.text import STANDARD_INPUT
from fqi_jax.logs.tables.thresholds import MAX_FILES

COMPRESSED = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".snappy")
PARQUET, JSON_LINES = (".parquet", ".pq"), (".jsonl", ".ndjson")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
KNOWN = (".csv", ".tsv", ".json", ".dta", *JSON_LINES, *PARQUET, *WORKBOOKS)
NEVER_A_LOG = (
    *(".fqi", ".private", ".onnx", ".html", ".md", ".pdf", ".docx", ".pptx", ".png", ".jpg"),
    *(".svg", ".py", ".ipynb", ".r", ".sql", ".sh", ".yaml", ".yml", ".toml", ".ini", ".crc"),
)

VERSIONED = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
"""What marks a table whose folder also holds the files that it has removed."""

_ABOUT_THE_LOG = re.compile(
    r"(?i)(readme|licen[cs]e)(\.txt|\.rst)?|(metadata|manifest|schema)\.json"
)
_OF_THE_WRITER = re.compile(r"_[^=]*$")  # such as Spark's _SUCCESS and _temporary


def kind_of(path: Path) -> str:
    """Parquet compresses itself, but pandas has taught people to name it `.parquet.gzip`."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in COMPRESSED else suffix


def files_of(paths: Sequence[Path], notes: list[Diagnostic]) -> dict[Path, dict[str, str | None]]:
    """Each with the columns that its folders give it. A Minari data set stays one folder."""
    pairs = ((file, path) for path in paths for file in _files(path, notes))
    found = list(itertools.islice(pairs, MAX_FILES + 1))
    if len(found) > MAX_FILES:
        raise ValueError(f"there are more files than the limit of {MAX_FILES:,}")
    real = {file.resolve() for file, _ in found}
    if len(real) < len(found):
        raise ValueError("a file is named twice, so its rows would count twice")
    if len(found) > 1 or found[0][0] != paths[0]:
        _refuse_versioned({folder for x in real if kind_of(x) in PARQUET for folder in x.parents})
    return {file: _partition(file, named) for file, named in found}


def _partition(file: Path, named: Path) -> dict[str, str | None]:
    """From Hive's folder names, such as `day=3`: those from the `named` folder down, or those that
    directly hold a file that is named itself."""
    upwards = file.parent.parts[::-1]
    if file == named:
        folders = list(itertools.takewhile(lambda name: "=" in name, upwards))
    else:
        folders = [name for name in upwards[: len(file.parts) - len(named.parts)] if "=" in name]
    if not folders:
        return {}
    import pyarrow.dataset as ds

    # As numbers, 01 and 1 would merge.
    as_text = pa.schema({name.partition("=")[0]: pa.string() for name in folders[::-1]})
    return ds.get_partition_keys(ds.HivePartitioning(as_text).parse("/".join([*folders[::-1], ""])))


def _files(path: Path, notes: list[Diagnostic]) -> Iterator[Path]:
    if path == STANDARD_INPUT or (path.exists() and not path.is_dir()):
        yield path
    elif path.exists():
        found = _tables_under(path, notes)
        if (first := next(found, None)) is None:
            cause = f"is a folder with no table in it: none ends in {', '.join(KNOWN)}"
            raise ValueError(f"{path} {cause}")
        yield from itertools.chain([first], found)
    elif folder := local_minari(path.as_posix()):
        yield folder
    else:
        raise FileNotFoundError(f"{path} does not exist")


def _tables_under(top: Path, notes: list[Diagnostic]) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for place, folders, names in os.walk(top, onerror=fail, followlinks=True):
        if (real := (folder := Path(place)).resolve()) in seen:
            raise ValueError(f"{folder} leads to {real} again, so its rows would count twice")
        seen.add(real)
        if is_minari(folder):
            folders.clear()
            yield folder
            continue
        folders[:] = [name for name in _shown(folders) if not _OF_THE_WRITER.match(name)]
        for file in (folder / name for name in _shown(names) if not _ABOUT_THE_LOG.fullmatch(name)):
            is_table, set_aside = kind_of(file) in KNOWN, _OF_THE_WRITER.match(file.name)
            if is_table and not set_aside:
                yield file
            elif is_table or not (set_aside or kind_of(file) in NEVER_A_LOG):
                notes.append(doubt("file-left-out", str(file)))


def _shown(names: list[str]) -> list[str]:
    """Without the hidden ones, and with day2 before day10."""

    def numbered(name: str) -> list[str]:
        return [part.zfill(30) if part.isdigit() else part for part in re.split(r"(\d+)", name)]

    return sorted((x for x in sorted(names) if not x.startswith((".", "~$"))), key=numbered)


def _refuse_versioned(folders: set[Path]) -> None:
    for folder, (mark, kind) in itertools.product(sorted(folders), VERSIONED.items()):
        if any(folder.glob(mark)) if "*" in mark else (folder / mark).exists():
            raise ValueError(
                f"{folder} is a table of {kind}'s, which keeps the files that it has removed: "
                "export its current rows as Parquet, or pass them to read_log as a frame"
            )
