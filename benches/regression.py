#!/usr/bin/env python3
"""Times the cases of speed.py and scaling.py with two binaries in turn. Exits with 1 if the first is over 5% slower."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import scaling
import speed
from process import print_header, print_row, run

MOST_RATIO = 1.05


def compare(binaries: list[str], case: scaling.Case, n: int, rounds: int) -> tuple[float, float]:
    """The baseline's median time, and the median ratio to it. Each round runs them in the other order."""
    times: list[tuple[float, float]] = []
    with tempfile.TemporaryDirectory() as folder:
        scaling.write_input(binaries[1], case, n, folder)
        arguments = case.line.format(n=n).split()
        for index in range(rounds):
            order = binaries if index % 2 else binaries[::-1]
            seconds = {one: run([one, *arguments], status=case.status, folder=folder).seconds for one in order}
            times.append((seconds[binaries[1]], seconds[binaries[0]] / seconds[binaries[1]]))
    return statistics.median(time for time, _ in times), statistics.median(ratio for _, ratio in times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("baseline", type=Path, help="an earlier release, built with the same profile")
    parser.add_argument("-k", metavar="TEXT", default="", help="only the cases whose title has this text")
    parser.add_argument("--actions", type=int, default=100_000, help="about how many each case of scaling.py has")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()

    graph = f"export {speed.GRAPH} --to graph -o in"
    fixed = [scaling.Case("speed", line, 1, graph if " in " in line else None) for line in speed.lines("in").values()]
    binaries = [str(path.resolve()) for path in (args.binary, args.baseline)]
    print_header("Case", "Baseline", "Ratio", "")
    misses = 0
    for case in [*fixed, *scaling.all_cases()]:
        if args.k in scaling.title(case):
            seconds, ratio = compare(binaries, case, scaling.size_for(case, args.actions), args.rounds)
            misses += ratio > MOST_RATIO
            verdict = "SLOWER" if ratio > MOST_RATIO else ""
            print_row(scaling.title(case), f"{seconds * 1e3:.0f} ms", f"{ratio:.2f}", verdict)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
