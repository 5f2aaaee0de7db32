"""The self-tuning fit is the same wherever its tiles lie, and a small one spares the cores."""

import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
import threadpoolctl

import fqi_jax as fj
from fqi_jax.logs.nuisance import blas
from fqi_jax.logs.search import fitting
from fqi_jax.models import tiles
from tests.test_adaptive import PROBE, fitted, shop


@pytest.fixture(scope="module")
def on_one_device():
    return fitted(shop(), model="adaptive").values(PROBE)


@pytest.mark.parametrize("kept", [tiles.KEPT_NUMBERS, 0])
def test_several_devices_give_the_policy_of_one(on_one_device, monkeypatch, kept):
    used, put = set(), jax.device_put
    monkeypatch.setattr(tiles, "KEPT_NUMBERS", kept)
    monkeypatch.setattr(jax, "device_put", lambda x, on=None: used.add(on) or put(x, on))
    values = fitted(shop(), model="adaptive", devices=jax.devices()).values(PROBE)
    np.testing.assert_allclose(values, on_one_device, atol=1e-3)
    assert used >= set(jax.devices())


def blas_threads():
    return {x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"}


@pytest.mark.skipif(not blas_threads(), reason="this BLAS has no threads to set")
def test_a_small_fit_has_one_blas_thread_until_it_ends(monkeypatch):
    def stop(*_):
        with blas.blas_threads_for(1):  # another fit comes and goes
            pass
        raise LookupError(blas_threads())

    columns = {"x": [0, 1], "action": [0, 1], "cost": [0.0, 1.0], "done": [1, 1]}
    log = fj.read_log(columns, state=["x"], action="action", cost="cost", terminal="done")
    monkeypatch.setattr(fitting, "Shortlist", stop)
    with threadpoolctl.threadpool_limits(2, "blas"):
        for rows, threads in ((2, "{1}"), (1, "{2}")):
            monkeypatch.setattr(blas, "MAX_ROWS", rows)
            with pytest.raises(LookupError) as stopped:
                fj.fit_log(log)
            assert (str(stopped.value), blas_threads()) == (threads, {2})


HOST = """
import sys, jax, numpy as np
from fqi_jax.models.tiles import Tiles, spread_over
jax.config.update("jax_num_cpu_devices", 2)
place, own = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    place, 2, own, coordinator_bind_address=place, cluster_detection_method="deactivate"
)
for rows in (3, 100):
    x, group = np.arange(rows, dtype="f"), np.arange(rows) % 2
    with spread_over(jax.devices()):
        tiles = Tiles(group, x > 0, 2, 8, spread=True)
    column = tiles.place(x)
    assert {tile.device for tile in column} == set(jax.local_devices())
    assert tiles.filled.sum() < rows - 1 or rows == 3
    assert tiles.sum(jax.jit(lambda x: x.sum()), column).tolist() == np.bincount(group, x).tolist()
    assert tiles.by_row(jax.jit(lambda x: 2 * x), column).tolist() == (2 * x).tolist()
"""


def test_two_processes_each_feed_their_own_devices_and_get_the_whole_result():
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = f"127.0.0.1:{free.getsockname()[1]}"
    pair = [subprocess.Popen([sys.executable, "-c", HOST, place, own]) for own in "01"]
    try:
        assert [process.wait(300) for process in pair] == [0, 0]
    finally:
        for process in pair:
            process.kill()
