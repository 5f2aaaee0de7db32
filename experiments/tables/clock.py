"""CPU seconds with JAX's compilation kept apart, from one call."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any

import jax

_COMPILING = "/jax/core/compile/"  # tracing, lowering and XLA, which may nest


def prepare_timing() -> None:
    """One core, and no work in the background to be mistaken for compilation."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_platforms", "cpu")


@contextlib.contextmanager
def cpu_seconds() -> Iterator[dict[str, float]]:
    """Holds `seconds` and `compile_seconds` once the block ends.

    JAX reports durations by the wall clock, which a busy core inflates, so its events only say
    when to read the process's clock. Work dispatched asynchronously may count as compilation.
    """
    spent, openings = {"seconds": 0.0, "compile_seconds": 0.0}, []

    def opened(event: str, value: float, **details: Any) -> None:
        if event.startswith(_COMPILING):
            openings.append(time.process_time())

    def closed(event: str, duration_secs: float, **details: Any) -> None:
        if event.startswith(_COMPILING) and openings:
            since = openings.pop()
            if not openings:
                spent["compile_seconds"] += time.process_time() - since

    jax.monitoring.register_scalar_listener(opened)
    jax.monitoring.register_event_duration_secs_listener(closed)
    start = time.process_time()
    try:
        yield spent
    finally:
        spent["seconds"] = time.process_time() - start - spent["compile_seconds"]
        jax.monitoring.unregister_scalar_listener(opened)
        jax.monitoring.unregister_event_duration_listener(closed)
