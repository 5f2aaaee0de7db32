import csv
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.stats

import fqi_jax as fj
from fqi_jax.sweeps import batches, cores

FIXTURES = Path(__file__).parent / "fixtures"
COMMAND = ["mountain-car", "--episodes=200", "--successes=1,0", "--seeds=5", "--loss=log", "--json"]


def make_data(key, spread):
    return spread * jax.random.normal(key)


def measure(key, data, loss, shift):
    return {"x": data + shift + isinstance(loss, fj.SquaredLoss)}


def toy(**options):
    grids = {"data_settings": {"spread": [1.0, 3.0]}, "settings": {"shift": [0, 10]}}
    return fj.sweep(make_data, measure, **{"seeds": 7, "traced": ["spread"]} | grids | options)


def column(rows, name):
    return [row[name] for row in rows]


def test_rows_do_not_depend_on_devices_or_memory():
    rows = toy(devices=jax.devices("cpu"))
    noise = [jax.random.normal(jax.random.split(jax.random.key(i))[0]) for i in range(7)]
    np.testing.assert_allclose(column(rows[7:14], "x"), 3 * np.array(noise), rtol=1e-5)
    assert (len(rows), set(column(rows, "device"))) == (56, {0, 1, 2})
    alone = toy(devices=jax.devices()[:1], memory=1)
    np.testing.assert_allclose(column(alone, "x"), column(rows, "x"), atol=1e-5)
    assert toy(devices=jax.devices()[:1], threads=3) == alone


def on_one_cpu(measure, **options):
    options = {"losses": ["log"], "devices": jax.devices("cpu")[:1]} | options
    return fj.sweep(jax.random.normal, measure, **options)


def test_batches_on_one_cpu_device_run_side_by_side(monkeypatch):
    """The second and third calls end only if they meet. JAX lets a first call finish alone."""
    monkeypatch.setattr(cores, "count", lambda: 2)
    calls, meeting = iter(range(9)), threading.Barrier(2, timeout=60)

    def meet(x):
        return np.int32(meeting.wait() + 1 if next(calls) in (1, 2) else 0)

    def measure(key, data, loss):
        return {"met": jax.pure_callback(meet, jax.ShapeDtypeStruct((), np.int32), data)}

    assert sorted(column(on_one_cpu(measure, seeds=4), "met")) == [0, 0, 1, 2]


def test_threads_share_the_memory_and_keep_the_callers_precision(monkeypatch):
    used, in_order = [], cores.in_order
    monkeypatch.setattr(cores, "in_order", lambda *x: used.append(x[-1]) or in_order(*x))
    monkeypatch.setattr(batches, "compile_all", with_a_peak_of(1000, batches.compile_all))
    with jax.enable_x64(True):
        for memory in (1, 2999, 10**6):
            rows = on_one_cpu(
                lambda key, data, loss, x: {"y": x}, seeds=2, settings={"x": [0.1]}, traced=["x"],
                threads=4, memory=memory,
            )  # fmt: skip
            assert column(rows, "y") == [0.1, 0.1]
    assert used == [1, 2, 4]


def with_a_peak_of(size, compile_all):
    return lambda *arguments: (size, compile_all(*arguments)[1])


def test_an_interrupted_sweep_leaves_no_thread_and_resumes(tmp_path):
    def run(stop):
        def inspect(row, details):
            seen.append(row["seed"])
            if row["seed"] == stop:
                raise KeyboardInterrupt

        options = {"seeds": 30, "threads": 2, "folder": tmp_path, "inspect": inspect}
        return on_one_cpu(lambda key, data, loss: ({"x": data}, None), **options)

    seen = []
    with pytest.raises(KeyboardInterrupt):
        run(20)
    assert not [x for x in threading.enumerate() if x.name.startswith("sweep")]
    assert seen == list(range(21))
    assert column(run(None), "seed") == list(range(30))
    assert 0 < seen[21] <= 20


