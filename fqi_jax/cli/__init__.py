"""The `fqi-jax` command. Results go to stdout; progress and warnings go to stderr.

This package imports JAX only inside functions, so that `--help` and a mistyped flag answer at once.
"""

import argparse
import atexit
import contextlib
import gc
import importlib
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import fqi_jax
from fqi_jax._files import printable, remove_drafts
from fqi_jax.cli import atari, logs, mountain_car
from fqi_jax.cli._cache import UNREADABLE, keep_compiled_programs, remove_torn_programs
from fqi_jax.logs import with_flags

_EXHAUSTED = re.compile("(?i)RESOURCE_EXHAUSTED|out of memory|can't start new thread")


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 after a numerical failure, or 2 for bad input."""
    no_output = sys.stdout is None
    if argv is None:  # the process is ours
        _fill_closed_streams()
        _end_at_signals()
    parser = argparse.ArgumentParser(prog="fqi-jax", description=fqi_jax.__doc__)
    parser.add_argument("--version", action="version", version=fqi_jax.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (logs, mountain_car, atari):
        module.add_commands(commands)
    arguments = _parsed(parser, argv)

    def report(kind: str, message: object) -> None:
        usage = " ".join(command.format_usage() for command in commands.choices.values())
        text = printable(with_flags(str(message), set(re.findall(r"--[\w-]+", usage))))
        over_progress = "\r\x1b[K" if sys.stderr.isatty() else ""
        try:
            print(f"{over_progress}fqi-jax: {kind}: {text}", file=sys.stderr, flush=True)
        except OSError:  # nobody is listening, but the work goes on
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())

    warned = set[str]()

    def warn(message: object, *source: object, **more: object) -> None:
        if getattr(getattr(message, "diagnostic", None), "outcome", "") == "refused":
            return  # it is about to be the error, or the verdict's cause
        if not remove_torn_programs(str(message)) and str(message) not in warned:
            warned.add(str(message))
            report("warning", message)

    try:
        if no_output and getattr(arguments, "out", True) is None:
            raise OSError("standard output is closed, so the result would be lost")
        if argv is None:
            # JAX would reserve 75% of a GPU's memory, even to act on one row.
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
            _import_jax_quickly()
        if isinstance(sys.stdout, io.TextIOWrapper):  # Windows would use its own code page
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
        keep_compiled_programs()
        with warnings.catch_warnings():
            warnings.simplefilter("always", fqi_jax.FitWarning)
            warnings.filterwarnings("always", UNREADABLE)
            warnings.showwarning = warn
            arguments.run(arguments)
        sys.stdout.flush()  # or a full disk would show only at exit
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        sys.stdout = None
    except (ValueError, OSError, ModuleNotFoundError, FloatingPointError) as error:
        report("error", error)
        _drop_unwritable_output()
        return 1 if isinstance(error, FloatingPointError) else 2
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not _EXHAUSTED.search(str(error)):
            raise
        report("error", "out of memory: use fewer rows or columns, or a machine with more")
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _fill_closed_streams() -> None:
    """Python has None for each, and the next file to be opened would take its number."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("r" if name == "stdin" else "w"))  # noqa: SIM115


def _end_at_signals() -> None:
    """Without unwinding, since a callback of JAX's or LightGBM's can swallow KeyboardInterrupt."""

    def end(number: int, _: object) -> None:
        with contextlib.suppress(OSError):
            remove_drafts()
        os._exit(128 + number)

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, end)


def _parsed(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """Paths may stand on both sides of a flag, where argparse takes only the first of them."""
    arguments, rest = parser.parse_known_args(argv)
    if rest and ("paths" not in arguments or any(re.match("-.", word) for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.paths += map(Path, rest)
    return arguments


def _drop_unwritable_output() -> None:
    """Python would try again at exit, and print the error a second time."""
    try:
        sys.stdout.flush()
    except OSError:
        sys.stdout = None


def _import_jax_quickly() -> None:
    """The import makes many lasting objects. Spare the garbage collector from searching them."""
    gc.disable()
    importlib.import_module("jax")
    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)
