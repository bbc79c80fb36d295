#!/usr/bin/env python3
"""Runs every generator, placement, reader and report at two sizes, one ten times the other.

Exits with 1 if time or memory grows more than twelvefold, or a generator or placement takes over 400 bytes an action.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from process import SHORT_RUNS, Round, Run, median_round, print_header, print_row, run, runs_of

MOST_GROWTH = 12
MOST_BYTES = 400

# The actions of one microbatch on one worker.
GENERATORS = {
    "gpipe": 2,
    "1f1b": 2,
    "interleaved": 4,
    "looped-bfs": 4,
    "interleaved-zb": 6,
    "zb-h1": 3,
    "zb-h2": 3,
    "zb-v": 6,
    "v-half": 6,
    "v-min": 6,
    "dualpipe": 2,
    "dualpipe-v": 4,
}
PLACEMENTS = ["blocking", "batched", "megatron-overlap", "pytorch-2.11", "tuned"]
COSTS = "--transfer-time 100us --activation 1MiB"
PLAIN = f"1f1b -p 32 -m {{n}} {COSTS}"


@dataclass(frozen=True)
class Case:
    group: str
    line: str
    """The command line, in which `{n}` is what grows."""
    actions: int
    """For each unit of `n`."""
    source: str | Callable[[Path, int], None] | None = None
    """What makes the file `in`: a command line, or a function of its path and `n`."""
    status: int = 0


def write_dumps(folder: Path, calls: int) -> None:
    """Eight ranks, of which the first never makes the last call."""
    folder.mkdir()
    config = json.dumps({"0": {"name": "0", "desc": "default_pg", "ranks": str(list(range(8)))}})
    common = {"process_group": ["0", "default_pg"], "profiling_name": "nccl:all_reduce", "p2p_seq_id": 0}
    for rank in range(8):
        with (folder / f"rank_{rank}.json").open("w") as out:
            out.write(f'{{"version": "2.10", "pg_config": {config}, "entries": [')
            for call in range(calls - (rank == 0)):
                state = "completed" if call < calls - 1 else "started"
                entry = {"record_id": call, "collective_seq_id": call + 1, "state": state, **common}
                out.write(("," if call else "") + json.dumps(entry))
            out.write("]}")


def write_traces(folder: Path, microbatches: int) -> None:
    """GPipe on eight ranks, with one kernel for each action."""
    folder.mkdir()
    for rank in range(8):
        with (folder / f"{rank}.json").open("w") as out:
            out.write(f'{{"distributedInfo": {{"rank": {rank}}}, "traceEvents": [')
            for index in range(2 * microbatches):
                action = f"PP:{rank}{'FB'[index // microbatches]}{index % microbatches}"
                common = {"ph": "X", "ts": 100 * index, "dur": 50, "args": {"correlation": index}}
                events = [("user_annotation", action), ("cuda_runtime", "launch"), ("kernel", "gemm")]
                texts = (json.dumps({"cat": category, "name": name, **common}) for category, name in events)
                out.write(("," if index else "") + ",".join(texts))
            out.write("]}")


def write_stuck(path: Path, microbatches: int) -> None:
    """GPipe on eight workers, of which the first wants a gradient before its last forward."""
    with path.open("w") as out:
        for stage in range(8):
            forwards = microbatches - (stage == 0)
            for kind, batches in [("F", range(forwards)), ("B", range(microbatches)), ("F", range(forwards, microbatches))]:
                out.writelines(f"{stage}{kind}{batch}," for batch in batches)
            out.write("\n")


def generators() -> Iterator[Case]:
    for name, actions in GENERATORS.items():
        yield Case("generator", f"simulate {name} -p 32 -m {{n}} {COSTS} --json", 32 * actions)
        # DualPipe needs two microbatches for each worker.
        if not name.startswith("dualpipe"):
            yield Case("generator", f"simulate {name} -p {{n}} -m 128 {COSTS} --json", 128 * actions)
    yield Case("generator", f"simulate interleaved -p 8 -v {{n}} -m 64 {COSTS} --json", 2 * 8 * 64)
    yield Case("generator", f"simulate 1f1b -p 16 -m 32 --replicas {{n}} {COSTS} --json", 2 * 16 * 32)
    yield Case("generator", f"simulate 1f1b -p 16 -m 32 --replicas {{n}} --shard {COSTS} --json", 2 * 16 * 32)
    yield Case("generator", "simulate terapipe -p 32 -m {n} --tokens 2048 --slices 4 --json", 2 * 32 * 4)
    yield Case("generator", "simulate inter-batch -p 32 -m {n} --json", 2 * 32)
    for name in ["ddp", "fsdp", "single-process-dp"]:
        yield Case("generator", f"simulate {name} -p {{n}} --layers 64 --json", 2 * 64)
        yield Case("generator", f"simulate {name} -p 32 --layers {{n}} --json", 2 * 32)


def placements() -> Iterator[Case]:
    for name in PLACEMENTS:
        yield Case("placement", f"simulate interleaved -p 32 -m {{n}} --transfers {name} {COSTS} --json", 4 * 32)
        yield Case("placement", f"simulate interleaved -p 8 -v {{n}} -m 64 --transfers {name} {COSTS} --json", 1024)
    for option in ["--cold", "--serial", "--buffer 1MiB"]:
        yield Case("assumption", f"simulate {PLAIN} --transfers pytorch-2.11 {option} --json", 64)
    yield Case("assumption", f"simulate {PLAIN} --overlap-slowdown 1.2 --json", 64)
    yield Case("assumption", "simulate 1f1b -p 32 -m {n} --message 1MiB --bandwidth 5GB/s --share-links --json", 64)


def readers() -> Iterator[Case]:
    for form in ["pytorch", "pytorch-2.16-comms", "program", "graph"]:
        yield Case("reader", "simulate in --json", 64, f"export {PLAIN} --to {form} -o in")
    yield Case("reader", "check in", 16, write_stuck, status=1)
    yield Case("reader", "check in", 8, write_dumps, status=1)
    yield Case("reader", "import in", 16, write_traces)


def reports() -> Iterator[Case]:
    for options in ["", "--json --why", *(f"--json -o out.{ending}" for ending in ["svg", "json"])]:
        yield Case("report", f"simulate {PLAIN} {options}".strip(), 64)
    yield Case("report", f"simulate {PLAIN} --json -o out.html --only-workers 0-11", 64)
    yield Case("report", f"simulate {PLAIN} --json -o out.svg --show streams,critical-path,memory,idle", 64)
    yield Case("report", f"simulate 1f1b -p {{n}} -m 128 {COSTS} -o out.svg", 256)
    for form in ["program", "pytorch", "pytorch-2.11-comms", "pytorch-2.16-comms", "graph", "order"]:
        yield Case("report", f"export {PLAIN} --to {form}", 64)


def all_cases() -> list[Case]:
    return [*generators(), *placements(), *readers(), *reports()]


def size_for(case: Case, actions: int) -> int:
    """The `n` that gives about so many actions."""
    return 32 * max(2, round(actions / case.actions / 32))


def write_input(binary: str, case: Case, n: int, folder: str) -> None:
    if isinstance(case.source, str):
        run([binary, *case.source.format(n=n).split()], folder=folder)
    elif case.source:
        case.source(Path(folder, "in"), n)


def measure(binary: str, case: Case, n: int, rounds: int) -> Round:
    """The round with the median growth of time, from `n` to ten times that."""
    with tempfile.TemporaryDirectory() as root:
        folders = {size: tempfile.mkdtemp(dir=root) for size in (n, 10 * n)}
        for size, folder in folders.items():
            write_input(binary, case, size, folder)

        def runs(size: int, count: int) -> list[Run]:
            command = [binary, *case.line.format(n=size).split()]
            return runs_of(command, count, status=case.status, folder=folders[size])

        return median_round(lambda: runs(n, SHORT_RUNS), lambda: runs(10 * n, 1)[0], rounds)


def title(case: Case) -> str:
    source = case.source if isinstance(case.source, str | None) else case.source.__name__
    text = f"{case.group}: `{case.line}`" + (f" after `{source}`" if source else "")
    return text.replace(f" {COSTS}", "").replace("{n}", "N")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("-k", metavar="TEXT", default="", help="only the cases whose title has this text")
    parser.add_argument("--actions", type=int, default=100_000, help="about how many the smaller size has")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    print_header("Case", "Actions", "ns per action", "Bytes per action", "Time grows", "Memory grows", "")
    misses = 0
    for case in all_cases():
        if args.k not in title(case):
            continue
        n = size_for(case, args.actions)
        typical = measure(str(args.binary.resolve()), case, n, args.rounds)
        large, actions = typical.long, 10 * n * case.actions
        growths = [typical.ratio(), large.peak_bytes / min(small.peak_bytes for small in typical.shorts)]
        is_small = large.peak_bytes <= MOST_BYTES * actions or case.group not in ("generator", "placement")
        is_met = max(growths) <= MOST_GROWTH and is_small
        misses += not is_met
        each = [f"{amount / actions:.0f}" for amount in (large.seconds * 1e9, large.peak_bytes)]
        print_row(title(case), f"{actions:,}", *each, *(f"{g:.1f}" for g in growths), "" if is_met else "MISSED")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
