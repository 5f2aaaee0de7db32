"""What the commands do to files and terminals, also when they are stopped."""

import csv
import io
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import fqi_jax as fj

LOG, FLAGS = "s,a,r|P,x,1|P,y,0|Q,y,2", "--state s --action a --reward r --model tabular"


def test_writing_over_a_file_keeps_its_permissions_and_its_link(fit, command):
    fit(LOG, FLAGS)
    Path("kept.csv").touch()
    Path("kept.csv").chmod(0o640)
    Path("link.csv").symlink_to("kept.csv")
    assert command("act", "policy", "log.csv", "--out=link.csv")[0] == 0
    assert Path("link.csv").is_symlink() and "best_action" in Path("kept.csv").read_text()
    assert stat.S_IMODE(Path("kept.csv").stat().st_mode) == 0o640
    os.mkfifo("pipe.csv")
    assert "not a regular file" in command("act", "policy", "log.csv", "--out=pipe.csv")[2]


def test_a_carriage_return_stays_in_its_cell(fit, command):
    fit(LOG, FLAGS)
    Path("in.csv").write_bytes(b's,note\nP,"x\r=1+1"\nQ,ok\n')
    rows = list(csv.reader(io.StringIO(command("act", "policy", "in.csv")[1], newline="")))
    assert [row[1] for row in rows] == ["note", "x\r=1+1", "ok"]
    fj.write_csv("out.csv", [{"note": "x\r=1+1"}])
    assert Path("out.csv").read_bytes() == b'note\n"x\r=1+1"\n'


def test_no_label_moves_the_cursor_or_forges_a_line(command, monkeypatch):
    odd = "\x1b[2J\nVerdict: better"
    rows = (f'"{s}",{a},{(a == "b") == (s == odd)},0' for s in (odd, "P") for a in ("b", "\a\x9bc"))
    Path("log.csv").write_text("\n".join(["s\x1b,a,r,e", *list(rows) * 10]), "utf-8")
    flags = "--state=s\x1b", "--action=a", "--reward=r"
    said = [
        command("fit", "log.csv", *flags, "--model=rule", "--out=p"),
        command("report", "p", "log.csv", "--by=s\x1b", "--out=r.html"),
    ]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    said.append(command("act", "p", "log.csv"))
    assert [code for code, *_ in said] == [0, 0, 0]
    policy, texts = fj.load("p"), [out + err for _, out, err in said]
    for text in (*texts, policy.rule_text, repr(policy), Path("r.html").read_text("utf-8")):
        assert "\\x1b" in text and "\nVerdict: better" not in text
        assert not {*"\x1b\a\x9b"} & {*text}


def in_a_process(script, *words, **options):
    start = f"import os, sys, fqi_jax.cli\n{script}\nsys.exit(fqi_jax.cli.main())"
    return subprocess.run([sys.executable, "-c", start, *words], **options).returncode


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_command_though_it_is_swallowed_and_leaves_nothing(fit, number):
    fit(LOG, FLAGS)
    before = sorted(Path().iterdir())
    swallowed = f"""
import signal
signal.signal(2, signal.default_int_handler)
def fsync(_):
    try:
        signal.raise_signal({int(number)})
    except BaseException:
        pass
os.fsync = fsync"""
    assert in_a_process(swallowed, "act", "policy", "log.csv", "--out=out.csv") == 128 + number
    assert sorted(Path().iterdir()) == before


def test_closed_streams_are_no_crash(fit):
    fit(LOG, FLAGS)
    Path("new.csv").write_text("s\nnew\n")  # which gets a warning
    closed = "os.close(1); os.close(2); sys.stdout = sys.stderr = None"
    assert in_a_process(closed, "act", "policy", "new.csv", "--out=out.csv") == 0
    assert Path("out.csv").read_text().startswith("s,best_action,value,caveat\nnew,y,,unseen")
    assert in_a_process(closed, "act", "policy", "new.csv") == 2
