"""A file's text, decompressed and decoded, within the limits on its size."""

import contextlib
import io
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from xopen import xopen

from fqi_jax.logs.tables.thresholds import ALWAYS_EXPANDED, BLOCK, EXPANSION

STANDARD_INPUT = Path("-")

Opener = Callable[[], IO[bytes]]


@contextlib.contextmanager
def rereadable(path: Path) -> Iterator[Opener]:
    """A pipe is copied to a file with no name, so that not even a kill leaves its rows behind."""
    if path != STANDARD_INPUT and (path.is_file() or path.is_dir()):
        yield lambda: path.open("rb")
        return
    piped = contextlib.nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb")
    with piped as source, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(source, copy)
        copy.flush()

        def from_the_start() -> IO[bytes]:
            os.lseek(copy.fileno(), 0, os.SEEK_SET)
            return os.fdopen(os.dup(copy.fileno()), "rb")

        yield from_the_start


def check_expansion(name: str, size: int, expanded: int, remedy: str) -> None:
    if expanded > max(ALWAYS_EXPANDED, EXPANSION * size):
        limit = f"{EXPANSION} times its size, or {ALWAYS_EXPANDED // 2**20} MiB if that is more"
        raise ValueError(f"{name} expands past the limit of {limit}: {remedy}")


def line_breaks(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def blocks_of(name: str, opener: Opener, encoding: str | None, long: bool) -> Iterator[str]:
    """Of whole lines. `long` lifts the limit on one line."""
    _measure(name, opener)
    limit, line = -1 if long else BLOCK, 1
    with opener() as raw:
        try:
            binary = xopen(raw, "rb", threads=0)
            file = io.TextIOWrapper(binary, encoding or "utf-8", "surrogateescape", newline="")
        except LookupError:
            raise ValueError(f"`encoding` {encoding!r} is unknown") from None
        for number in itertools.count():
            block = ""
            try:
                block = file.read(BLOCK) + (rest := file.readline(limit))
                block.isascii() or block.encode()
            except UnicodeError as error:
                line += line_breaks(block[: getattr(error, "start", 0)])
                remedy = "name its encoding with `encoding`, such as cp1252 or utf-16"
                cause = f"line {line} is not {encoding or 'UTF-8'}"
                raise ValueError(f"{name}: {cause}: {remedy}") from None
            line += line_breaks(block)
            if len(rest) == limit:
                raise ValueError(f"{name}: line {line} is over the limit of {limit:,} characters")
            if not block:
                return
            yield block if number else block.removeprefix("\ufeff")


def _measure(name: str, opener: Opener) -> None:
    """Decompressing is far quicker than parsing, so a pass that keeps nothing comes first."""
    with opener() as raw:
        size, expanded = os.fstat(raw.fileno()).st_size, 0
        try:
            file = xopen(raw, "rb", threads=0)
            while expanded <= max(ALWAYS_EXPANDED, EXPANSION * size) and (got := file.read(2**20)):
                expanded += len(got)
        except MemoryError:
            raise
        except Exception as error:  # each decompressor has errors of its own
            raise ValueError(f"{name} cannot be read: {error}") from None
    check_expansion(name, size, expanded, "if it really is a log, decompress it first")
