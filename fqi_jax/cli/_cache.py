"""Compiled programs, kept between commands."""

import contextlib
from pathlib import Path

import platformdirs

MAX_BYTES = 2**28


def keep_compiled_programs() -> None:
    """In the user's cache folder, unless they have given JAX one, which is theirs to manage."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("fqi-jax")
        trim(folder, MAX_BYTES)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)


def trim(folder: Path, limit: int) -> None:
    """Remove the programs that were used longest ago, down to `limit` bytes.

    JAX's own limit needs another package, and fails on entries that were written without it.
    """
    with contextlib.suppress(OSError):  # the folder is read-only, or another command is trimming
        files = {path: path.stat() for path in folder.glob("*-cache")}
        for path in sorted(files, key=lambda path: files[path].st_atime, reverse=True):
            limit -= files[path].st_size
            if limit < 0:
                path.unlink()
