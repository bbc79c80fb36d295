"""The timeline in text, on a real terminal device."""

import os
import pty
import re
import subprocess
import termios

import pytest


def on_terminal(columns: int, **environment: str) -> str:
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (50, columns))
    command = [os.environ["DEBUBBLE"], "simulate", "1f1b"]
    # The terminal stays open, so the end of the output is found by its last word.
    with subprocess.Popen(command, stdout=terminal, env={"TERM": "xterm-256color", **environment}) as run:
        text = b""
        while b"safe" not in text:
            text += os.read(reader, 4096)
    assert run.returncode == 0
    os.close(reader)
    os.close(terminal)
    return text.decode()


@pytest.mark.parametrize("environment", [{"NO_COLOR": "1"}, {"TERM": "dumb"}])
def test_colour_is_all_that_a_plain_terminal_loses(environment: dict[str, str]) -> None:
    coloured = on_terminal(80)
    assert "\x1b[" in coloured
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == on_terminal(80, **environment)


def test_it_fits_the_width_or_is_left_out() -> None:
    for columns, expected in [(160, 141), (80, 75), (45, 42), (40, None)]:
        rows = [line for line in on_terminal(columns, NO_COLOR="1").splitlines() if line.endswith("|")]
        assert [len(row) for row in rows] == ([expected] * 4 if expected else [])
