import os

import jax
import pytest

# Several test processes share one accelerator.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The suite mostly compiles, and XLA's older CPU emitters do that in about half the time.
# `XLA_FLAGS= make test` uses the default ones.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
jax.config.update("jax_num_cpu_devices", 3)


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """The command line's compilation cache stays out of the user's own folder."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.getbasetemp().parent / "cache")


@pytest.fixture
def accelerator_layout(monkeypatch):
    """Trace the code paths that a GPU or TPU takes."""
    jax.clear_caches()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    yield
    jax.clear_caches()