@pytest.mark.parametrize(("devices", "cpu"), [(1, True), (3, True), (1, False)])
def test_mixed_numbers_and_two_counts_of_seeds_share_one_program(devices, cpu, monkeypatch):
    def measure(key, data, loss, knob):
        traces.append(knob.dtype)
        return {"x": (knob - 1) ** 2}

    traces, tuning = [], fj.Tuning({"knob": [0.1, 1, 10]}, "x", seeds=4)
    monkeypatch.setattr(batches, "on_cpu", lambda: cpu)
    options = {"tune": tuning, "traced": ["knob"], "devices": jax.devices("cpu")[:devices]}
    rows = on_one_cpu(measure, seeds=21, **options)
    assert traces == [np.float32]
    assert {repr(row["knob"]) for row in rows} == {"1"}
    with pytest.raises(ValueError, match="knob is traced, so it must hold only numbers"):
        on_one_cpu(measure, seeds=1, settings={"knob": [1, None]}, traced=["knob"])


def test_a_slow_compilation_is_announced_even_without_progress(capsys, monkeypatch):
    def measure(key, data, loss):
        for timer in threading.enumerate():
            if isinstance(timer, threading.Timer) and timer.interval == 0:
                timer.join()
        return {"x": data}

    for patience in (600, 0):
        monkeypatch.setattr("fqi_jax.sweeps.run.QUIET_PATIENCE", patience)
        on_one_cpu(measure, seeds=1)
        assert capsys.readouterr().err.count("Compiling the sweep") == (patience == 0)


def test_a_folder_resumes_past_a_torn_line_and_refuses_other_settings(tmp_path):
    rows, journal = toy(folder=tmp_path, memory=1), tmp_path / "journal.jsonl"
    assert "jax" in json.loads(journal.read_text().splitlines()[0])["environment"]
    journal.write_bytes(journal.read_bytes()[:-30])
    assert column(toy(folder=tmp_path), "x") == pytest.approx(column(rows, "x"), abs=1e-5)
    with pytest.raises(ValueError, match="seeds is 7 there and 8 here"):
        toy(folder=tmp_path, seeds=8)


def test_a_half_finished_folder_of_the_first_release_resumes(tmp_path):
    """Its finished rows are from device 7, which tells them from new ones."""
    folder = shutil.copytree(FIXTURES / "v1-sweep", tmp_path / "sweep")
    losses = {
        "log": "log",
        "free": fj.SquaredLoss(link="linear", clip=False),
        "hl": fj.HLGauss((0.0, 2.0), sigma=0.5, atoms=11),
    }
    rows = toy(folder=folder, seeds=2, losses=losses)
    assert [row["device"] == 7 for row in rows] == [row["spread"] == 1 for row in rows]
    assert column(rows[:4], "x") == pytest.approx([1.00401, 0.53194, 3.01204, 1.59581], 1e-4)
    with pytest.raises(ValueError, match="sigma=0.5.* there and .*sigma=0.6"):
        toy(folder=folder, seeds=2, losses=losses | {"hl": fj.HLGauss((0.0, 2.0), 0.6, atoms=11)})


def test_a_mountain_car_folder_of_the_first_release_is_taken_up(tmp_path):
    folder = shutil.copytree(FIXTURES / "v1-mountain-car", tmp_path / "sweep")
    rows = fj.study.mountain_car_sweep([50], [1, 0], seeds=2, folder=folder)
    assert column(rows, "device") == [7] * 8


@pytest.mark.long
def test_the_study_compiles_once_for_a_loss_and_fits_each_size_on_its_own_episodes():
    programs, drives, sizes = [], {}, [1200, 200, 150]

    def note(event, *_, fun_name="", **__):
        programs.extend([fun_name] if event.endswith("jaxpr_to_mlir_module_duration") else [])

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        rows = fj.study.mountain_car_sweep(
            sizes, [1], seeds=1, losses=["log"], devices=jax.devices()[:1],
            inspect=lambda row, drive: drives.update({row["episodes"]: drive}),
        )  # fmt: skip
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert sum("_on_device" in name for name in programs) == 2  # the data, and the fits
    for row, size in zip(rows, sizes, strict=True):
        assert set(drives[size].policy.logged.sum(1)) == {size}
        assert row["cost"] == (drives[size].path[-1, 0] < 0.5)
    alone = fj.study._first_drive(200, 1, "log").policy.q(fj.study.START, 0).min()
    assert rows[1]["start_value"] == pytest.approx(float(alone), rel=0.02)


