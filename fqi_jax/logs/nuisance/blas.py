"""One BLAS thread for a small log.

Its products are too small to gain from more, and on a busy machine the threads spin while they
wait for each other, which makes the fit several times slower.
"""

import contextlib
import threading
from collections.abc import Iterator

import scipy.linalg  # noqa: F401  SciPy has its own BLAS, and only one that is loaded can be limited
from threadpoolctl import threadpool_limits

MAX_ROWS = 100_000

_lock, _limit = threading.Lock(), contextlib.ExitStack()
_callers = 0
"""The limit holds for the whole process, so of calls that overlap, the last to end lifts it."""


@contextlib.contextmanager
def blas_threads_for(rows: int) -> Iterator[None]:
    global _callers
    if rows > MAX_ROWS:
        yield
        return
    with _lock:
        if not _callers:
            _limit.enter_context(threadpool_limits(1, "blas"))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _limit.close()
