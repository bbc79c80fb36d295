#!/usr/bin/env python3
"""Replays a fixed list of schedules on the GPU, and prints the table of docs/replay.md.

usage: benches/replay.py BINARY    (from the project's root; exits 1 if a target is missed)
"""

import json
import subprocess
import sys

TABLE = "--costs examples/gpt3-13b.h200.json --layers 40 --tokens 2048"
LINK = "--transfer-time 200us --message 16MiB"
REPLICAS = "--weights 16MiB --bandwidth 5GB/s --update 4ms --transfer-time 200us --message 1MiB"

# Each schedule with the error of its step time that is allowed, in percent.
CASES: list[tuple[str, float]] = [
    (f"1f1b -p 4 -m 8 {TABLE}", 1),
    ("1f1b -p 2 -m 8", 1),
    ("1f1b -p 4 -m 8", 1),
    ("1f1b -p 8 -m 16", 1),
    ("gpipe -p 8 -m 16", 1),
    (f"1f1b -p 2 -m 8 {LINK}", 1),
    (f"1f1b -p 4 -m 8 {LINK}", 1),
    (f"1f1b -p 8 -m 16 {LINK}", 1),
    (f"interleaved -p 8 -m 16 --transfers pytorch-2.11 {LINK}", 1),
    (f"1f1b -p 4 -m 8 --transfers batched {LINK}", 1),
    (f"dualpipe-v -p 4 -m 8 {LINK}", 1),
    ("1f1b -p 12 -m 24", 3),
    ("1f1b -p 4 -m 8 --forward 100us", 3),
    ("zb-v -p 4 -m 32 --forward 100us --transfer-time 20us --message 1MiB", 3),
    ("examples/fan-out.graph.json --bandwidth 8GB/s --transfers overlap", 3),
    ("inter-batch -p 2 -m 8 --route-indices 20ms --lookup 10ms --route-result 15ms", 3),
    ("ddp -p 4 --layer-file examples/resnet50.layers.json --latency 10us --bandwidth 1.25GB/s", 3),
    ("fsdp -p 4 --layer-file examples/transformer.layers.json --latency 10us --bandwidth 25GB/s", 3),
    ("single-process-dp -p 4 --layers 8 --weights 16MiB --launch-time 1ms --bandwidth 10GB/s --batch-bytes 64MiB", 3),
    (f"1f1b -p 4 -m 8 --replicas 2 {REPLICAS}", 3),
    (f"interleaved -p 2 -m 4 --replicas 4 --shard {REPLICAS}", 3),
]


def main(binary: str) -> int:
    print("| Schedule | Predicted | Measured | Error | Op starts, mean and worst |\n| --- | --- | --- | --- | --- |")
    misses: list[str] = []
    gpu = ""
    for line, target in CASES:
        command = [binary, "replay", *line.split(), "--json", "--tolerance", str(target)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        if done.returncode != 0:
            misses.append(f"{line}: {done.stderr.strip() or f'not within {target}%'}")
        result = json.loads(done.stdout or "{}")
        if "measured_step_time_ns" in result:
            gpu = result["gpu"]
            print(
                f"| `{line}` | {result['predicted_step_time_ns'] / 1e6:.3f} ms"
                f" | {result['measured_step_time_ns'] / 1e6:.3f} ms | {result['step_time_error']:+.2%}"
                f" | {result['mean_start_error_ns'] / 1e3:.0f} us, {result['worst_start_error_ns'] / 1e3:.0f} us |",
                flush=True,
            )
    print(f"\n{gpu}", *misses, sep="\n")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
