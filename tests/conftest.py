import os
import tempfile

import jax
import pytest

# Several test processes share one accelerator.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_num_cpu_devices", 3)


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


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def accelerator_layout(monkeypatch):
    """Trace the code paths that a GPU or TPU takes."""
    jax.clear_caches()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    yield
    jax.clear_caches()
