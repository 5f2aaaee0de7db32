"""Timing that keeps compilation apart and is robust to a noisy machine."""

import time
from collections.abc import Callable
from typing import Any

import jax

Report = dict[str, Any]


def once(function: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - began, result


def race(rounds: int, **functions: Callable[[], Any]) -> tuple[dict[str, float], dict[str, Any]]:
    """Each function's best time and its result. They take turns, to share the machine's moods."""
    times, results = dict.fromkeys(functions, float("inf")), {}
    for _ in range(rounds):
        for name, function in functions.items():
            seconds, results[name] = once(function)
            times[name] = min(times[name], seconds)
    return times, results


def compiled(function: Callable[..., Any], *arguments: Any) -> tuple[Callable[[], Any], Report]:
    """A call of the compiled `function`, with its compile time and XLA's account of its memory."""
    seconds, program = once(lambda: jax.jit(function).lower(*arguments).compile())
    use = program.memory_analysis()
    size = use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
    return lambda: program(*arguments), {"compile_seconds": seconds, "megabytes": size / 1e6}


def timed(function: Callable[..., Any], *arguments: Any, rounds: int = 3) -> Report:
    call, report = compiled(function, *arguments)
    return {"seconds": race(rounds, call=call)[0]["call"]} | report
