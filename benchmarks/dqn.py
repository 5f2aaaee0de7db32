"""DQN updates per second at batch 32, beside d3rlpy's with the same network, if installed."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np

import fqi_jax as fj
from benchmarks._timing import Report, once, race

ROWS, ACTIONS = 2000, 6


def _our_rate(model: fj.Model, obs: np.ndarray, updates: int, loss: str = "huber") -> Report:
    rng = np.random.default_rng(0)
    action, cost = rng.integers(ACTIONS, size=ROWS), -rng.random(ROWS)
    data = fj.Transitions.from_arrays(obs[:-1], action, cost, obs[1:], cost < -0.99, ACTIONS)
    learner = fj.dqn_start(jax.random.key(0), data, loss, model=model, target_period=2000)
    compiling, _ = once(lambda: learner.train(data, 1))
    times, _ = race(3, train=lambda: learner.train(data, updates))
    return {"updates_per_second": updates / times["train"], "compile_seconds": compiling}


def _their_rate(network: str, updates: int) -> float | None:
    """d3rlpy pins an older gymnasium, so D3RLPY_PYTHON may name another environment's Python."""
    python = os.environ.get("D3RLPY_PYTHON")
    if python is None and importlib.util.find_spec("d3rlpy") is None:
        return None
    script = Path(__file__).with_name("d3rlpy_rate.py")
    command = [python or sys.executable, "-P", str(script), network, str(updates)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return float(json.loads(output.splitlines()[-1]))


def dqn() -> Report:
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(ROWS + 1, 84, 84, 4), dtype=np.uint8)
    scale = 1 if jax.default_backend() == "cpu" else 20
    cases: dict[str, Any] = {
        "mlp": (fj.MLP(), rng.normal(size=(ROWS + 1, 8)), 2000 * min(scale, 5)),
        "nature": (fj.NatureCNN("VALID"), pixels, 60 * scale),
        "nature_same_padding": (fj.NatureCNN(), pixels, 30 * scale, "log"),
        "minatar": (fj.MinAtarCNN(), pixels[:, :10, :10] // 230, 1000 * min(scale, 5), "log"),
    }
    report = {}
    for name, case in cases.items():
        report[name] = row = _our_rate(*case)
        if scale == 1 and name in ("mlp", "nature") and (theirs := _their_rate(name, case[2] // 2)):
            row |= {"d3rlpy": theirs, "speedup": row["updates_per_second"] / theirs}
    return report
