#!/usr/bin/env python3
"""Holds whole runs of a release binary against the speed targets. Exits with 1 if one is missed."""

import argparse
import json
import re
import shlex
import sys
import tempfile
from dataclasses import dataclass, replace

from process import SHORT_RUNS, Round, Run, median, median_round, print_header, print_row, run, runs_of, warm_run

LONG = "1f1b -p 64 -m 4096 --transfer-time 100us"
LONG_ACTIONS = 2 * 64 * 4096
INTERLEAVED = "interleaved -p 32 -v 4 -m 256 --transfers pytorch-2.11"
WIDE = "1f1b -p 16 -m 32 --replicas 1024"
NARROW = "1f1b -p 16 -m 32 --replicas 8"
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


def in_turn(commands: dict[str, list[str]], rounds: int) -> dict[str, Run]:
    """Each one's median. All run in each round, so that a slow spell of the machine falls on them alike."""
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            runs[name].append(warm_run(command, read=True))
    return {name: median(all_runs) for name, all_runs in runs.items()}


def own_targets(typical: dict[str, Run]) -> list[Target]:
    return [
        Target(f"`simulate {LONG} --json`", typical["long"].peak_bytes / LONG_ACTIONS, "B per action", most=160),
        Target("`check` of the same", typical["check"].seconds / typical["long"].seconds, "times its time", most=2),
        Target(f"`simulate {WIDE} --json`", typical["wide"].seconds, "s", most=2),
        Target("The same against 8 replicas", typical["wide"].seconds / typical["narrow"].seconds, "times", most=3),
        Target(f"`export --to order` of the task graph of `{GRAPH}`", typical["order"].seconds, "s", most=0.19),
        Target("`simulate --json` of the same", typical["graph"].seconds, "s", most=0.19),
    ]


def against_simgrid(ours: list[str], simgrid: str, rounds: int) -> Target:
    theirs = shlex.split(f"{simgrid} {SIMGRID_ARGUMENTS}")
    typical = median_round(lambda: runs_of(ours, SHORT_RUNS, read=True), lambda: run(theirs, read=True), rounds)
    step_time = json.loads(typical.shorts[0].output)["step_time_ns"]
    if re.findall(r"makespan_ns=(\d+)", typical.long.output) != [str(step_time)]:
        sys.exit(f"the step takes {step_time} ns, and SimGrid printed: {typical.long.output}")
    return faster(LONG, "SimGrid", typical, least=30)


def against_pytorch(ours: list[str], pytorch: str, rounds: int) -> Target:
    def theirs() -> Run:
        """PyTorch is not charged for starting Python or for its imports."""
        whole = run(shlex.split(f"{pytorch} {PYTORCH_ARGUMENTS}"), read=True)
        phases = json.loads(whole.output)
        return replace(whole, seconds=phases["construct_cpu"] + phases["simulate_cpu"])

    return faster(INTERLEAVED, "PyTorch", median_round(lambda: runs_of(ours, SHORT_RUNS), theirs, rounds), least=300)


def faster(line: str, peer: str, typical: Round, least: float) -> Target:
    what = f"`simulate {line} --json`: {typical.short_seconds() * 1e3:.1f} ms, {peer} {typical.long.seconds:.2f} s"
    return Target(what, typical.ratio(), "times faster", least=least)


def lines(graph: str) -> dict[str, str]:
    """The command lines that are timed. `graph` is the file that holds the task graph of `GRAPH`."""
    return {
        "long": f"simulate {LONG} --json",
        "check": f"check {LONG} --json",
        "interleaved": f"simulate {INTERLEAVED} --json",
        "wide": f"simulate {WIDE} --json",
        "narrow": f"simulate {NARROW} --json",
        "order": f"export {shlex.quote(graph)} --to order",
        "graph": f"simulate {shlex.quote(graph)} --json",
    }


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
        commands = {name: [args.binary, *shlex.split(line)] for name, line in lines(graph.name).items()}
        interleaved = commands.pop("interleaved")
        typical = in_turn(commands, args.rounds)

    targets = [against_simgrid(commands["long"], args.simgrid, args.rounds)] if args.simgrid else []
    targets += [against_pytorch(interleaved, args.pytorch, args.rounds)] if args.pytorch else []
    targets += own_targets(typical)
    print_header("Run", "Figure", "Target", "")
    for target in targets:
        target.print()
    return 0 if all(target.is_met() for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
