import re
import subprocess
import sys
from pathlib import Path

import pytest

import fqi_jax as fj
from fqi_jax.cli import main

ROOT = Path(__file__).parent.parent


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readme_example_learns_from_one_success():
    names = {}
    exec(examples("README.md")[0], names)
    assert names["costs"].mean() < 0.3


def test_the_examples_of_a_new_loss_and_model_fit():
    names = {}
    exec("".join(examples("docs/extending.md")), names)
    assert names["q"].tolist() == pytest.approx([0.2, 0.7], abs=0.05)


def test_the_reference_covers_every_public_name():
    reference = (ROOT / "docs/api.md").read_text()
    assert [x for x in fj.__all__ if not re.search(f"`{x}\\b", reference)] == []
    assert all(getattr(fj, name) for name in fj.__all__)


def test_importing_is_light_and_changes_no_setting():
    script = """if True:
        import sys, jax, flax.linen, optax
        before = dict(jax.config.values)
        import fqi_jax
        assert jax.config.values == before
        assert not {"matplotlib", "duckdb", "gymnax", "ale_py", "pandas"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_missing_file_is_one_message(capsys, tmp_path):
    assert main(["act", str(tmp_path / "none"), "states.csv"]) == 2
    assert capsys.readouterr().err.count("\n") == 1
