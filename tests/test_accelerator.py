"""The code paths of a GPU or TPU, run on the CPU."""

import json
import subprocess
import sys

import jax

import fqi_jax as fj
from benchmarks import accelerator
from fqi_jax._backend import on_cpu

TINY = accelerator.Sizes(
    states=1100, rows=600, order=2, updates=30,
    horizon=20, goal=-0.46, episodes=300, seeds=3, episodes_per_seed=300,
)  # fmt: skip


def test_every_fit_agrees_with_the_cpus_layout(accelerator_layout, tmp_path):
    cases = accelerator.run(tmp_path, TINY, budget=3600)
    assert [name for name, report in cases.items() if not report["agrees"]] == []
    assert cases["newton"]["device"]["steps"] < 30  # and no plain backups
    assert cases["seed_sweep"]["device"]["fits"] == 3
    (saved,) = tmp_path.iterdir()
    assert json.loads(saved.read_text())["cases"] == cases


def test_the_command_needs_few_libraries_and_stops_at_its_budget(tmp_path, pytestconfig):
    script = f"""
import sys
sys.modules |= dict.fromkeys("gymnax duckdb safetensors tqdm matplotlib pandas sklearn".split())
import fqi_jax as fj
fj.fqi_run, fj.dqn_run, fj.collect
from benchmarks.accelerator import main
sys.argv[1:] = "--budget=0", "--out={tmp_path}"
main()
sys.exit(3)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=pytestconfig.rootpath)
    (saved,) = tmp_path.iterdir()
    assert json.loads(saved.read_text())["cases"]["seed_sweep"] == {"unfinished": True}


def test_a_sweep_traces_for_its_own_devices(accelerator_layout):
    def layout(**options):
        rows = fj.sweep(jax.random.normal, lambda *_: {"cpu": on_cpu()}, seeds=1, **options)
        return rows[0]["cpu"]

    assert layout(devices=jax.devices("cpu")[:1])
    assert not layout()
