"""The `fqi-jax` command. Results go to stdout; progress and warnings go to stderr."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import platformdirs

import fqi_jax
from fqi_jax.cli import atari, logs, mountain_car


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 after a numerical failure, or 2 for bad input."""
    parser = argparse.ArgumentParser(prog="fqi-jax", description=fqi_jax.__doc__)
    parser.add_argument("--version", action="version", version=fqi_jax.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (logs, mountain_car, atari):
        module.add_commands(commands)
    arguments = parser.parse_args(argv)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("fqi-jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", fqi_jax.FitWarning)
            warnings.showwarning = _show_warning
            arguments.run(arguments)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        sys.stdout = None
    except (ValueError, OSError, ModuleNotFoundError, FloatingPointError) as error:
        print(f"fqi-jax: error: {error}", file=sys.stderr)
        return 1 if isinstance(error, FloatingPointError) else 2
    except KeyboardInterrupt:
        return 130
    return 0


def _show_warning(message: Any, *source: Any, **more: Any) -> None:
    print(f"fqi-jax: warning: {message}", file=sys.stderr)
