"""Writing files whole or not at all, and text that neither a spreadsheet nor a terminal runs."""

import contextlib
import csv
import errno
import io
import json
import os
import re
import stat
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

PathLike = str | os.PathLike[str]

FORMULA = r"^ *[-=+@\t\r]"
NUMBER = r"^ *[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)? *$"
"""A cell that starts as a formula does is harmless if it is a number."""

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_drafts: set[Path] = set()


@contextlib.contextmanager
def atomic(path: PathLike, mode: str = "wb", private: bool = False) -> Iterator[IO[Any]]:
    """A new file that replaces `path` only if the block finishes, with the old one's permissions.
    Through a symbolic link, it replaces the link's target. A `private` one is its owner's alone."""
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    target = Path(os.path.realpath(path))
    try:
        with _draft(path, target, private) as draft:
            with draft.open(mode, **text) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists() and not private:
                _copy_permissions(target.stat(), draft)
            draft.replace(target)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise OSError(f"cannot write {path}: {os.strerror(error.errno)}") from None


def check_writable(path: PathLike) -> None:
    """Fail now, rather than after the work."""
    with _draft(path, Path(os.path.realpath(path)), True):
        pass


def remove_drafts() -> None:
    """For a process that is about to end without unwinding."""
    for draft in list(_drafts):
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _draft(path: PathLike, target: Path, private: bool) -> Iterator[Path]:
    draft = target.parent / f".{uuid.uuid4().hex}.part"
    _drafts.add(draft)
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise OSError(0, "it is a folder" if target.is_dir() else "it is not a regular file")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(0o600 if private or target.exists() else 0o666)
    except OSError as error:
        _drafts.discard(draft)
        cause = "a part of it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise type(error)(f"cannot write {path}: {cause}") from None
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)
        _drafts.discard(draft)


def _copy_permissions(old: os.stat_result, draft: Path) -> None:
    """If the group cannot be kept, its rights must not pass to another."""
    for owner in (old.st_uid, -1) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):
            os.chown(draft, owner, old.st_gid)
    same_group = draft.stat().st_gid == old.st_gid
    with contextlib.suppress(OSError):  # some file systems have no permissions
        draft.chmod(stat.S_IMODE(old.st_mode) & (0o777 if same_group else 0o707))


def printable(text: str) -> str:
    """With line breaks and control characters as escapes, so that a label cannot forge a line."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def as_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    runs = isinstance(value, str) and re.match(FORMULA, value) and not re.fullmatch(NUMBER, value)
    return f"'{value}" if runs else value


def print_csv(file: IO[str], rows: Iterable[Iterable[Any]]) -> None:
    for row in rows:  # the writer quotes a carriage return only if its own lines end in one
        csv.writer(line := io.StringIO(), lineterminator="\r\n").writerow(map(as_cell, row))
        file.write(line.getvalue().removesuffix("\r\n") + "\n")


def write_csv(path: PathLike, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write a table, with floats to seven significant digits."""
    cells = ([f"{x:.7g}" if isinstance(x, float) else x for x in row.values()] for row in rows)
    with atomic(path, "w") as file:
        print_csv(file, [rows[0], *cells])


def write_json(path: PathLike, value: Any) -> None:
    with atomic(path, "w") as file:
        print(json.dumps(value, indent=1), file=file)
