"""Counts, not times, of what an accelerator's programs do. They need no accelerator.

Each case is traced as for a GPU, and then compiled and run on the CPU, under the profiler.

- A *read* is a predicate that the host would wait for: each test of a loop whose length the
  compiler does not know, and each branch.
- A *launch* is one run of a kernel or a copy. A GPU's compiler fuses otherwise, so compare these
  only with each other.
- *Useful lanes* is the work that 64 seeds need, over what their vmap does in lockstep.

Run as a script, this file counts whichever checkout is on the path.
"""

import collections
import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

import fqi_jax as fj
from benchmarks import _machine

SEEDS, UPDATES = 64, 100
PAPER: dict[str, Any] = {"model": fj.Fourier(order=2), "ridge": 1e-3}
PENDULUM: dict[str, Any] = {"model": fj.Fourier(order=4), "ridge": 0.1}
CONTROL_FLOW = "while", "conditional", "call"

_ticks = collections.Counter[str]()


def counts() -> dict[str, Any]:
    # A CPU would make one kernel of a whole small loop, which a GPU cannot.
    flags = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=0"

    def count(checkout: Path) -> Any:
        settings = {"PYTHONPATH": str(checkout), "JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags}
        command = [sys.executable, "-P", __file__]
        return json.loads(subprocess.check_output(command, env=os.environ | settings))

    return {name: count(checkout) for name, checkout in _machine.checkouts().items()}


def reads_and_launches(function: Callable[..., Any], *arguments: Any) -> dict[str, int]:
    program = jax.jit(function).lower(*arguments).compile()
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(program(*arguments))
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    lines = (line for plane in profile.planes for line in plane.lines)
    runs = collections.Counter(event.name for line in lines for event in line.events)
    text = program.as_text() or ""
    bodies = dict(re.findall(r"^%(\S+) \(.*?\{\n(.*?)^\}", text, re.DOTALL | re.MULTILINE))
    reads = launches = 0
    for name, kind, rest in re.findall(r"%(\S+) = .*? ([a-z-]+)\((.*)", text):
        launches += runs[name] * (kind not in CONTROL_FLOW)
        if kind == "conditional":
            reads += runs[name]
        elif kind == "while" and "known_trip_count" not in rest:
            body = bodies[re.findall(r"body=%([\w.-]+)", rest)[0]]
            reads += runs[name] + max(runs[x] for x in re.findall(r"%(\S+) = ", body))
    return {"reads": reads, "launches": launches}


def ticking(base: type, method: str) -> type:
    """A subclass that counts the runs of `method`: once for all the lanes of a vmap."""

    def counted(self: Any, *arguments: Any) -> Any:
        jax.debug.callback(lambda: _ticks.update([method]))
        return getattr(base, method)(self, *arguments)

    return fj.pytree(type(f"Ticking_{method}", (base,), {method: counted}))


def ticks(function: Callable[..., Any], *arguments: Any) -> tuple[int, Any]:
    _ticks.clear()
    result = jax.block_until_ready(function(*arguments))
    jax.effects_barrier()
    return _ticks.total(), result


def useful_lanes(function: Callable[[Any], Any], lanes: Any) -> float:
    """The mean of the ticks that each lane makes alone, over those of their vmap."""
    alone = ticks(jax.jit(lambda x: jax.lax.map(function, x)), lanes)[0]
    return alone / SEEDS / ticks(jax.jit(jax.vmap(function)), lanes)[0]


def _count_all() -> dict[str, Any]:
    key, car, pendulum = jax.random.key(0), fj.MountainCar(), fj.pendulum(60)
    keys, brief = jax.random.split(key, SEEDS), fj.pendulum(30)  # few random episodes last so long
    drive = fj.collect(key, car, 1000, 1)
    drives = jax.vmap(lambda key: fj.collect(key, car, 1000, 1))(keys)
    swings = jax.vmap(lambda key: fj.collect(key, pendulum, 200).transitions(size=2000))(keys)
    swing = jax.tree.map(lambda x: x[0], swings)
    jax.clear_caches()

    def backward(data: fj.Episodes, loss: Any = "log") -> fj.Result:
        return fj.fqi_run(key, data, loss, **PAPER)

    def discounted(data: fj.Transitions, loss: Any = "log") -> fj.Policy:
        return fj.fqi_run(key, data, loss, **PENDULUM).policy

    def trained(data: fj.Transitions, loss: Any = "log") -> fj.Policy:
        return fj.dqn_start(key, data, loss, model=fj.MLP((32,))).train(data, UPDATES)[0].policy

    def collected(key: jax.Array, task: Any = brief) -> fj.Episodes:
        return fj.collect(key, task, 1000, 1)

    with mock.patch.object(jax, "default_backend", lambda: "gpu"):
        learner = fj.dqn_start(key, swing, model=fj.MLP((32,)))
        report: dict[str, Any] = {
            "finite_horizon": reads_and_launches(backward, drive),
            "discounted": reads_and_launches(discounted, swing),
            f"dqn_{UPDATES}_updates": reads_and_launches(
                lambda learner, data: learner.train(data, UPDATES), learner, swing
            ),
            "collect": reads_and_launches(collected, key),
        }
        # Only the solver's own evaluations count as useful here, and no idle trip of a lone seed.
        evaluating = functools.partial(backward, loss=ticking(fj.LogLoss, "loss_and_slope")())
        trips, result = ticks(jax.jit(jax.vmap(evaluating)), drives)
        shares = [
            float(np.sum(result.info.evaluations)) / SEEDS / trips,
            useful_lanes(
                functools.partial(discounted, loss=ticking(fj.LogLoss, "curvature")()), swings
            ),
            useful_lanes(functools.partial(trained, loss=ticking(fj.LogLoss, "target")()), swings),
            useful_lanes(
                functools.partial(collected, task=ticking(fj.GymnaxTask, "reset")(**vars(brief))),
                keys,
            ),
        ]
    for case, share in zip(report.values(), shares, strict=True):
        case["useful_lanes"] = share
    return report


if __name__ == "__main__":
    print(json.dumps(_count_all()))
