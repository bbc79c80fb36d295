"""The schedules that every format is tried on, and running the binary."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]

ONE_F_ONE_B = "simulate 1f1b -p 4 -m 8 --transfer-time 200us --activation 1GiB"
DEADLOCK = "simulate tests/cli/views/crossed.json"
HOSTILE = "simulate tests/cli/views/hostile.json"
CASES = {
    "1f1b": ONE_F_ONE_B,
    "dualpipe-v": "simulate dualpipe-v -p 4 -m 10 --forward 333333ns --forward-backward 900001ns",
    "fsdp": "simulate fsdp --layer-file examples/transformer.layers.json --latency 10us --bandwidth 25GB/s",
    "deadlock": DEADLOCK,
    "64-workers": "simulate 1f1b -p 64 -m 128 --transfer-time 100us",
}


def draw(command: str, output: Path) -> Any:
    """Writes a picture, and returns the command's result."""
    arguments = [os.environ["DEBUBBLE"], *command.split(), "--json", "-o", str(output)]
    run = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, check=False)
    assert run.returncode in (0, 1), run.stderr
    return json.loads(run.stdout)
