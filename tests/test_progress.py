import sys
import time

import pytest

from fqi_jax.cli import _progress


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_stage_shows_on_a_terminal_only(terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(_progress, "PATIENCE", 0.01)
    monkeypatch.setattr(_progress, "TICK", 0.01)
    shown = ""
    with _progress.showing("Fitting 5 rows"):
        for _ in range(1000 if terminal else 30):
            time.sleep(0.01)
            if shown := capsys.readouterr().err:
                break
    assert ("Fitting 5 rows: 00:" in shown) == terminal