def test_inspect_sees_the_details_of_each_new_row(tmp_path):
    def with_details(key, data, loss):
        return {"x": data}, {"twice": jax.numpy.stack([data, 2 * data])}

    def run(measure, **options):
        return fj.sweep(
            jax.random.normal, measure, seeds=7, inspect=lambda *x: seen.append(x), **options
        )

    seen = []
    assert run(with_details, folder=tmp_path) == run(with_details, folder=tmp_path)
    assert len(seen) == 14
    assert all(details["twice"].tolist() == [row["x"], 2 * row["x"]] for row, details in seen)
    with pytest.raises(ValueError, match="must return a pair"):
        run(lambda key, data, loss: {"x": data})


def test_a_folder_outlives_moved_code_and_new_fields_but_not_new_values(tmp_path):
    def run(make_data, loss, note="run #1"):
        options = {"seeds": 1, "losses": {"own": loss}, "about": [note, repr({"loss": loss})]}
        return fj.sweep(make_data, lambda key, x, loss: {"x": x}, folder=tmp_path, **options)

    def first_release():
        @fj.pytree
        class Own(fj.LogLoss):
            power: int = 1

        def noise(key):
            return jax.random.normal(key)

        return run(noise, Own())

    rows = first_release()

    def noise(key):
        raise AssertionError("a finished sweep runs nothing")

    @fj.pytree
    class Own(fj.LogLoss):
        shift: float = 0.0
        power: int = 1

    assert run(noise, Own()) == rows
    for changed in [(make_data, Own()), (noise, Own(shift=1.0)), (noise, Own(), "run #2")]:
        with pytest.raises(ValueError, match="other settings"):
            run(*changed)

    @fj.pytree
    class Own(fj.LogLoss):
        power: int = 2

    with pytest.raises(ValueError, match=r"Own\(power=1\)'] there"):
        run(noise, Own())


@pytest.mark.quick
def test_summaries_match_scipy_and_differences_are_paired():
    rows = toy()
    summary = fj.summarise(rows, "x")[0]
    interval = scipy.stats.ttest_1samp(column(rows[:7], "x"), 0).confidence_interval()
    assert (summary["low"], summary["high"], summary["seeds"]) == pytest.approx((*interval, 7))
    for row in fj.paired_difference(rows, "x"):
        assert (row["low"], row["high"]) == pytest.approx((-1, -1), abs=1e-5)
    for wins in (3, 10):
        (share,) = fj.summarise([{"seed": i, "won": i < wins} for i in range(10)], "won")
        interval = scipy.stats.binomtest(wins, 10).proportion_ci(method="wilson")
        assert (share["low"], share["high"]) == pytest.approx(tuple(interval))
    (zeros,) = fj.summarise([{"seed": seed, "cost": 0} for seed in range(10)], "cost")
    assert fj.summarise([], "cost") == []
    with pytest.raises(ValueError, match="the table has no loss"):
        fj.paired_difference([], "cost")
    assert zeros["high"] == pytest.approx(3.8415 / 13.8415, abs=1e-4)


def start(folder, *flags):
    environment = {k: x for k, x in os.environ.items() if "proxy" not in k.lower()}
    return subprocess.Popen(
        [sys.executable, "-m", "fqi_jax", *COMMAND, f"--out={folder}", *flags],
        stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
        env=environment | {"JAX_PLATFORMS": "cpu"},
    )  # fmt: skip


def finish(process):
    printed = process.communicate(timeout=600)[0]
    assert process.returncode == 0
    return printed


