"""Signs of life from work that is one compiled call, and so cannot report its own steps."""

import contextlib
import sys
import threading
from collections.abc import Iterator

PATIENCE, TICK = 2.0, 0.5  # seconds


@contextlib.contextmanager
def showing(stage: str) -> Iterator[None]:
    """On a terminal, show `stage` and a running clock if the block takes more than a moment."""
    if not sys.stderr.isatty():
        yield
        return
    from tqdm import tqdm

    done = threading.Event()
    with tqdm(desc=stage, bar_format="{desc}: {elapsed}", delay=PATIENCE, leave=False) as bar:

        def tick() -> None:
            while not done.wait(TICK):
                bar.update()

        clock = threading.Thread(target=tick, daemon=True)
        clock.start()
        try:
            yield
        finally:
            done.set()
            clock.join()
