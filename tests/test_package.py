import inspect
import json
import operator
import re
import subprocess
import sys
import textwrap

import pytest

import fqi_jax as fj
from fqi_jax.cli import main
from tests.problems import ROOT, examples


def in_a_new_process(script):
    subprocess.run([sys.executable, "-c", "import sys" + textwrap.dedent(script)], check=True)


def test_the_readme_example_learns_from_one_success():
    names = {}
    exec(examples("README.md")[0], names)
    assert names["costs"].mean() < 0.3


def test_every_name_of_the_first_release_takes_the_arguments_that_it_did():
    released = json.loads((ROOT / "tests/fixtures/v1-names.json").read_text())
    for name, arguments in released.items():
        found = operator.attrgetter(name)(fj)
        if arguments is not None:
            positional, _, keywords = (part.split() for part in arguments.partition("*"))
            signature = inspect.signature(found)
            bound = signature.bind(*positional, **{word: word for word in keywords})
            assert all(word == given for word, given in bound.arguments.items()), name


@pytest.mark.quick
def test_the_reference_covers_every_public_name():
    reference = (ROOT / "docs/api.md").read_text()
    assert [x for x in fj.__all__ if not re.search(f"`{x}\\b", reference)] == []
    assert all(getattr(fj, name) for name in fj.__all__)


@pytest.mark.quick
def test_the_simulators_a_feature_fit_and_a_plot_work_together(key, tmp_path):
    data = fj.collect(key, fj.MountainCar(), episodes=20).transitions()
    with pytest.warns(fj.FitWarning, match="no success"):
        values = fj.fqi_run(key, data, iterations=2, discount=0.5).policy.q(data.obs[:1])
    rows = [{"loss": "log", "episodes": 20, "successes": 0, "seed": 0, "cost": values.min().item()}]
    assert 0 <= rows[0]["cost"] < 0.1
    fj.plots.write(tmp_path / "cost.png", fj.study.cost_figure(rows))
    assert (tmp_path / "cost.png").stat().st_size > 10_000
    assert fj.atari.Emulator("asterix").num_actions == 9


def test_lazy_names_are_listed_and_modules_are_attributes():
    assert {*fj.__all__, "atari", "plots", "study", "theory"} <= set(dir(fj))
    assert not hasattr(fj, "fqi_walk")
    in_a_new_process("""
        import fqi_jax as fj
        assert {"fqi_run", "load", "study"} <= set(dir(fj)) and "train" in dir(fj.atari)
        assert not {"jax", "numpy"} & set(sys.modules)
        assert fj.study.mountain_car_sweep and fj.losses.LogLoss is fj.LogLoss
    """)


def test_fitting_needs_no_heavy_library_and_no_name_changes_a_setting():
    in_a_new_process("""
        import jax, flax.linen, optax
        before = dict(jax.config.values)
        from fqi_jax import Transitions, collect, evaluate, fqi_run, load
        assert not {"matplotlib", "pyarrow", "gymnax", "ale_py", "pandas"} & set(sys.modules)
        from fqi_jax import *
        assert before.items() <= jax.config.values.items()
    """)


def test_help_and_mistyped_flags_do_not_wait_for_jax():
    in_a_new_process("""
        from fqi_jax.cli import main
        commands = "", "fit", "act", "evaluate", "mountain-car", "atari train", "atari collect"
        for command in commands:
            for flag, code in (("--help", 0), ("--sate=x", 2)):
                try:
                    raise AssertionError(main([*command.split(), flag]))
                except SystemExit as stop:
                    assert stop.code == code
        assert not {"jax", "numpy"} & set(sys.modules)
    """)


def test_act_imports_only_what_it_uses_and_keeps_its_program(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "states.csv").write_text("kind,x\nP,1\n")
    in_a_new_process(f"""
        import gc
        from fqi_jax.cli import main
        for name in ("table", "features"):
            sys.argv[1:] = "act", f"{ROOT}/tests/fixtures/v1-{{name}}.fqi", "{tmp_path}/states.csv"
            assert main() == 0 and gc.isenabled()
        heavy = "flax optax chex scipy sklearn gymnax matplotlib tqdm".split()
        assert not set(heavy) & set(sys.modules), set(heavy) & set(sys.modules)
        assert sys.modules["jax"].config.jax_compilation_cache_dir.endswith("fqi-jax")
    """)


def test_a_missing_file_is_one_message(capsys, tmp_path):
    assert main(["act", str(tmp_path / "none"), "states.csv"]) == 2
    assert capsys.readouterr().err.count("\n") == 1
