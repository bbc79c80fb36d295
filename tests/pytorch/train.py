"""Trains a small model from exported CSVs in PyTorch's pipeline runtime, on 2 CPU ranks over gloo on loopback.

In every step, each stage's gradients must be those of the unpipelined model. Gloo buffers its sends, so this shows
that the files load and move the right data, and not that they are free of deadlock.

usage: train.py BINARY
"""

import copy
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining.schedules import _PipelineScheduleRuntime

RANKS = 2
WIDTH = 8
STEPS = 3
TOLERANCE = 1e-10
IS_2_11 = torch.__version__.startswith("2.11.")

# Each with its microbatches. PyTorch's own classes refuse the shapes with 1, 3 or 5.
SCHEDULES = [
    ("gpipe", 4),
    ("1f1b", 6),
    ("1f1b", 1),
    ("1f1b --lead 4", 6),
    ("interleaved -v 4", 4),
    ("interleaved", 5),
    ("interleaved --group-size 3", 8),
    ("looped-bfs", 4),
    ("interleaved-zb", 5),
    ("zb-h1", 6),
    ("zb-h2", 6),
    ("zb-v", 6),
    ("v-half", 6),
    ("v-min", 6),
    ("dualpipe-v", 6),
    ("dualpipe-v", 3),
]


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    form: str
    microbatches: int
    # How many times too large the gradients are meant to be.
    scale: int = 1


def export_cases(binary: str, folder: Path) -> list[Case]:
    comms = "pytorch-2.11-comms" if IS_2_11 else "pytorch-2.16-comms"
    cases: list[Case] = []
    for schedule, microbatches in SCHEDULES:
        for options in ("--to pytorch", f"--to {comms}", f"--to {comms} --transfers tuned --transfer-time 300us"):
            name = f"{schedule} -p {RANKS} -m {microbatches} {options}"
            path = folder / f"{len(cases)}.csv"
            subprocess.run([binary, "export", *name.split(), "-o", path], check=True, capture_output=True)
            cases.append(Case(name, path, "compute_comms" if comms in options else "compute_only", microbatches))

    # A control, which also bears out the warning about a missing REDUCE_GRAD.
    sound, path = cases[1], folder / "control.csv"
    path.write_text(re.sub(r",\d+(WAIT_)?REDUCE_GRAD", "", sound.path.read_text()))
    return [*cases, Case("a file without REDUCE_GRAD", path, sound.form, sound.microbatches, sound.microbatches)]


def largest_error(case: Case, rank: int) -> float:
    """Trains both models, and gives the largest relative difference between this rank's gradients."""
    rows = [sorted({int(stage) for stage in re.findall(r"(\d+)F\d", row)}) for row in case.path.read_text().split()]
    count, own = sum(map(len, rows)), rows[rank]
    torch.manual_seed(0)
    whole = torch.nn.Sequential(
        *(torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh()) for _ in range(count))
    )
    parts = torch.nn.ModuleList(copy.deepcopy(whole[index]) for index in own)
    stages = [PipelineStage(part, index, count, torch.device("cpu")) for part, index in zip(parts, own, strict=True)]
    if IS_2_11:
        # It greets each stage's neighbours to connect NCCL. In a V one is the rank itself, which gloo cannot reach.
        for stage in stages:
            stage._get_init_p2p_neighbors_ops = list
    schedule = _PipelineScheduleRuntime(stages, case.microbatches, loss_fn=torch.nn.functional.mse_loss)
    schedule._load_csv(str(case.path), format=case.form)

    optimizers = [torch.optim.SGD(whole.parameters(), lr=0.5), torch.optim.SGD(parts.parameters(), lr=0.5 / case.scale)]
    errors = []
    for _ in range(STEPS):
        batch, target = torch.randn(2, 3 * case.microbatches, WIDTH)
        torch.nn.functional.mse_loss(whole(batch), target).backward()
        schedule.step(*([batch] if 0 in own else []), target=target if count - 1 in own else None)
        expected = [parameter for index in own for parameter in whole[index].parameters()]
        for found, wanted in zip(parts.parameters(), expected, strict=True):
            assert found.grad is not None and wanted.grad is not None, case.name
            errors.append((found.grad / case.scale - wanted.grad).norm() / wanted.grad.norm())
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return float(torch.stack(errors).max())


def run_rank(rank: int, store: Path, cases: list[Case]) -> None:
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    dist.init_process_group("gloo", f"file://{store}", timedelta(seconds=120), RANKS, rank)
    worst = torch.zeros(())
    for case in cases:
        error = largest_error(case, rank)
        assert error < TOLERANCE, f"{case.name}: rank {rank}'s gradients are off by {error:.1e}"
        worst = worst.clamp(min=error)
        dist.barrier()
    dist.all_reduce(worst, dist.ReduceOp.MAX)
    if rank == 0:
        print(f"PyTorch {torch.__version__}: {len(cases) - 1} files train to the right gradients, within {worst:.0e}")
    dist.destroy_process_group()


def main(binary: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        torch.multiprocessing.spawn(run_rank, (folder / "store", export_cases(binary, folder)), RANKS)


if __name__ == "__main__":
    main(sys.argv[1])
