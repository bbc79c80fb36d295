"""Compares debubble's orders with PyTorch's own generators over many shapes, and its lowering too.

usage: orders.py BINARY
"""

import itertools
import subprocess
import sys
from types import SimpleNamespace
from typing import Any

import torch
from torch.distributed.pipelining import schedules

CHUNKS = {
    "Interleaved1F1B": (1, 2, 3, 5),
    "LoopedBFS": (1, 2, 5),
    "InterleavedZeroBubble": (1, 2, 3, 5),
    "ZBVZeroBubble": (2,),
    "DualPipeV": (2,),
}
# Workers and microbatches: a grid, and one long pipeline.
SIZES = [*itertools.product((1, 2, 3, 4, 5, 8), (1, 2, 3, 4, 6, 7, 9, 10, 16, 17, 24)), (130, 4)]


def stand_in(stage: int, workers: int, chunks: int) -> SimpleNamespace:
    """All that a schedule asks of a stage before it runs."""
    return SimpleNamespace(
        stage_index=stage, num_stages=workers * chunks, group_size=workers, group_rank=0, submod=torch.nn.Identity()
    )


def cells(order: dict[int, list[Any]]) -> list[list[str]]:
    return [[str(action) for action in order[rank] if action is not None] for rank in sorted(order)]


def settled(row: list[str]) -> list[str]:
    """Sorts each run of RESHARDs, which PyTorch takes from a set."""
    runs = itertools.groupby(row, key=lambda cell: cell.endswith("RESHARD"))
    return [cell for are_reshards, run in runs for cell in (sorted(run) if are_reshards else run)]


def export(binary: str, arguments: list[str], form: str) -> list[list[str]]:
    done = subprocess.run([binary, "export", *arguments, "--to", form], capture_output=True, text=True, check=True)
    return [settled(line.split(",")) for line in done.stdout.splitlines()]


def main(binary: str) -> int:
    release = "pytorch-" + ".".join(torch.__version__.split(".")[:2])
    compared = refused = failed = 0
    for name, all_chunks in CHUNKS.items():
        for (workers, microbatches), chunks in itertools.product(SIZES, all_chunks):
            arguments = [name, "-p", str(workers), "-v", str(chunks), "-m", str(microbatches)]
            ours = [export(binary, arguments, "pytorch")]
            stages = [stand_in(chunk * workers, workers, chunks) for chunk in range(chunks)]
            try:
                schedule = getattr(schedules, f"Schedule{name}")(stages, microbatches)
            except ValueError:
                refused += 1
                continue
            theirs = [cells(schedule.pipeline_order)]
            ours.append(export(binary, [*arguments, "--transfers", release], f"{release}-comms"))
            theirs.append([settled(row) for row in cells(schedule.pipeline_order_with_comms)])
            compared += 1
            if ours != theirs:
                failed += 1
                print("DIFFERS:", *arguments)
    equal = f"{compared - failed} of {compared} orders and lowerings are equal"
    print(f"PyTorch {torch.__version__}: {equal}; it refused {refused} more")
    return 1 if failed or not compared else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
