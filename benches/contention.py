#!/usr/bin/env python3
"""Times programs in which many ops slow each other down. Exits with 1 if ten times the ops take 40 times as long."""

import argparse
import json
import math
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from process import median, print_header, print_row, runs_of

MOST_GROWTH = 40

Workers = list[list[dict[str, object]]]


def all_to_all(messages: int) -> Workers:
    """One uneven all-to-all, as a group on each worker."""
    ranks = range(math.isqrt(messages) + 1)
    sizes = [[random.randint(1, 100 << 20) for _ in ranks] for _ in ranks]

    def group(own: int) -> dict[str, object]:
        sends = [{"op": "send", "peer": peer, "bytes": sizes[own][peer]} for peer in ranks if peer != own]
        receives = [{"op": "recv", "peer": peer, "bytes": sizes[peer][own]} for peer in ranks if peer != own]
        return {"op": "group", "ops": sends + receives}

    return [[group(own)] for own in ranks]


def scatter(messages: int) -> Workers:
    """One group of uneven sends, each to another worker, which then computes."""
    sizes = [random.randint(1, 1 << 20) for _ in range(messages)]
    sends = [{"op": "send", "peer": peer, "bytes": size} for peer, size in enumerate(sizes, start=1)]
    after: dict[str, object] = {"op": "compute", "time": "1ms"}
    receivers: Workers = [[{"op": "recv", "peer": 0, "bytes": size}, after] for size in sizes]
    return [[{"op": "group", "ops": sends}], *receivers]


def many_streams(count: int) -> Workers:
    """So many streams compute, while as many transfers start and end."""
    ops: list[dict[str, object]] = [{"op": "compute", "time": "10s", "stream": f"s{index}"} for index in range(count)]
    for _ in range(count):
        ops += [{"op": "send", "peer": 1, "bytes": 1 << 20}, {"op": "compute", "time": "5us"}]
    return [ops, [{"op": "recv", "peer": 0, "bytes": 1 << 20} for _ in range(count)]]


CASES: list[tuple[Callable[[int], Workers], str, int]] = [
    (all_to_all, "--share-links", 1_000),
    (all_to_all, "--share-links", 10_000),
    (scatter, "--share-links", 3_000),
    (scatter, "--cold", 3_000),
    (many_streams, "--overlap-slowdown 1.2", 3_000),
]


def seconds(binary: str, workers: Workers, options: str, rounds: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.json")
        path.write_text(json.dumps({"version": 1, "workers": workers}))
        command = [binary, "simulate", str(path), "--bandwidth", "50GB/s", "--json", *options.split()]
        return median(runs_of(command, rounds)).seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    random.seed(1)
    print_header("Program", "Options", "Messages", "Time", "With ten times as many", "")
    misses = 0
    for make, options, count in CASES:
        small, large = (seconds(args.binary, make(size), options, args.rounds) for size in (count, 10 * count))
        is_met = large <= MOST_GROWTH * small
        misses += not is_met
        growth = f"{large:.2f} s, {large / small:.0f} times"
        print_row(make.__name__, f"`{options}`", f"{count:,}", f"{small:.3f} s", growth, "" if is_met else "MISSED")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
