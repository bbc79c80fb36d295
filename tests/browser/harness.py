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
REPLICAS = "simulate 1f1b -p 4 -m 8 --replicas 4 --weights 1GiB --activation 1GiB --bandwidth 400GB/s"
REPLAY = "plot examples/1f1b.h200.replay.json"
SKIPPED = "simulate examples/checking/skipped-collective.json"
RING = "simulate tests/browser/ring.json"
# Schedules that are unsafe and do not hang: each with its finding, and an op that must be marked.
UNSAFE = [
    ("simulate examples/checking/missing-weight-pass.csv", "incomplete: no worker runs 1W0", "1I0"),
    ("check examples/checking/no-tags.json", "wrong_message: `send keys to 1`", "recv values from 0"),
    ("simulate 1f1b --activation 1GiB --memory-limit 3GiB", "out_of_memory: worker 0 holds 4 GiB", "0F3"),
]
CASES = {
    "1f1b": ONE_F_ONE_B,
    "dualpipe-v": "simulate dualpipe-v -p 4 -m 10 --forward 333333ns --forward-backward 900001ns",
    "fsdp": "simulate fsdp --layer-file examples/transformer.layers.json --latency 10us --bandwidth 25GB/s",
    "deadlock": DEADLOCK,
    "skipped-collective": SKIPPED,
    "no-tags": UNSAFE[1][0],
    "memory-limit": UNSAFE[2][0],
    "replicas": REPLICAS,
    "64-workers": "simulate 1f1b -p 64 -m 128 --transfer-time 100us",
}


def draw(command: str, output: Path) -> Any:
    """Writes a picture, and returns the command's result."""
    has_json = not command.startswith("plot")
    arguments = [os.environ["DEBUBBLE"], *command.split(), *["--json"] * has_json, "-o", str(output)]
    run = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, check=False)
    assert run.returncode in (0, 1), run.stderr
    return json.loads(run.stdout) if has_json else None
