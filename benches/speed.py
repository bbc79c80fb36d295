#!/usr/bin/env python3
"""Holds whole runs of a release binary against the speed targets. Exits with 1 if one is missed."""

import argparse
import json
import re
import shlex
import statistics
import sys
import tempfile
from dataclasses import dataclass

from process import Run, median, print_header, print_row, run, warm_run

LONG = "1f1b -p 64 -m 4096 --transfer-time 100us"
LONG_ACTIONS = 2 * 64 * 4096
INTERLEAVED = "interleaved -p 32 -v 4 -m 256 --transfers pytorch-2.11"
WIDE = "1f1b -p 16 -m 32 --replicas 1024"
GRAPH = "1f1b -p 32 -m 512"

SIMGRID_ARGUMENTS = "64 4096 --cfg=network/model:CM02 --cfg=network/crosstraffic:0 --cfg=network/TCP-gamma:0"
PYTORCH_ARGUMENTS = "32 4 256 Interleaved1F1B 280"


@dataclass(frozen=True)
class Target:
    what: str
    figure: float
    unit: str
    least: float = 0
    most: float = float("inf")

    def is_met(self) -> bool:
        return self.least <= self.figure <= self.most

    def print(self) -> None:
        bound = f"at least {self.least:g}" if self.least else f"at most {self.most:g}"
        print_row(self.what, f"{self.figure:.4g} {self.unit}", bound, "met" if self.is_met() else "MISSED")


def in_turn(commands: dict[str, list[str]], rounds: int) -> dict[str, list[Run]]:
    """Runs all commands in each round, so that a slow spell of the machine falls on them alike."""
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            runs[name].append(warm_run(command, read=True))
    return runs


def own_targets(typical: dict[str, Run]) -> list[Target]:
    return [
        Target(f"`simulate {LONG} --json`", typical["long"].peak_bytes / LONG_ACTIONS, "B per action", most=400),
        Target("`check` of the same", typical["check"].seconds / typical["long"].seconds, "times its time", most=2),
        Target(f"`simulate {WIDE} --json`", typical["wide"].seconds, "s", most=2),
        Target(f"`export --to order` of the task graph of `{GRAPH}`", typical["order"].seconds, "s", most=0.19),
        Target("`simulate --json` of the same", typical["graph"].seconds, "s", most=0.19),
    ]


def against_simgrid(ours: Run, theirs: Run) -> Target:
    step_time = json.loads(ours.output)["step_time_ns"]
    answers = re.findall(r"makespan_ns=(\d+)", theirs.output)
    if answers != [str(step_time)]:
        sys.exit(f"the step takes {step_time} ns, and SimGrid printed: {theirs.output}")
    what = f"`simulate {LONG} --json`: {ours.seconds * 1e3:.1f} ms, SimGrid {theirs.seconds:.2f} s"
    return Target(what, theirs.seconds / ours.seconds, "times faster", least=15)


def against_pytorch(ours: Run, theirs: list[Run]) -> Target:
    """PyTorch is not charged for starting Python or for its imports."""
    phases = [json.loads(one.output) for one in theirs]
    seconds = statistics.median(phase["construct_cpu"] + phase["simulate_cpu"] for phase in phases)
    what = f"`simulate {INTERLEAVED} --json`: {ours.seconds * 1e3:.1f} ms, PyTorch {seconds:.1f} s"
    return Target(what, seconds / ours.seconds, "times faster", least=200)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--simgrid", metavar="COMMAND", help=f"given `{SIMGRID_ARGUMENTS}`, prints makespan_ns=N")
    parser.add_argument(
        "--pytorch",
        metavar="COMMAND",
        help=f"given `{PYTORCH_ARGUMENTS}` (p, v, m, the class and a time limit), prints a JSON object with the "
        "seconds construct_cpu and simulate_cpu",
    )
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()

    with tempfile.NamedTemporaryFile(suffix=".json") as graph:
        run([args.binary, "export", *GRAPH.split(), "--to", "graph", "-o", graph.name])
        lines = {
            "long": f"simulate {LONG} --json",
            "check": f"check {LONG} --json",
            "interleaved": f"simulate {INTERLEAVED} --json",
            "wide": f"simulate {WIDE} --json",
            "order": f"export {shlex.quote(graph.name)} --to order",
            "graph": f"simulate {shlex.quote(graph.name)} --json",
        }
        commands = {name: [args.binary, *shlex.split(line)] for name, line in lines.items()}
        peers = [("simgrid", args.simgrid, SIMGRID_ARGUMENTS), ("pytorch", args.pytorch, PYTORCH_ARGUMENTS)]
        commands |= {name: shlex.split(f"{peer} {arguments}") for name, peer, arguments in peers if peer}
        runs = in_turn(commands, args.rounds)

    typical = {name: median(all_runs) for name, all_runs in runs.items()}
    targets = [against_simgrid(typical["long"], typical["simgrid"])] if args.simgrid else []
    targets += [against_pytorch(typical["interleaved"], runs["pytorch"])] if args.pytorch else []
    targets += own_targets(typical)
    print_header("Run", "Figure", "Target", "")
    for target in targets:
        target.print()
    return 0 if all(target.is_met() for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
