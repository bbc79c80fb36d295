#!/usr/bin/env python3
"""Times whole runs of the binary on large schedules, and prints the table of docs/development.md.

usage: benches/speed.py BINARY
"""

import os
import statistics
import sys
import time

RUNS = 11

# Each command line with the number of actions in its schedule.
CASES: list[tuple[str, int]] = [
    ("simulate 1f1b -p 64 -m 4096 --transfer-time 100us --json", 2 * 64 * 4096),
    ("simulate 1f1b -p 64 -m 40960 --transfer-time 100us --json", 2 * 64 * 40960),
    ("check 1f1b -p 64 -m 4096 --transfer-time 100us --json", 2 * 64 * 4096),
    ("simulate interleaved -p 32 -v 4 -m 256 --transfers pytorch-2.11 --json", 2 * 32 * 4 * 256),
    ("simulate 1f1b -p 16 -m 32 --replicas 1024 --json", 2 * 16 * 32 * 1024),
]


def measure(binary: str, line: str) -> tuple[float, int]:
    """The seconds and the peak resident bytes of one run."""
    discard = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(binary, [binary, *line.split()], os.environ, file_actions=discard), 0)
    if status != 0:
        sys.exit(f"failed: {line}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def main(binary: str) -> None:
    print("| Command | Actions | Time | Per action | Memory per action |\n| --- | --- | --- | --- | --- |")
    for line, actions in CASES:
        runs = [measure(binary, line) for _ in range(RUNS)]
        seconds = statistics.median(seconds for seconds, _ in runs)
        peak = max(peak for _, peak in runs)
        print(
            f"| `{line}` | {actions:,} | {seconds * 1e3:.0f} ms | {seconds * 1e9 / actions:.0f} ns"
            f" | {peak / actions:.0f} B |",
            flush=True,
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