def table(folder):
    with (folder / "runs.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.long
def test_the_command_gives_the_same_costs_however_it_is_run(tmp_path, command):
    code, printed, _ = command(*COMMAND, "--out=one")
    assert code == 0
    rows = json.loads(printed)
    assert {"loss", "episodes", "successes", "seed", "cost", "device"} <= set(rows[0])
    assert set(column(rows, "cost")) == {0, 1}
    assert all((tmp_path / "one" / x).stat().st_size > 10_000 for x in ("cost.png", "value.png"))

    with socket.create_server(("127.0.0.1", 0)) as free:
        flags = f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--processes=2"
    pair = [start(tmp_path / "two", *flags, "--cpu-devices=1", f"--process-id={i}") for i in (0, 1)]
    try:
        assert len(json.loads(finish(pair[0]))) == len(rows)
        assert not finish(pair[1])
    finally:
        for process in pair:
            process.kill()

    victim, journal = (
        start(tmp_path / "killed", "--cpu-devices=3"),
        tmp_path / "killed/journal.jsonl",
    )
    while victim.poll() is None and not (journal.exists() and journal.stat().st_size):
        time.sleep(0.002)
    victim.kill()
    assert victim.wait() == -signal.SIGKILL
    finish(start(tmp_path / "killed", "--cpu-devices=3"))

    for name, devices in (("two", 2), ("killed", 3)):
        other = table(tmp_path / name)
        assert len(set(column(other, "device"))) == devices
        assert list(map(float, column(other, "cost"))) == column(rows, "cost")
        values = list(map(float, column(other, "start_value")))
        assert values == pytest.approx(column(rows, "start_value"), rel=1e-2)


def bowl(key, data, loss, knob):
    """Least at a knob of `spread` under log-loss, and of twice that under squared loss."""
    best = data["spread"] * (1 + isinstance(loss, fj.SquaredLoss))
    return {"x": (knob - best) ** 2 + data["noise"], "noise": data["noise"]}


def tuned(knobs=(0, 1, 2, 3, 4, 5), column="x", maximise=False, measure=bowl, **options):
    return fj.sweep(
        lambda key, spread: {"spread": spread, "noise": jax.random.normal(key)}, measure, seeds=4,
        data_settings={"spread": [1, 2]}, tune=fj.Tuning({"knob": knobs}, column, 3, maximise),
        traced=["spread", "knob"], **options,
    )  # fmt: skip


def test_each_loss_is_tuned_on_other_seeds_and_resumes(tmp_path):
    rows = tuned(folder=tmp_path)
    assert column(rows[::4], "knob") == [1, 2, 2, 4]
    assert [(x["mean"], x["seeds"]) for x in fj.paired_difference(rows, "x")] == [(0, 4), (0, 4)]
    trials = list(csv.DictReader((tmp_path / "tuning/runs.csv").read_text().splitlines()))
    assert len(trials) == 2 * 2 * 6 * 3
    assert len({round(float(row["noise"]), 4) for row in rows + trials}) == 4 + 3
    for journal in (tmp_path / "journal.jsonl", tmp_path / "tuning/journal.jsonl"):
        journal.write_text(journal.read_text().splitlines(keepends=True)[0])
    assert tuned(folder=tmp_path) == rows
    with pytest.raises(ValueError, match="other settings: tune"):
        tuned(knobs=[0, 1, 2], folder=tmp_path)


def test_tuning_warns_at_the_end_of_its_grid_and_passes_over_failures():
    def fails_at_five(key, data, loss, knob):
        return {"x": jax.numpy.where(knob == 5, np.nan, -knob)}

    with pytest.warns(fj.FitWarning, match="end of its grid.*knob=0 for log"):
        assert set(column(tuned(maximise=True, measure=fails_at_five), "knob")) == {0}
    assert set(column(tuned(measure=fails_at_five), "knob")) == {4}
    with pytest.raises(ValueError, match="no 'y' to tune on"):
        tuned(column="y")


def test_one_seed_takes_data_that_hold_python_numbers():
    def measure(key, data, loss):
        return {"cost": data["scale"] * data["flag"]}

    rows = fj.sweep(lambda key: {"scale": 2.5, "flag": True}, measure, seeds=1, losses=["log"])
    assert [row["cost"] for row in rows] == [2.5]
