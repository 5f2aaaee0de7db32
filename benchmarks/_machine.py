"""What a report says of its machine and process, on any operating system."""

import contextlib
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
"""Those that the process had before `keep_to_one_core`. Empty where they cannot be chosen."""

MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


def describe_machine() -> dict[str, str]:
    import jax

    device, processor = jax.devices()[0], platform.processor() or platform.machine()
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        processor = next(iter(re.findall(r"model name\s*: (.*)", cpuinfo.read_text())), processor)
    name = processor if device.platform == "cpu" else device.device_kind
    return {"backend": device.platform, "device": name, "host": processor, "jax": jax.__version__}


def file_stem(machine: dict[str, str]) -> str:
    return re.sub(r"[^a-z0-9]+", "-", machine["device"].lower())


def checkouts() -> dict[str, Path]:
    """This one, and the older one that BENCHMARK_BASELINE names, if any."""
    found = {"current": Path(__file__).resolve().parents[1]}
    if older := os.environ.get("BENCHMARK_BASELINE"):
        found["baseline"] = Path(older).resolve()
        if not (found["baseline"] / "fqi_jax").is_dir():
            raise ValueError(f"the baseline {older} is not a checkout of fqi_jax")
    return found


def keep_to_one_core() -> bool:
    """Whether the system allows it: macOS and Windows do not."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    return hasattr(os, "sched_setaffinity")


@contextlib.contextmanager
def starting_on(cores: list[int]) -> Iterator[None]:
    """Processes that start in this block get these of the `CORES`."""
    if not cores:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def cache_in(folder: str | Path) -> dict[str, str]:
    """The variables that make `fqi-jax` keep its programs in `folder`, on any system."""
    return {
        "XDG_CACHE_HOME": str(folder),
        "JAX_COMPILATION_CACHE_DIR": str(Path(folder, "fqi-jax")),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


def wait_for(process: subprocess.Popen[bytes]) -> dict[str, float | None]:
    """What it used, once it has ended. Windows does not say."""
    if not hasattr(os, "wait4"):
        process.wait()
        return {"cpu_seconds": None, "peak_gibibytes": None}
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return {
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_gibibytes": usage.ru_maxrss * MAXRSS_BYTES / 2**30,
    }


def peak_mebibytes() -> float | None:
    """Of this process. Windows does not say."""
    try:
        import resource
    except ModuleNotFoundError:
        return None
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_BYTES / 2**20
