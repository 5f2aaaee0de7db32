import csv
import gc
import io
import os
import tempfile
from pathlib import Path

import jax
import pytest

from fqi_jax.cli import main

# Several test processes share one accelerator.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # and have a core each
jax.config.update("jax_num_cpu_devices", 3)
gc.set_threshold(20_000)  # tracing makes millions of small objects

LAYOUT = jax.make_user_context()  # keeps two layouts' traces apart, with no need to clear them


def set_for_every_process(name, value):
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)


def pytest_configure(config):
    set_for_every_process("jax_numpy_rank_promotion", "raise")
    # The tests mostly compile. Workers and commands share this run's programs, and no older ones.
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory(prefix="fqi-jax-tests-")
        config.add_cleanup(cache.cleanup)
        set_for_every_process("jax_compilation_cache_dir", cache.name)
        set_for_every_process("jax_persistent_cache_min_compile_time_secs", 0)


def pytest_collection_modifyitems(items):
    """A long test that started last would leave the other worker idle."""
    items.sort(key=lambda item: item.get_closest_marker("long") is None)


@pytest.fixture(autouse=True, scope="module")
def room_for_more_programs():
    """Each compiled kernel maps memory, and Linux ends a process at 65,530 mappings."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def accelerator_layout(monkeypatch):
    """Trace the code paths that a GPU or TPU takes."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with LAYOUT("gpu"):
        yield


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        return main(words), *capsys.readouterr()

    return run


@pytest.fixture
def fit(command, tmp_path):
    """Runs `fit` on a log in which | ends a line."""

    def run(text, flags, name="log.csv"):
        if text is not None:
            content = text if isinstance(text, bytes) else text.replace("|", "\n").encode()
            (tmp_path / name).write_bytes(content)
        return command("fit", name, "--out", "policy", "--json", *flags.split())

    return run


@pytest.fixture
def act(command, tmp_path):
    def run(text, *flags):
        (tmp_path / "states.csv").write_text(text.replace("|", "\n"))
        code, out, err = command("act", "policy", "states.csv", *flags)
        assert code == 0, err
        return list(csv.reader(io.StringIO(out))), err

    return run
