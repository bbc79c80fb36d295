import subprocess
import sys
import textwrap
from pathlib import Path

import cases
import pytest

import debubble

HEAD = "import os, sys, time, torch, torch.distributed as dist\n"
HEAD += "dist.init_process_group('nccl'); rank, x = dist.get_rank(), torch.ones(4, device='cuda')\n"


@pytest.fixture
def command(tmp_path):
    """Runs the package's own `debubble` in an empty folder."""

    def run(*arguments):
        words = [Path(sys.executable).with_name("debubble"), *map(str, arguments)]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)

    return run


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Writes train.py, with the given text from its line 3."""

    def write(text):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "train.py").write_text(HEAD + textwrap.dedent(text).lstrip("\n"))
        return str(tmp_path / "train.py")

    return write


@pytest.fixture
def checked(script):
    """Captures such a text, and checks it."""

    def check(text, ranks=2, fix=False, **limits):
        return debubble.check(cases.record({"script": script(text), "args": [], "ranks": ranks}, **limits), fix=fix)

    return check
