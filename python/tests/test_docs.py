"""The Python examples of the manual."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/optimize_pipeline.py"


@pytest.mark.parametrize("page", ["python.md", "capture.md"])
def test_every_block_runs_or_quotes_the_example(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, names = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL), {}
    assert blocks
    for block in blocks:
        if block not in EXAMPLE.read_text():
            exec(block, names)  # noqa: S102
    for name, test in names.items():
        if name.startswith("test_"):
            test()


def test_the_example_trains():
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    done = subprocess.run([*launch, EXAMPLE], capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0 and "debubble: " in done.stderr, done.stderr
